//! `busymount trace`

use std::fs;

use scenarios::{Pid, Process, Scratch, Volume, eventually, sh, try_sh};
use serde_json::{Value, json};

struct Trace {
    output: String,
    _process: Process,
}

impl Trace {
    fn start(flags: &str) -> Self {
        let output = Scratch::new().write("output", "");
        let process = Process::spawn(format!(
            "exec busymount trace {flags} >{output} 2>{output}.errors"
        ));
        eventually("trace to be ready", || {
            fs::read_to_string(format!("{output}.errors")).is_ok_and(|text| text.contains("ready"))
        });
        Self {
            output,
            _process: process,
        }
    }

    /// Once it has shown this many removal attempts.
    fn lines(&self, removals: usize) -> Vec<String> {
        let text = || fs::read_to_string(&self.output).unwrap();
        eventually("the last event", || {
            text().matches("remove").count() >= removals && text().ends_with('\n')
        });
        println!("{}", text());
        text().lines().map(str::to_owned).collect()
    }
}

#[test]
fn a_volumes_life_is_one_line_an_event() {
    let (volume, other) = (Volume::unmounted(), Volume::unmounted());
    let (all, filtered) = (
        Trace::start("--json"),
        Trace::start(&format!("--device {}", volume.path())),
    );
    let directory = volume.mount_point();

    sh(format!(
        "mount -t tmpfs none {directory}; umount {directory}"
    ));
    try_sh(format!("mount -t vfat {} {directory}", other.path())).expect_failure();
    other.mount();
    other.unmount();
    sh(format!("hold fsmount {} {directory}", volume.path()));
    try_sh(format!("cd {directory}; umount {directory}")).expect_busy();
    let holder = volume.leak();
    let copy = holder.inode().0;
    volume.flush().expect_busy();
    all.lines(1);
    filtered.lines(1);
    drop(holder);
    volume.flush().expect_success();

    let events: Vec<Value> = all
        .lines(2)
        .iter()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let brief = |event: &Value| {
        json!([
            event["event"],
            event["device"],
            event["path"],
            event["namespace"],
            event["result"]
        ])
    };
    let (name, node) = (volume.name(), Pid(1).mount_namespace().0);
    let expected = [
        json!(["mount", other.name(), null, null, "invalid argument"]),
        json!(["mount", other.name(), other.mount_point(), node, "ok"]),
        json!(["unmount", other.name(), other.mount_point(), node, "ok"]),
        json!(["released", other.name(), null, null, "ok"]),
        json!(["mount", name, directory, node, "ok"]),
        json!(["unmount", name, directory, node, "busy"]),
        json!(["copy", null, null, copy, "ok"]),
        json!(["unmount", name, directory, node, "ok"]),
        json!(["remove", name, null, null, "busy"]),
        json!(["released", name, null, null, "ok"]),
        json!(["gone", name, null, null, "ok"]),
        json!(["remove", name, null, null, "ok"]),
    ];
    assert_eq!(events.iter().map(brief).collect::<Vec<_>>(), expected);
    let lines = filtered.lines(2);
    assert!(
        lines.len() == 8 && lines.iter().all(|line| line.contains(name)),
        "{lines:#?}"
    );
}

//! `busymount release`, and the mounts that it must leave alone.

use std::{collections::BTreeMap, fs};

use serde_json::Value;

use crate::{
    Outcome, Pid, Process, Scratch, Signal, Volume, busymount, eventually, try_sh, wait_for,
};

/// The mount table of every namespace that has a process.
pub fn all_mounts() -> BTreeMap<String, String> {
    let processes = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .map(|entry| entry.path());
    let mut tables = BTreeMap::new();
    for process in processes {
        if let Ok(namespace) = fs::read_link(process.join("ns/mnt")) {
            let table = || {
                String::from_utf8_lossy(&fs::read(process.join("mountinfo")).unwrap_or_default())
                    .into_owned()
            };
            tables
                .entry(namespace.display().to_string())
                .or_insert_with(table);
        }
    }
    tables
}

pub fn release(volume: &Volume, flags: &[&str]) -> Outcome {
    busymount(&[&["release", volume.name(), "--json"], flags].concat())
}

#[track_caller]
pub fn json(text: &str) -> Value {
    println!("{text}");
    serde_json::from_str(text).unwrap()
}

pub fn each<'a>(release: &'a Value, list: &str, field: &str) -> Vec<&'a str> {
    release[list]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|entry| entry[field].as_str())
        .collect()
}

/// Runs `busymount` with a terminal for its input, on which `answer` is typed.
pub fn at_a_terminal(arguments: &str, answer: &str) -> Outcome {
    try_sh(format!(
        "echo {answer} | script -qec 'busymount {arguments}' /dev/null"
    ))
}

/// A release that has been stopped just before one of its system calls.
pub struct Paused {
    strace: Process,
    files: Scratch,
}

fn script(volume: &Volume, flags: &str, files: &Scratch) -> String {
    format!(
        "busymount release {volume} --apply --json {flags} >{files}/output; echo $? >{files}/code"
    )
}

impl Paused {
    /// `call` is delayed for good, and goes ahead when strace lets go of it.
    pub fn before(call: &str, volume: &Volume, flags: &str) -> Self {
        let files = Scratch::new();
        // The first look at its capabilities is for the census.
        let nth = if call == "capget" { 2 } else { 1 };
        let strace = Process::spawn(format!(
            "exec strace -f -qq -o {files}/calls -e trace={call} -e inject={call}:delay_enter=600s:when={nth} \
             sh -c '{}'",
            script(volume, flags, &files)
        ));
        eventually(call, || {
            fs::read_to_string(format!("{files}/calls"))
                .is_ok_and(|calls| calls.matches(&format!("{call}(")).count() == nth)
        });
        Self { strace, files }
    }

    /// Its exit code and its JSON.
    pub fn resume(&self) -> (i32, Value) {
        self.strace.signal(Signal::KILL);
        self.outcome()
    }

    /// One whose helper has stopped just after its first `setns`. strace stays, to apply `options`
    /// to `calls` until the end.
    pub fn once_inside(volume: &Volume, calls: &str, options: &str) -> (Self, Pid) {
        let files = Scratch::new();
        let strace = Process::spawn(format!(
            "exec strace -f -qq -o {files}/calls -e trace=setns,{calls} {options} \
             -e inject=setns:signal=STOP:when=1 sh -c '{}'",
            script(volume, "", &files)
        ));
        let helper = wait_for("the helper to stop", || {
            let calls = fs::read_to_string(format!("{files}/calls")).ok()?;
            let line = calls
                .lines()
                .find(|line| line.contains("stopped by SIGSTOP"))?;
            line.split(' ').next()?.parse().ok()
        });
        (Self { strace, files }, Pid(helper))
    }

    pub fn outcome(&self) -> (i32, Value) {
        let read = |name| fs::read_to_string(format!("{}/{name}", self.files)).unwrap_or_default();
        let code = wait_for("the release to end", || read("code").trim().parse().ok());
        (code, json(&read("output")))
    }
}

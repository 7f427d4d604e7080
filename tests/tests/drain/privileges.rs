//! The capabilities that the agent keeps, and what a command says when it lacks some.

use std::fs;

use scenarios::{Agent, Namespace, Propagation, Scratch, Volume, eventually, try_sh};

use crate::has_copy;

const SYS_MODULE: u64 = 1 << 16;
const SYS_CHROOT: u64 = 1 << 18;
const SYS_ADMIN: u64 = 1 << 21;

/// The names of the agent's threads that have any of these capabilities in this set.
fn threads_with(agent: &Agent, set: &str, capabilities: u64) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{}/task", agent.pid())).unwrap();
    let statuses = threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("status")).ok());
    let names = statuses.filter_map(|status| {
        let field = |name| {
            status
                .lines()
                .find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t"))
        };
        let held = u64::from_str_radix(field(set)?, 16).unwrap();
        (held & capabilities != 0).then_some(field("Name")?.to_owned())
    });
    names.collect()
}

#[test]
fn the_agent_drops_what_it_does_not_need() {
    let volume = Volume::staged();
    let holder = Namespace::copy(Propagation::Private);
    let textfile = Scratch::new();
    let flags = [
        "--leak.grace",
        "0s",
        "--textfile.directory",
        textfile.path(),
    ];
    let agent = Agent::start_with(&flags);

    eventually("it to drop them", || {
        threads_with(&agent, "CapPrm", SYS_CHROOT | SYS_MODULE).is_empty()
            && threads_with(&agent, "CapEff", SYS_ADMIN).is_empty()
            && threads_with(&agent, "CapPrm", SYS_ADMIN) == ["census"]
    });
    assert_eq!(agent.why(&volume).json["device"]["io"], "usable");
    agent.metrics_with("busymount_workload_devices_at_risk", &[]);
    assert!(has_copy(holder.pid(), &volume));
    drop(agent);

    let agent = Agent::start_with(&[&flags[..], &["--release.automatic"]].concat());
    eventually("the copy to go", || !has_copy(holder.pid(), &volume));
    eventually("one thread alone to keep them", || {
        threads_with(&agent, "CapEff", SYS_ADMIN | SYS_CHROOT | SYS_MODULE) == ["release"]
    });
}

#[test]
fn a_process_that_cannot_apply_says_so_up_front() {
    let volume = Volume::staged();
    let _holder = volume.leak();
    let without = |command: &str| {
        try_sh(format!(
            "setpriv --bounding-set -sys_chroot busymount {command}"
        ))
    };

    for command in [
        format!("why {volume}"),
        "check".to_owned(),
        format!("release {volume}"),
    ] {
        let output = without(&command).stdout;
        let place = |words| output.find(words).unwrap_or_else(|| panic!("{output}"));
        assert!(place("lacks CAP_SYS_CHROOT") < place("--apply"));
        assert!(output.contains("release.enabled=true"));
    }
    without("run --release.automatic")
        .expect_code(2)
        .expect_text("needs CAP_SYS_CHROOT");
    assert!(!scenarios::why(&volume).advice().contains("lacks"));
}

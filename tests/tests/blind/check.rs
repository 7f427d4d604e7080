//! `check`, and which namespaces are the node.

use scenarios::{
    Agent, Cleanup, Namespace, Process, Propagation, Scratch, Signal, State, Volume, busymount,
    check, sh, try_sh, why,
};

#[test]
fn a_check_that_cannot_see_the_devices_exits_2() {
    let volume = Volume::staged();
    let _holder = volume.leak();
    let masked = |command: &str| {
        try_sh(format!(
            "unshare --mount --propagation slave sh -c 'mount -t tmpfs none /sys/class/block; exec busymount {command}'"
        ))
    };

    masked("check")
        .expect_code(2)
        .expect_text("cannot tell")
        .expect_text("/sys/class/block");
    assert_eq!(masked("check --json").expect_code(2).stdout, "");
}

#[test]
fn only_the_agent_knows_that_a_device_in_use_is_blocked() {
    let agent = Agent::start();
    let volume = Volume::unmounted();
    let _holder = Process::holding(format!("exec 3<{}", volume.path()));
    volume.flush().expect_busy();

    // As from node-problem-detector's pod.
    try_sh("unshare --pid --fork --mount-proc busymount check")
        .expect_code(1)
        .expect_text("1 blocked");

    agent.signal(Signal::STOP);
    let outcome = busymount(&["check"]);
    agent.signal(Signal::CONT);
    outcome
        .expect_code(2)
        .expect_text("cannot tell")
        .expect_text("does not answer");
}

#[test]
fn the_grace_hides_nothing_from_a_check_before_a_drain() {
    let agent = Agent::start_with(&["--leak.grace", "1h"]);
    let (leaked, at_risk) = (Volume::staged(), Volume::staged());
    let _holder = leaked.leak();
    let states = |flags| {
        let reports = check(flags);
        reports
            .iter()
            .map(|report| (report.device_name().to_owned(), report.state))
            .collect::<Vec<_>>()
    };

    let expected = [
        (leaked.to_string(), State::Leaked),
        (at_risk.to_string(), State::AtRisk),
    ];
    assert_eq!(states(&["--at-risk"]), expected);
    assert_eq!(states(&["--at-risk", "--socket", "/none"]), expected);
    busymount(&["check"])
        .expect_success()
        .expect_text("Pending")
        .expect_text(leaked.name());
    agent.expect_quiet();
}

#[test]
fn only_a_real_nomad_agent_makes_its_namespace_the_node() {
    let volume = Volume::staged();
    let toolbox = Namespace::copy(Propagation::Private);
    volume.unmount();
    // A shell by that name takes its first argument for a script.
    let scratch = Scratch::new();
    sh(format!(
        "cp /bin/dash {scratch}/nomad; mkfifo {scratch}/never"
    ));
    for subcommand in ["agent", "monitor"] {
        scratch.write(subcommand, format!("read line <{scratch}/never"));
    }
    let pod = format!(
        "/sys/fs/cgroup/kubepods/pod{}/{}",
        "a".repeat(32),
        "c".repeat(64)
    );
    sh(format!("mkdir -p {pod}"));
    let _cgroups = Cleanup::new("find /sys/fs/cgroup/kubepods -depth -type d -delete");

    for (cgroup, subcommand, state) in [
        ("/sys/fs/cgroup", "monitor", State::Leaked),
        (&pod, "agent", State::Leaked),
        ("/sys/fs/cgroup", "agent", State::InUse),
    ] {
        let _nomad = Process::spawn(format!(
            "echo $$ >{cgroup}/cgroup.procs; exec nsenter --mount --target {} --wd={scratch} ./nomad {subcommand}",
            toolbox.pid()
        ))
        .once_named("nomad");
        assert_eq!(why(&volume).state, state, "nomad {subcommand} in {cgroup}");
    }
}

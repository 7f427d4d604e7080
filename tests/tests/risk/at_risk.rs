//! Warnings that need no failed flush.

use std::time::Duration;

use scenarios::{
    Agent, Container, Metrics, Namespace, Process, Propagation, Scratch, Signal, State, Volume,
    busymount, check, eventually, sh, why, within,
};

const AT_RISK: &str = "busymount_workload_devices_at_risk";
const LEAKED: &str = "busymount_device_leaked";

fn names(reports: &[scenarios::Report]) -> Vec<&str> {
    reports.iter().map(scenarios::Report::device_name).collect()
}

#[test]
fn a_pod_with_private_copies_is_listed_before_the_drain() {
    let volumes = [Volume::staged(), Volume::staged()];
    let other = Volume::mounted();
    let _careful = Namespace::copy(Propagation::Slave);
    busymount(&["check", "--at-risk"]).expect_success();
    let pod = Container::with_host_root(Propagation::Private);

    assert!(check(&[]).is_empty());
    let text = busymount(&["check", "--at-risk"])
        .expect_code(1)
        .expect_text(&format!(
            "pid {}) can block a drain, with copies of 2 volumes",
            pod.pid()
        ))
        .expect_text(&volumes[1].handle())
        .expect_text("slave")
        .stdout;
    assert!(
        !text.contains("restart") && text.lines().next().unwrap().len() <= 80,
        "{text}"
    );
    assert_eq!(check(&["--at-risk", "--at-risk.paths", "/mnt"]).len(), 3);

    let agent = Agent::start_with(&["--leak.grace", "1s"]);
    let metrics = agent.metrics_with(AT_RISK, &[("holder_command", "sleep")]);
    assert_eq!(
        (
            metrics.series(AT_RISK, &[]).len(),
            metrics.count(AT_RISK, &[])
        ),
        (1, 2)
    );
    assert_eq!(
        metrics.count("busymount_devices", &[("state", "at_risk")]),
        2
    );
    assert_eq!(
        names(&check(&["--at-risk"])),
        volumes.each_ref().map(Volume::name)
    );
    let report = agent.why(&volumes[0]);
    assert_eq!(
        (report.state, report.pids()),
        (State::AtRisk, vec![pod.pid()])
    );
    assert!(
        report.commands().is_empty() && !report.advice().contains("restart"),
        "{report}"
    );
    assert_eq!(agent.why(&other).state, State::InUse);

    drop(pod);
    eventually("the series to go", || !agent.metrics().has(AT_RISK, &[]));
}

#[test]
fn a_leak_is_exported_after_the_grace_and_again_after_a_crash() {
    let (leaked, excluded, endangered) = (Volume::staged(), Volume::staged(), Volume::staged());
    let flags = ["--leak.grace", "3s", "--device.exclude", excluded.name()];
    let mut agent = Agent::start_with(&flags);
    let holder = leaked.leak();
    excluded.unmount();
    let alarms = |agent: &Agent| {
        agent.metrics_with(AT_RISK, &[]);
        let metrics: Metrics = agent.metrics_with(LEAKED, &[]);
        [LEAKED, AT_RISK, "busymount_device_holder_info"].map(|name| {
            metrics
                .series(name, &[])
                .into_iter()
                .cloned()
                .collect::<Vec<_>>()
        })
    };

    let before = alarms(&agent);
    assert_eq!(before.each_ref().map(Vec::len), [1, 1, 1]);
    assert_eq!(before[0][0].label("device"), leaked.name());
    assert!(agent.event("stuck")["duration_seconds"].as_f64() >= Some(3.0));
    assert_eq!(agent.metrics().count("busymount_flushes_total", &[]), 0);
    assert_eq!(names(&check(&[])), [leaked.name()]);

    agent.stop(Signal::KILL);
    let agent = Agent::start_with(&flags);
    assert_eq!(alarms(&agent), before);
    assert_eq!(agent.why(&leaked).json["history"], serde_json::json!([]));
    busymount(&["why", leaked.name()]).expect_text("unknown");
    assert_eq!(agent.why(&endangered).state, State::AtRisk);

    drop(holder);
    within(Duration::from_secs(10), "the leak to end", || {
        !agent.metrics().has(LEAKED, &[])
    });
}

#[test]
fn a_named_namespace_counts_as_the_node() {
    let volume = Volume::staged();
    let orchestrator = volume.leak();
    let file = format!("/proc/{}/ns/mnt", orchestrator.pid());

    assert_eq!(why(&volume).state, State::Leaked);
    for name in [file, orchestrator.inode().to_string()] {
        busymount(&["why", volume.name(), "--node.mount-namespace", &name])
            .expect_text("is in use");
    }
    busymount(&["why", volume.name(), "--node.mount-namespace", "12345"])
        .expect_code(2)
        .expect_text("12345");

    // Only a real root process is believed to be kubelet.
    let program = format!("{}/kubelet", Scratch::new());
    sh(format!("cp /bin/sleep {program}"));
    let enter = format!(
        "exec nsenter --mount --target {} --setuid 65534 {program} inf",
        orchestrator.pid()
    );
    let _impostor = Process::spawn(enter).once_named("kubelet");
    assert_eq!(why(&volume).state, State::Leaked);
}

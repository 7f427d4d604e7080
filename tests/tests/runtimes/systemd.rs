use scenarios::{Agent, Cause, Scratch, Signal, Volume, eventually, runtimes::Service, sh, try_sh};
use serde_json::json;

use crate::names::{expect_remover, expect_workloads, text_report};

#[test]
fn a_service_with_private_mounts_is_named() {
    let agent = Agent::start();
    let volume = Volume::staged();
    let _sandboxed = Service::start("tidy", "-p PrivateTmp=yes -p ProtectSystem=full sleep inf");
    let service = Service::start("indexer", "-p MountFlags=private sleep inf");

    volume.unmount();
    try_sh(format!(
        "systemd-run --quiet --collect --pipe --unit detach multipath -f {volume}"
    ))
    .expect_busy();

    let report = agent.why(&volume);
    assert_eq!(report.causes(), [Cause::PrivateCopy]);
    assert_eq!(report.pids(), [service.pid()]);
    expect_workloads(
        &report,
        &[json!({"runtime": "systemd", "unit": "indexer.service"})],
    );
    expect_remover(&report, &json!({"unit": "detach.service"}));
    text_report(&volume).expect_text("remove MountFlags=private from indexer.service");
    agent.metrics_with(
        "busymount_device_holder_info",
        &[("holder_unit", "indexer.service")],
    );

    drop(service);
    volume.flush().expect_success();
}

#[test]
fn a_unit_that_has_gone_when_the_agent_hears_of_its_removal_is_named() {
    let agent = Agent::start();
    let (flushed, removed) = (Volume::staged(), Volume::staged());
    let _holders = [flushed.leak(), removed.leak()];
    // Under another name, it is seen only when it reaches device-mapper.
    let scratch = Scratch::new();
    sh(format!("cp /sbin/dmsetup {scratch}/plugin"));

    agent.signal(Signal::STOP);
    let run = "systemd-run --quiet --collect --pipe --unit";
    try_sh(format!("{run} detach multipath -f {flushed}")).expect_busy();
    try_sh(format!("{run} direct {scratch}/plugin remove {removed}")).expect_busy();
    eventually("the units' cgroups to go", || {
        sh("find /sys/fs/cgroup -name detach.service -o -name direct.service").is_empty()
    });
    // Their memory goes to other units.
    let _others = ["one", "two"].map(|name| Service::start(name, "sleep inf"));
    agent.signal(Signal::CONT);

    expect_remover(&agent.why(&flushed), &json!({"unit": "detach.service"}));
    agent.expect_failures("other", 1);
    let attempt = &agent.why(&removed).json["attempts"][0];
    assert_eq!(attempt["workload"]["unit"], "direct.service", "{attempt}");
}

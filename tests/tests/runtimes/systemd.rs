use scenarios::{Agent, Cause, Volume, runtimes::Service, try_sh};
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

//! From a failed flush to a page, and back.

use scenarios::{Agent, Scratch, Volume, busymount, sh, try_sh};

use crate::{
    dashboards, fail_to_unstage,
    monitoring::{Alertmanager, NODE_EXPORTER, Prometheus, start_node_exporter},
    start_backup_service,
};

#[test]
fn a_stuck_flush_pages_once_shows_on_the_dashboards_and_resolves() {
    let agent = Agent::start_with(&["--leak.grace=1s"]);
    let [blocked, leaked, _at_risk] = [(); 3].map(|()| Volume::staged());
    let _node_exporter = start_node_exporter(&Scratch::new());
    let alertmanager = Alertmanager::start();
    let prometheus = Prometheus::start(&[("busymount", Agent::ADDRESS), ("node", NODE_EXPORTER)]);
    let _holder = start_backup_service();

    leaked.unmount();
    fail_to_unstage(&blocked);

    let page = alertmanager.wait_for("BusymountFlushBlocked", "firing");
    assert_eq!(page.labels["severity"], "critical");
    assert_eq!(page.labels["instance"], Agent::ADDRESS);
    assert_eq!(page.labels["device"], blocked.name());
    assert_eq!(page.annotations["holders"], "backup.service (private_copy)");
    let volume = format!("{} ({})", blocked.handle(), Volume::DRIVER);
    assert_eq!(page.annotations["volume"], volume);
    let command = page.annotations["command"].strip_prefix("sudo ").unwrap();
    try_sh(command).expect_code(1).expect_text("backup.service");

    let scrape = Scratch::new().write("metrics", agent.get("/metrics").1);
    sh(format!("promtool check metrics <{scrape}"));
    expect_landing_page(&agent, &blocked);

    let warning = alertmanager.wait_for("BusymountDeviceLeaked", "firing");
    assert_eq!(warning.labels["device"], leaked.name());
    dashboards::expect_every_query(&prometheus, &blocked, &leaked);
    let note = alertmanager.wait_for("BusymountWorkloadPutsVolumesAtRisk", "firing");
    assert_eq!(note.labels["holder_workload"], "backup.service");

    busymount(&["release", blocked.name(), "--apply"]).expect_success();
    blocked.flush().expect_success();

    let resolved = alertmanager.wait_for("BusymountFlushBlocked", "resolved");
    assert_eq!(resolved.labels, page.labels);
    let delivered = alertmanager.delivered();
    assert_eq!(delivered.len(), 4, "only those four: {delivered:#?}");
}

fn expect_landing_page(agent: &Agent, blocked: &Volume) {
    let (status, page) = agent.get("/");
    assert_eq!(status, 200);
    for shown in [blocked.name(), "backup.service", "do_umount", "metrics\""] {
        assert!(page.contains(shown), "no {shown} in {page}");
    }
    for hidden in ["://", "src=", "globalmount"] {
        assert!(!page.contains(hidden), "{hidden} in {page}");
    }
}

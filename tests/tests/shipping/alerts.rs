//! From a failed flush to a page, and back.

use std::collections::BTreeMap;

use scenarios::{Agent, Scratch, Signal, Volume, busymount, eventually, sh, try_sh, wait_for};

use crate::{
    dashboards, fail_to_unstage,
    filesystems::Filesystems,
    monitoring::{
        Alertmanager, Labels, NODE_EXPORTER, Notification, Prometheus, start_node_exporter,
    },
    start_backup_service,
};

/// In seconds: the device alerts' `keep_firing_for`, as [`Prometheus`] cuts it, and two scrapes.
const TIME_TO_RESOLVE: u32 = 4 + 2 * 3;
/// On a slow guest the agent is away long enough for this one to fire and resolve.
const OUTAGE: &str = "BusymountAgentDown";

#[test]
fn a_stuck_flush_pages_once_shows_on_the_dashboards_and_resolves() {
    let at_risk = Volume::staged();
    let filesystems = Filesystems::mount(&at_risk);
    let mut agent = Agent::start_with(&["--leak.grace=1s"]);
    let [blocked, leaked] = [(); 2].map(|()| Volume::staged());
    let _node_exporter = start_node_exporter(&Scratch::new());
    let alertmanager = Alertmanager::start();
    let prometheus = Prometheus::start(&[("busymount", Agent::ADDRESS), ("node", NODE_EXPORTER)]);
    let _holder = start_backup_service();

    filesystems.fail_to_tear_down();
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

    let unmount = alertmanager.wait_for("BusymountUnmountBlocked", "firing");
    assert_eq!(unmount.labels["held_by"], Filesystems::USER);
    let command = unmount.annotations["command"]
        .strip_prefix("sudo ")
        .unwrap();
    try_sh(command).expect_text(Filesystems::USER);

    let scrape = Scratch::new().write("metrics", agent.get("/metrics").1);
    sh(format!("promtool check metrics <{scrape}"));

    // The leak comes only now, so that its alert is still pending when the agent is killed.
    leaked.unmount();
    let before = wait_for("an alert for each volume", || {
        Some(active_since(&prometheus)).filter(|alerts| alerts.len() == 6)
    });
    agent.wait_until_saved(r#""state":"leaked""#);
    agent.stop(Signal::KILL);
    outlast_the_page(&prometheus, r#"up{job="busymount"} == 0"#);
    agent = agent.successor();
    outlast_the_page(&prometheus, "busymount_up == 1");
    assert_eq!(active_since(&prometheus), before);
    let delivered = about_volumes(&alertmanager);
    let resolved = delivered.iter().find(|one| one.status == "resolved");
    assert!(resolved.is_none(), "{resolved:#?}");

    expect_landing_page(&agent, &blocked);

    let warning = alertmanager.wait_for("BusymountDeviceLeaked", "firing");
    assert_eq!(warning.labels["device"], leaked.name());
    let warning = alertmanager.wait_for("BusymountFilesystemLeaked", "firing");
    assert_eq!(warning.labels["filesystem"], filesystems.leaked.filesystem);
    dashboards::expect_every_query(&prometheus, &blocked, &leaked, &filesystems);
    let note = alertmanager.wait_for("BusymountWorkloadPutsVolumesAtRisk", "firing");
    assert_eq!(note.labels["holder_workload"], "backup.service");

    busymount(&["release", blocked.name(), "--apply"]).expect_success();
    blocked.flush().expect_success();

    let resolved = alertmanager.wait_for("BusymountFlushBlocked", "resolved");
    assert_eq!(resolved.labels, page.labels);
    let delivered = about_volumes(&alertmanager);
    assert_eq!(delivered.len(), 7, "six, and one's end: {delivered:#?}");
    dashboards::expect_past_incident(&prometheus, &blocked);
}

/// Waits until `condition` holds, and then until a page that had lost its series would be over.
#[track_caller]
fn outlast_the_page(prometheus: &Prometheus, condition: &str) {
    eventually(condition, || !prometheus.query(condition).is_empty());
    prometheus.keep_evaluating("BusymountFlushBlocked", TIME_TO_RESOLVE);
}

/// When the `for` of each pending or firing alert began, but for the one about the outage.
fn active_since(prometheus: &Prometheus) -> BTreeMap<Labels, String> {
    let alerts = prometheus.query(&format!(r#"ALERTS_FOR_STATE{{alertname!="{OUTAGE}"}}"#));
    let since = alerts
        .iter()
        .map(|alert| (alert.labels.clone(), alert.value().to_string()));
    since.collect()
}

fn about_volumes(alertmanager: &Alertmanager) -> Vec<Notification> {
    let mut delivered = alertmanager.delivered();
    delivered.retain(|one| one.labels["alertname"] != OUTAGE);
    delivered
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

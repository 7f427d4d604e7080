//! The agent as a sidecar of `node_exporter`.

use std::path::Path;

use regex_lite::Regex;
use scenarios::{
    Agent, Cleanup, Process, Scratch, Signal, Volume, eventually, http_get, settle_udev, sh,
};

use crate::{
    filesystems::Filesystems,
    monitoring::{NODE_EXPORTER, Prometheus, rules, start_node_exporter},
    scrape_until, start_backup_service,
};

const POWERLESS: &str = "setpriv --bounding-set=-all";

#[test]
fn through_node_exporter_a_partition_and_its_parent_page_once() {
    let at_risk = Volume::staged();
    let filesystems = Filesystems::mount(&at_risk);
    let textfiles = Scratch::new();
    // As a sidecar is, without the capability for kprobes.
    let mut agent = Process::spawn(format!(
        "exec setpriv --bounding-set=-sys_admin busymount run --textfile.directory={textfiles} \
         --state.directory={} --leak.grace=1s --log.level=error",
        Scratch::new()
    ));
    let _node_exporter = start_node_exporter(&textfiles);
    let prometheus = Prometheus::start(&[("node", NODE_EXPORTER)]);
    let parent = Volume::blank();
    let _partition = mount_a_partition(&parent);
    let _holder = start_backup_service();

    filesystems.fail_to_tear_down();
    parent.unmount();
    parent.flush().expect_busy();

    let about_devices = r#"ALERTS{device!=""}"#;
    eventually("the page", || {
        let alerts = prometheus.query(about_devices);
        alerts
            .iter()
            .any(|alert| alert.labels["alertstate"] == "firing")
    });
    let alerts = prometheus.query(about_devices);
    assert_eq!(alerts.len(), 1, "{alerts:?}");
    assert_eq!(alerts[0].labels["alertname"], "BusymountFlushBlocked");
    assert_eq!(alerts[0].labels["device"], parent.name());
    expect_every_metric_of_the_rules(&prometheus);

    let file = format!("{textfiles}/busymount.prom");
    sh(format!("promtool check metrics <{file}"));
    let failed = prometheus.query("max_over_time(node_textfile_scrape_error[1h]) != 0");
    assert!(failed.is_empty(), "node_exporter could not read the file");
    let listeners = sh("ss --listening --tcp --udp --processes");
    assert!(!listeners.contains("busymount"), "{listeners}");

    agent.signal(Signal::TERM);
    assert!(agent.wait().success());
    assert!(!Path::new(&file).exists());
    eventually("the agent to be missed", || {
        let alerts = prometheus.query(r#"ALERTS{alertname="BusymountAgentDown"}"#);
        !alerts.is_empty()
    });
}

#[test]
fn a_sidecar_that_cannot_trace_stays_up_and_says_so() {
    let textfiles = Scratch::new();
    let _node_exporter = start_node_exporter(&textfiles);
    let mut writer = Process::spawn(format!(
        "exec {POWERLESS} busymount run --textfile.directory={textfiles} --state.directory={}",
        Scratch::new()
    ));
    let metrics = scrape_until(NODE_EXPORTER, "busymount_up", &[]);
    assert_eq!(metrics.count("busymount_up", &[]), 0);
    assert_eq!(metrics.count("node_textfile_scrape_error", &[]), 0);

    let _server = Agent::spawn(POWERLESS, &["--keep-running"]);
    let metrics = scrape_until(Agent::ADDRESS, "busymount_up", &[]);
    assert_eq!(metrics.count("busymount_up", &[]), 0);
    let status = |path| http_get(Agent::ADDRESS, path).map(|(status, _)| status);
    assert_eq!(status("/healthz"), Some(200));
    assert_eq!(status("/readyz"), Some(503));
    assert_eq!(writer.status(), None);
}

/// Mounts it at the parent's mount point.
fn mount_a_partition(parent: &Volume) -> Cleanup {
    let (path, mount_point) = (parent.path(), parent.mount_point());
    sh(format!(
        "echo , | sfdisk --quiet --no-reread --no-tell-kernel {path}
         kpartx -as -p -part {path}
         mkfs.ext4 -q -O ^has_journal {path}-part1
         mount {path}-part1 {mount_point}"
    ));
    settle_udev();
    Cleanup::new(format!("dmsetup remove --retry {parent}-part1"))
}

fn expect_every_metric_of_the_rules(prometheus: &Prometheus) {
    let rules = rules();
    let names = Regex::new(r"\b(busymount|node)_[a-z_]+").unwrap();
    let mut names: Vec<_> = names.find_iter(&rules).map(|name| name.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    for name in names {
        eventually(name, || !prometheus.query(name).is_empty());
    }
}

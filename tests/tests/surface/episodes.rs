//! Stuck devices, as every command, the log and the metrics tell of them.

use scenarios::{
    Agent, Container, Process, Propagation, Signal, Volume, eventually, settle_udev, sh, try_sh,
};

use crate::{node, seen::Seen, trace::Trace};

#[track_caller]
fn logged(agent: &Agent, event: &str, count: usize) {
    eventually(&format!("{count} {event} records"), || {
        agent.events(event).len() >= count
    });
}

#[test]
fn a_volume_from_its_mount_to_its_removal() {
    node::become_a_service();
    let mut seen = Seen::default();
    // `trace` is sure to know only the devices that were there when it started.
    let volume = Volume::staged();
    volume.unmount();
    let agent = Agent::start_with(Agent::NO_GRACE);
    let trace = Trace::start("");
    volume.mount();
    let (name, published) = (volume.name(), node::publish(&volume));
    seen.ask("in_use", &["why", name]);
    seen.ask("none", &["check", "--at-risk"]);

    let _pod = node::pod(1, "/var/lib/kubelet", "/var/lib/kubelet");
    seen.metrics_with(&agent, "busymount_workload_devices_at_risk", &[]);
    seen.ask("at_risk", &["why", name, "--all"]);
    seen.ask("at_risk", &["check", "--at-risk"]);
    seen.ask("at_risk_unasked", &["check"]);
    seen.ask("refused", &["release", name]);

    let user = Process::holding(format!("cd {published}"));
    try_sh(format!("umount {published}")).expect_busy();
    agent.event("unmount_failed");
    drop(user);
    sh(format!("umount {published}"));
    volume.unmount();
    agent.event("stuck");
    seen.metrics_with(&agent, "busymount_device_leaked", &[]);
    seen.ask("leaked", &["why", name]);
    seen.ask("leaked", &["check"]);

    // The record of a retry has fewer fields than the first.
    for attempt in 1..=2 {
        volume.flush().expect_busy();
        logged(&agent, "flush_failed", attempt);
    }
    trace.until("remove", Some("busy"), &mut seen);
    seen.metrics_with(&agent, "busymount_device_blocked", &[]);
    seen.ask("blocked", &["why", name]);
    seen.ask("blocked", &["check"]);
    seen.ask("open_episode", &["history"]);

    seen.ask("planned", &["release", name]);
    seen.ask("released", &["release", name, "--apply"]);
    agent.event("release");
    agent.event("resolved");
    seen.ask("free", &["why", name]);
    seen.ask("free", &["release", name]);
    volume.flush().expect_success();
    trace.until("gone", None, &mut seen);
    trace.until("remove", Some("ok"), &mut seen);
    seen.ask("ended_episode", &["history", name]);
    seen.log(&agent);

    seen.expect(&[
        include_str!("pinned/life/check.txt"),
        include_str!("pinned/life/history.txt"),
        include_str!("pinned/life/log.txt"),
        include_str!("pinned/life/metrics.txt"),
        include_str!("pinned/life/release.txt"),
        include_str!("pinned/life/trace.txt"),
        include_str!("pinned/life/why.txt"),
    ]);
}

#[test]
fn the_other_ways_to_begin_and_end() {
    node::become_a_service();
    let mut seen = Seen::default();
    let agent = Agent::start_with(Agent::NO_GRACE);
    let volume = Volume::staged();

    let copy = volume.leak();
    logged(&agent, "stuck", 1);
    volume.mount();
    logged(&agent, "resolved", 1);
    drop(copy);
    volume.unmount();

    let passing = format!("hold across {} dmsetup remove {volume}", volume.path());
    // The holder must be gone by the time that the agent looks.
    agent.signal(Signal::STOP);
    try_sh(passing).expect_busy();
    agent.signal(Signal::CONT);
    logged(&agent, "flush_failed", 1);
    seen.ask("transient", &["why", volume.name()]);

    sh(format!(
        "dmsetup create upper --table '0 8 linear {} 0'",
        volume.path()
    ));
    settle_udev();
    volume.flush().expect_busy();
    logged(&agent, "stuck", 2);
    let reader = Process::holding("exec 3</dev/mapper/upper");
    try_sh("dmsetup remove upper").expect_busy();
    logged(&agent, "stuck", 3);
    seen.metrics_with(&agent, "busymount_device_parent_info", &[]);
    // If it saw them free before they are gone, the outcome would be `freed`.
    agent.signal(Signal::STOP);
    drop(reader);
    sh(format!("dmsetup remove --retry upper {volume}"));
    agent.signal(Signal::CONT);
    logged(&agent, "resolved", 3);
    seen.ask("ended_episodes", &["history"]);

    let trapped = Volume::staged();
    trapped.unmount();
    let kubelet = "/var/lib/kubelet";
    let plugin = Container::spec()
        .bind(kubelet, kubelet, Propagation::Private)
        .bind("/dev", "/node", Propagation::Slave);
    let plugin = plugin.privileged().start();
    let (device, directory) = (trapped.sysfs_name(), trapped.mount_point());
    let mount = format!("mount -t ext4 /node/{device} {directory}");
    plugin.try_sh(mount).expect_success();
    agent.event("trapped_mount");
    seen.ask("trapped", &["why", trapped.name()]);
    seen.log(&agent);

    seen.expect(&[include_str!("pinned/other_episodes.txt")]);
}

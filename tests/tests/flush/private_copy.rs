//! A namespace took a private copy of the mount, which the node's unmount never reached.

use std::time::Duration;

use scenarios::{
    Agent, Bystanders, Cause, Container, Kind, Namespace, Propagation, Scratch, State, Volume,
    busymount, quote, sh, try_sh, why, within,
};

#[test]
fn a_container_with_the_host_root_blocks_the_flush_until_it_ends() {
    let agent = Agent::start();
    let volume = Volume::staged();
    let bystanders = Bystanders::of(&volume);
    let pod = Container::with_host_root(Propagation::Private);

    volume.unmount();
    volume.flush().expect_busy();

    // Nobody has asked anything yet: the agent finds this by itself.
    let (sysfs_name, namespace) = (volume.sysfs_name(), pod.mount_namespace().to_string());
    let device = [("device", volume.name()), ("sysfs_name", &sysfs_name)];
    let metrics = agent.metrics_with("busymount_device_blocked", &device);
    let holders = metrics.series("busymount_device_holder_info", &device);
    assert_eq!(holders.len(), 1, "{metrics}");
    assert_eq!(holders[0].label("cause"), "private_copy");
    assert_eq!(holders[0].label("mount_namespace"), namespace);
    assert_eq!(holders[0].label("holder_command"), "sleep");
    assert_eq!(
        metrics.count("busymount_devices", &[("state", "blocked")]),
        1
    );
    let record = agent.event("flush_failed").to_string();
    for fact in [volume.name(), "private_copy", &namespace] {
        assert!(record.contains(fact), "no {fact} in {record}");
    }

    let report = agent.why(&volume);
    assert_eq!((report.state, report.complete), (State::Blocked, true));
    assert_eq!(report.causes(), [Cause::PrivateCopy]);
    assert_eq!(
        report.mount_paths(),
        [format!("/host{}", volume.mount_point())]
    );
    assert_eq!(report.namespaces(), [pod.mount_namespace()]);
    assert_eq!(report.pids(), [pod.pid()]);
    assert_eq!(report.attempts(), [("multipath", "busy")]);
    bystanders.expect_unnamed_in(&report);
    agent.expect_failures("multipath", 1);
    assert_eq!(agent.events("flush_failed").len(), 1);

    drop(pod);
    within(Duration::from_secs(10), "the device's series to go", || {
        let metrics = agent.metrics();
        let mut samples = metrics.samples().iter();
        samples.all(|sample| sample.label("device") != volume.name())
    });
    assert_eq!(agent.why(&volume).state, State::Free);

    volume.flush().expect_success();
    agent.expect_failures("multipath", 1);
    let flushes = agent
        .metrics()
        .count("busymount_flushes_total", &[("tool", "multipath")]);
    assert_eq!(flushes, 2);
}

#[test]
fn why_needs_no_agent() {
    let volume = Volume::mounted();
    assert_eq!(why(&volume).state, State::InUse);
    let bystanders = Bystanders::of(&volume);
    let holder = volume.leak();

    let report = why(&volume);
    assert_eq!((report.state, report.complete), (State::Leaked, true));
    let chain: Vec<_> = report
        .all_holders()
        .iter()
        .map(|holder| holder.kind)
        .collect();
    assert_eq!(
        chain,
        [
            Kind::Filesystem,
            Kind::Mount,
            Kind::Namespace,
            Kind::Process
        ]
    );
    assert_eq!(report.pids(), [holder.pid()]);
    assert_eq!(report.json["device"]["open_count"], volume.open_count());
    bystanders.expect_unnamed_in(&report);
    busymount(&["why", volume.name()])
        .expect_code(1)
        .expect_text("leaked")
        .expect_text(volume.mount_point())
        .expect_text(&holder.inode().to_string())
        .expect_text("history");

    drop(holder);
    assert_eq!(why(&volume).state, State::Free);
}

#[test]
fn every_namespace_is_named_however_its_copy_is_hidden() {
    let agent = Agent::start();
    let volume = Volume::mounted();
    let bystanders = Bystanders::of(&volume);
    let mount_point = volume.mount_point();
    let odd_name = format!("{}/a b\n\"c\\\x1b[31m", Scratch::new());
    let odd = quote(&odd_name);
    let moved = format!("mkdir {odd}; mount --move {mount_point} {odd}");
    let copies = [
        Namespace::copy(Propagation::Private),
        Namespace::copy_and(
            Propagation::Private,
            format!("mount -t tmpfs top {mount_point}"),
        ),
        Namespace::copy_and(Propagation::Private, "mount -t tmpfs above /mnt"),
        Namespace::copy_and(Propagation::Private, moved),
        // A new user namespace locks the mounts that it inherits.
        Namespace::copy_and(
            Propagation::Private,
            "exec unshare --map-root-user --mount sleep inf",
        ),
    ];

    volume.unmount();
    volume.flush().expect_busy();

    agent.expect_failures("multipath", 1);
    let report = agent.why(&volume);
    let mut namespaces = copies.each_ref().map(Namespace::inode);
    namespaces.sort();
    assert_eq!(report.causes(), [Cause::PrivateCopy]);
    assert_eq!(report.namespaces(), namespaces);
    assert_eq!(report.pids(), copies.each_ref().map(Namespace::pid));
    bystanders.expect_unnamed_in(&report);
    let text = busymount(&["why", volume.name()])
        .expect_code(1)
        .expect_text("a b")
        .text();
    assert!(
        !text.contains("\x1b[31m") && !text.contains("a b\n"),
        "{text:?}"
    );
}

#[test]
fn unmounts_and_new_namespaces_are_counted() {
    let volume = Volume::mounted();
    let agent = Agent::start();
    let counts = || {
        agent.catch_up();
        let metrics = agent.metrics();
        ["unmounts", "unmount_failures", "namespaces_created"]
            .map(|what| metrics.count(&format!("busymount_{what}_total"), &[]))
    };
    assert_eq!(counts(), [0, 0, 0]);

    // Neither a filesystem without a device, nor a namespace of another kind.
    let directory = Scratch::new();
    sh(format!(
        "mount -t tmpfs none {directory}; umount {directory}; unshare --uts true"
    ));
    assert_eq!(counts(), [0, 0, 0]);

    sh("unshare --mount true; unshare --mount true");
    volume.unmount();
    assert_eq!(counts(), [1, 0, 2]);

    volume.mount();
    try_sh(format!("cd {0}; umount {0}", volume.mount_point())).expect_busy();
    assert_eq!(counts()[1], 1);
}

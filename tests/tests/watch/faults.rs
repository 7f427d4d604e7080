//! Faults, which no event tells of.

use std::collections::BTreeSet;

use scenarios::{
    Agent, Filesystem, Fuse, NfsServer, Process, Scratch, Signal, Volume, busymount, check,
    eventually, modules_have_types, settle_udev, sh, try_sh,
};

use crate::{BLOCKED, FAULT, Pod, number, row, wait_until_clear};

fn exported(agent: &Agent) -> BTreeSet<(String, String)> {
    let metrics = agent.metrics();
    let all = metrics.series(FAULT, &[]).into_iter().map(|it| {
        let name = Some(it.label("device"))
            .filter(|it| !it.is_empty())
            .unwrap_or(it.label("filesystem"));
        (it.label("fault").to_owned(), name.to_owned())
    });
    all.collect()
}

/// Asserts that these are exported within a minute, that `why` and `list` know each by the name in
/// its labels, and that `check --all` has no others.
#[track_caller]
fn expect_faults(agent: &Agent, faults: &[(&str, &str)]) {
    let wanted: BTreeSet<_> = faults
        .iter()
        .map(|&(kind, name)| (kind.to_owned(), name.to_owned()))
        .collect();
    eventually("the faults", || exported(agent) == wanted);
    for &(kind, name) in faults {
        assert_eq!(agent.why(name).faults(), [kind]);
        assert_eq!(row(name)["faults"][0], kind);
    }
    assert_eq!(check(&["--all"]).len(), faults.len());
}

#[test]
fn a_dead_daemon_a_dead_server_and_a_stale_map_are_exported_while_they_last() {
    let (pod, server, map) = (
        Pod::called("web"),
        NfsServer::exporting(Scratch::new().path()),
        Volume::unmounted(),
    );
    let (fuse, [bucket, share]) = (
        Fuse::start(""),
        ["bucket", "share"].map(|it| pod.path(&format!("csi/{it}/mount"))),
    );
    sh(format!(
        "mount --bind {fuse} {bucket}; umount {fuse}; {}",
        server.mount_command(3, &share)
    ));
    let mut agent = Agent::start();
    assert!(exported(&agent).is_empty());

    fuse.signal(Signal::KILL);
    server.stop();
    let mut waiter = Process::spawn(format!("exec stat {share}"));
    sh(format!("dmsetup message {map} 0 fail_path {}", map.disk()));
    let [bucket_number, share_number] = [&bucket, &share].map(|it| number(it));
    expect_faults(
        &agent,
        &[
            ("disconnected", &bucket_number),
            ("unresponsive", &share_number),
            ("no_paths", map.name()),
        ],
    );
    assert!(agent.metrics().has(
        "busymount_filesystem_volume_info",
        &[("persistentvolume", "bucket")]
    ));
    assert_eq!(agent.events("fault").len(), 3);
    agent.restart(Signal::TERM);
    assert_eq!(
        (exported(&agent).len(), agent.events("fault").len()),
        (3, 0)
    );

    server.start();
    waiter.wait();
    sh(format!(
        "dmsetup message {map} 0 reinstate_path {}; umount -c {bucket}",
        map.disk()
    ));
    wait_until_clear(&agent);
    assert_eq!(agent.events("fault_ended").len(), 3);
    sh(format!("umount {share}"));
}

#[test]
fn a_suspended_map_a_clone_a_shut_down_filesystem_and_a_stopped_daemon_are_exported() {
    let [source, clone] = [(); 2].map(|()| Volume::spec().filesystem(Filesystem::Xfs).unmounted());
    let (paused, broken, fuse) = (Volume::unmounted(), Volume::staged(), Fuse::start(""));
    let bucket = Pod::called("web").path("csi/bucket/mount");
    sh(format!(
        "mount -t xfs {} {}; mount --bind {fuse} {bucket}",
        source.path(),
        source.mount_point()
    ));
    try_sh(format!(
        "mount -t xfs {} {}",
        clone.path(),
        clone.mount_point()
    ))
    .expect_failure();
    settle_udev();
    let agent = Agent::start();

    sh(format!(
        "dmsetup suspend {paused}; xfs_io -x -c shutdown {}",
        broken.mount_point()
    ));
    fuse.signal(Signal::STOP);
    let stopped = number(&bucket);
    let mut faults = vec![
        ("duplicate_uuid", clone.name()),
        ("suspended", paused.name()),
        ("unresponsive", &stopped),
    ];
    faults.extend(modules_have_types().then_some(("shut_down", broken.name())));
    expect_faults(&agent, &faults);

    fuse.signal(Signal::CONT);
    sh(format!(
        "dmsetup resume {paused}; umount -c {bucket} {} {}",
        broken.mount_point(),
        source.mount_point()
    ));
    wait_until_clear(&agent);
}

#[test]
fn one_stale_volume_of_an_export_costs_its_neighbours_nothing() {
    let export = Scratch::new();
    let (server, agent) = (NfsServer::exporting(export.path()), Agent::start());
    let [kept, lost] = ["kept", "lost"].map(|name| mount_directory(&server, &export, name));
    let (number, bystander) = (number(&kept), Process::holding(format!("cd {kept}")));
    try_sh(format!("rmdir {export}/lost; ls {lost}")).expect_failure();

    let metrics = agent.metrics_with(FAULT, &[("fault", "stale"), ("filesystem", &number)]);
    assert!(
        metrics.has(
            "busymount_filesystem_volume_info",
            &[("persistentvolume", "pvc-lost")]
        ),
        "{metrics}"
    );
    let listed = busymount(&["list"]).stdout;
    assert!(
        listed
            .lines()
            .all(|it| it.contains("stale") == it.contains("pvc-lost")),
        "{listed}"
    );
    let report = agent.why(&number);
    assert_eq!(check(&["--all"])[0].commands(), report.commands());
    assert!(
        report.pids().is_empty() && !report.to_string().contains(&kept),
        "{report}"
    );
    report.follow();
    wait_until_clear(&agent);
    assert!(!bystander.pid().has_ended());
    drop(bystander);
    sh(format!("umount {kept}"));
}

#[test]
fn one_stale_volume_and_a_blocked_one_of_an_export_both_get_their_cure() {
    let export = Scratch::new();
    let (server, agent) = (NfsServer::exporting(export.path()), Agent::start());
    let [kept, lost, held] =
        ["kept", "lost", "held"].map(|name| mount_directory(&server, &export, name));
    let [bystander, holder] = [&kept, &held].map(|path| Process::holding(format!("cd {path}")));
    try_sh(format!("rmdir {export}/lost; ls {lost}")).expect_failure();
    for _ in 0..2 {
        try_sh(format!("umount {held}")).expect_busy();
    }
    agent.metrics_with(FAULT, &[("fault", "stale")]);
    agent.metrics_with(BLOCKED, &[]);

    agent.why(number(&kept)).follow();

    wait_until_clear(&agent);
    assert!(holder.pid().has_ended() && !bystander.pid().has_ended());
    drop(bystander);
    sh(format!(
        "umount {kept}; ! mountpoint -q {held} || umount {held}"
    ));
}

/// Makes a directory of the export, and returns where a pod has it mounted as a volume.
fn mount_directory(server: &NfsServer, export: &Scratch, name: &str) -> String {
    let path = Pod::called(name).path(&format!("csi/pvc-{name}/mount"));
    sh(format!(
        "mkdir {export}/{name}; mount -t nfs -o vers=3,nolock,noac {server}/{name} {path}"
    ));
    path
}

#[test]
fn a_storm_is_exported_on_any_filesystem() {
    let (agent, path) = (Agent::start(), Scratch::new());
    sh(format!(
        "mount -t tmpfs storm {path}; for _ in $(seq 10); do mount --bind {path} {path}; done"
    ));

    agent.metrics_with(FAULT, &[("fault", "mount_storm"), ("fstype", "tmpfs")]);
    let [report] = &check(&["--all"])[..] else {
        panic!("expected one report")
    };
    assert_eq!(report.json["faults"][0]["path"], path.path());
    report.follow();
    wait_until_clear(&agent);
}

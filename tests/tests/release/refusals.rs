//! Each reason to refuse. A copy that could go stands by, to show that nothing at all is done.

use scenarios::{
    Cleanup, Container, Namespace, Process, Propagation, Scratch, Volume, pause_udev, resume_udev,
    settle_udev, sh, why,
};

use crate::{all_mounts, each, json, release};

/// Asserts that `--apply` refuses for this reason, changes no mount, and is not advised.
#[track_caller]
fn expect_refusal(volume: &Volume, reason: &str) {
    let before = all_mounts();
    let refused = json(&release(volume, &["--apply"]).expect_code(1).stdout);
    assert_eq!(
        (&refused["outcome"], each(&refused, "refusals", "reason")),
        (&"refused".into(), vec![reason])
    );
    assert_eq!(each(&refused, "refusals", "instead").len(), 1);
    assert_eq!(all_mounts(), before);
    let refused_command = format!("busymount release {volume}");
    assert!(!why(volume).advice().contains(&refused_command));
}

#[test]
fn the_node_has_it_mounted_or_its_storage_does_not_answer() {
    let volume = Volume::staged();
    let _copy = Namespace::copy(Propagation::Private);
    expect_refusal(&volume, "node_mounted");
    volume.unmount();

    pause_udev();
    volume.lose_path();
    expect_refusal(&volume, "no_paths");
    sh(format!(
        "dmsetup message {volume} 0 reinstate_path {}; dmsetup suspend --nolockfs --noudevsync {volume}",
        volume.disk()
    ));
    expect_refusal(&volume, "suspended");
    sh(format!("dmsetup resume --noudevsync {volume}"));
    resume_udev();
    settle_udev();
}

#[test]
fn one_copy_is_not_safe_to_unmount() {
    let volume = Volume::mounted();
    let (directory, elsewhere) = (volume.mount_point(), Scratch::new());
    let _innocent = Namespace::copy(Propagation::Private);
    sh(format!(
        "mkdir {directory}/old; cp /bin/busybox {directory}/sleep"
    ));

    for (reason, setup) in [
        ("busy", format!("cd {directory}")),
        ("busy", format!("exec 3<{directory}/sleep")),
        (
            "locked",
            "exec unshare --map-root-user --mount sleep inf".to_owned(),
        ),
        ("covered", format!("mount -t tmpfs none {directory}")),
        ("covered", "mount -t tmpfs none /mnt".to_owned()),
        (
            "mounts_below",
            format!("mount -t tmpfs none {directory}/old"),
        ),
        (
            "namespace_root",
            format!("cd {directory}; pivot_root . old; exec /sleep inf"),
        ),
        (
            "unreachable",
            format!("cd {directory}; umount --lazy {directory}"),
        ),
        (
            "overlay_layer",
            format!("mount -t overlay -o lowerdir={directory}:/opt none {elsewhere}"),
        ),
    ] {
        let _holder = Namespace::copy_and(Propagation::Private, setup);
        volume.unmount();
        expect_refusal(&volume, reason);
        volume.mount();
    }
}

#[test]
fn it_is_a_workloads_own_volume() {
    let volume = Volume::staged();
    let _innocent = Namespace::copy(Propagation::Private);
    let pod = Container::spec()
        .bind(volume.mount_point(), "/data", Propagation::Private)
        .start();
    volume.unmount();

    expect_refusal(&volume, "own_volume");
    // No runtime is known, and a container's first process ignores SIGTERM.
    let kill = format!("kill -KILL {}", pod.pid());
    assert!(why(&volume).commands().contains(&kill.as_str()));
}

#[test]
fn it_is_nested_in_another_of_a_pods_volumes_or_bound_into_a_sandbox() {
    let volume = Volume::mounted();
    let (directory, scratch) = (volume.mount_point(), Scratch::new());

    let pod = Container::spec()
        .bind(scratch.path(), "/app", Propagation::Private)
        .bind(directory, "/app/data", Propagation::Private)
        .start();
    volume.unmount();
    expect_refusal(&volume, "own_volume");

    drop(pod);

    volume.mount();
    let _unit = Namespace::copy_and(
        Propagation::Slave,
        format!("mount --bind {directory} {scratch}"),
    );
    volume.unmount();
    expect_refusal(&volume, "own_volume");
}

#[test]
fn the_unmount_would_reach_a_mount_outside_the_plan() {
    let volume = Volume::mounted();
    let directory = volume.mount_point();
    let master = Namespace::copy_and(Propagation::Private, "mount --make-rshared /");
    let _slave = Process::spawn(format!(
        "exec nsenter --mount --target {} unshare --mount --propagation slave \
         sh -ec 'umount {directory}; mount -t tmpfs precious {directory}; exec sleep inf'",
        master.pid()
    ))
    .once_named("sleep");
    volume.unmount();

    expect_refusal(&volume, "propagates");
}

#[test]
fn its_namespace_cannot_be_entered() {
    let volume = Volume::staged();
    let copy = volume.leak();
    let _reader = Process::holding(format!("exec 3</proc/{}/mountinfo", copy.pid()));
    drop(copy);

    expect_refusal(&volume, "unreachable");
}

#[test]
fn the_filesystem_is_frozen() {
    let volume = Volume::staged();
    let copy = volume.leak();
    copy.sh(format!("fsfreeze --freeze {}", volume.mount_point()));
    let _thaw = Cleanup::new(format!(
        "nsenter --mount --target {} fsfreeze --unfreeze {}",
        copy.pid(),
        volume.mount_point()
    ));

    expect_refusal(&volume, "frozen");
}

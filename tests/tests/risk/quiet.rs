//! Ordinary nodes that look much like stuck ones. None of this may raise anything.

use scenarios::{
    Agent, Cleanup, Container, Namespace, Process, Propagation, Scratch, State, Volume, busymount,
    check, settle_udev, sh, try_sh,
};

/// Asserts silence from the agent that watched, and from a command that has no history.
#[track_caller]
fn expect_quiet(agent: &Agent) {
    agent.expect_quiet();
    assert!(check(&["--at-risk"]).is_empty());
    assert!(check(&["--at-risk", "--socket", "/none"]).is_empty());
}

#[test]
fn system_directories_on_lvm_with_containers_and_lvms_own_commands() {
    let disk = Volume::blank();
    sh(format!(
        "vgcreate system {}; lvcreate --zero n --size 8M --name boot system
         mkfs.ext4 -q -O ^has_journal /dev/system/boot; mount /dev/system/boot /boot",
        disk.path()
    ));
    let _group = Cleanup::new("umount /boot; dmsetup remove --retry system-boot");
    settle_udev();
    let agent = Agent::start_with(Agent::NO_GRACE);
    let _ordinary = Container::spec().start();
    let _host_path = Container::with_host_root(Propagation::Private);
    let _sandboxed = Namespace::copy_and(
        Propagation::Slave,
        "mount -t tmpfs none /tmp; mount -o remount,bind,ro /boot",
    );

    try_sh("vgchange -an system").expect_failure();
    try_sh("lvchange -an --test system/boot");

    expect_quiet(&agent);
    assert_eq!(agent.why("vda").state, State::InUse);
}

#[test]
fn an_old_snap_in_a_pinned_namespace() {
    let agent = Agent::start_with(Agent::NO_GRACE);
    let (files, snap) = (Scratch::new(), Scratch::new());
    sh(format!(
        "modprobe loop; mksquashfs {snap} {files}/image -quiet -no-progress; mount -o loop,ro {files}/image {snap}
         mount -t tmpfs --make-private none {files}; touch {files}/pin; unshare --mount={files}/pin true
         umount {snap}"
    ));
    let _pin = Cleanup::new(format!("umount --recursive {files}"));

    expect_quiet(&agent);
}

#[test]
fn copies_that_the_nodes_unmount_does_reach() {
    let agent = Agent::start_with(&["--leak.grace", "1s"]);
    let early = Container::with_host_root(Propagation::Private);
    let volume = Volume::staged();
    let mount_point = volume.mount_point();
    let _private_under_a_slave = Namespace::copy_and(
        Propagation::Slave,
        format!("mount --make-private {mount_point}"),
    );
    let _covered = Namespace::copy_and(
        Propagation::Slave,
        format!("mount -t tmpfs none {mount_point}"),
    );
    // A runtime's namespace starts as a copy of everything, and sheds it a moment later.
    sh("for _ in 1 2 3 4 5; do unshare --mount true; done");

    expect_quiet(&agent);
    volume.unmount();
    volume.flush().expect_success();
    agent.expect_quiet();
    drop(early);
}

#[test]
fn a_pods_own_volumes() {
    let agent = Agent::start_with(&["--leak.grace", "1s"]);
    let (staged, raw, unused) = (Volume::staged(), Volume::unmounted(), Volume::unmounted());
    let published = "/var/lib/kubelet/pods/6f1c2a9e-3b7d-4e55-9a10-c0ffee000001/volumes/kubernetes.io~csi/pvc-1/mount";
    let node = Scratch::new().write("device", "");
    sh(format!(
        "mkdir -p {published}; mount --bind {} {published}; mount --bind {} {node}",
        staged.mount_point(),
        unused.path()
    ));
    let _binds = Cleanup::new(format!("umount {published} {node}"));
    let pod = Container::spec()
        .bind(published, "/data", Propagation::Private)
        .bind(&raw.path(), "/dev/block", Propagation::Private);
    let pod = pod.privileged().start();
    pod.try_sh("mkdir /raw; mount -t ext4 /dev/block /raw")
        .expect_success();

    expect_quiet(&agent);
    assert_eq!(
        [&staged, &raw, &unused].map(|volume| agent.why(volume).state),
        [State::InUse, State::InUse, State::Free]
    );
}

#[test]
fn kubelet_in_a_namespace_of_its_own_also_while_it_is_stopped() {
    let volume = Volume::staged();
    volume.unmount();
    let program = format!("{}/kubelet", Scratch::new());
    sh(format!("cp /bin/sleep {program}"));
    let runtime = Namespace::copy_and(Propagation::Slave, "mount --make-rshared /");
    let kubelet = Process::spawn(format!(
        "exec nsenter --mount --target {} {program} inf",
        runtime.pid()
    ))
    .once_named("kubelet");
    let agent = Agent::start_with(Agent::NO_GRACE);
    runtime.sh(format!("mount {} {}", volume.path(), volume.mount_point()));
    expect_quiet(&agent);

    drop(kubelet);
    agent.expect_quiet();
    assert_eq!(agent.why(&volume).state, State::InUse);
    busymount(&["doctor"]).expect_text(&format!("{} (kubelet)", runtime.inode()));
}

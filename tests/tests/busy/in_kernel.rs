//! Holders inside the kernel, each with the command that frees it.

use scenarios::{
    Agent, Cause, Kind, LoopDisk, MOUNT_CONFIGFS, NfsServer, Process, Report, Scratch, State,
    Volume, eventually, expect_same_from_snapshot, settle_udev, sh, try_sh, why,
};

use crate::{blocked_by, expect_unmountable, follow};

#[track_caller]
fn expect_named(report: &Report, subsystem: &str, name: &str) {
    let kernel = report.only(Kind::Kernel);
    assert_eq!(
        (kernel.field("subsystem"), kernel.field("name")),
        (&subsystem.into(), &name.into())
    );
    assert!(
        !report.causes().contains(&Cause::Unexplained) && report.pids().is_empty(),
        "{report}"
    );
}

/// They are more than are kept one by one, and all of one file.
#[track_caller]
fn expect_named_beside_many_descriptors(path: &str, subsystem: &str) {
    let _user = Process::holding_by("descriptors", &format!("{path} 100"));
    assert_eq!(why(path).only(Kind::Kernel).field("subsystem"), subsystem);
}

/// Asserts that this holder keeps the map from being flushed, and that the advice frees it.
#[track_caller]
fn expect_claim(volume: &Volume, subsystem: &str, name: &str) {
    settle_udev();
    volume.flush().expect_busy();
    let report = why(volume);
    expect_named(&report, subsystem, name);
    expect_same_from_snapshot(volume, &report);
    report.follow();
    eventually("it to let go", || volume.open_count() == 0);
}

#[test]
fn an_nfs_export_outlasts_its_client() {
    let (agent, volume, client) = (Agent::start(), Volume::mounted(), Scratch::new());
    let path = volume.mount_point();
    sh(format!("mkdir {path}/share"));
    let server = NfsServer::exporting(&format!("{path}/share"));
    assert_eq!(
        why(path).state,
        State::Free,
        "an export that nobody has used holds nothing"
    );
    sh(format!(
        "{}; ls {client}; umount {client}",
        server.mount_command(4, &client)
    ));

    let report = blocked_by(path, &[]);
    expect_named(&report, "nfsd", &server.to_string());
    expect_named(&why(&volume), "nfsd", &server.to_string());
    assert_eq!(
        agent.event("unmount_failed")["holders"][0]["subsystem"],
        "nfsd"
    );
    assert_eq!(report.commands()[0], format!("exportfs -u {server}"));
    follow(&report, path);

    volume.mount();
    let server = NfsServer::exporting(path);
    sh(format!(
        "{}; umount {client}; umount --lazy {path}",
        server.mount_command(3, &client)
    ));
    expect_claim(&volume, "nfsd", "127.0.0.1:/");
}

#[test]
fn a_backstore_is_deleted_with_its_luns() {
    let volume = Volume::unmounted();
    let lun = "loopback/naa.5001405000000001/tpgt_1/lun/lun_0";
    sh(format!(
        "modprobe --all target_core_iblock target_core_file tcm_loop; {MOUNT_CONFIGFS}; cd /sys/kernel/config/target
         mkdir -p core/iblock_0/disk1 {lun}; cd core/iblock_0/disk1
         echo udev_path={} >control; echo 1 >enable; ln -s $PWD ../../../{lun}/link",
        volume.path()
    ));
    expect_named_beside_many_descriptors(&volume.path(), "lio");
    expect_claim(&volume, "lio", "iblock_0/disk1");

    volume.mount();
    let path = volume.mount_point();
    sh(format!(
        "truncate -s 1M {path}/image; cd /sys/kernel/config/target/core; mkdir -p fileio_0/file1; cd fileio_0/file1
         echo fd_dev_name={path}/image,fd_dev_size=1048576 >control; echo 1 >enable"
    ));
    expect_named_beside_many_descriptors(path, "lio");
    let report = blocked_by(path, &[]);
    expect_named(&report, "lio", "fileio_0/file1");
    expect_named(&why(format!("{path}/image")), "lio", "fileio_0/file1");
    follow(&report, path);
}

#[test]
fn an_nvme_target_has_its_namespace_disabled() {
    let volume = Volume::unmounted();
    sh(format!(
        "modprobe nvmet; {MOUNT_CONFIGFS}; cd /sys/kernel/config/nvmet/subsystems; mkdir -p served/namespaces/1
         cd served/namespaces/1; printf {} >device_path; echo 1 >enable",
        volume.path()
    ));
    expect_claim(&volume, "nvmet", "served/1");
}

#[test]
fn a_cache_disk_is_unregistered_and_its_device_goes_on() {
    let (cache, backing) = (Volume::blank(), LoopDisk::blank(16));
    let (disk, backing) = (cache.path(), backing.path());
    let set = sh(format!(
        "modprobe bcache; make-bcache --bucket 64k -C {disk} -B {backing} >/dev/null; udevadm settle
         echo {backing} >/sys/fs/bcache/register; echo {disk} >/sys/fs/bcache/register
         bcache-super-show {disk} | awk '/cset.uuid/ {{print $2}}'"
    ));
    expect_claim(&cache, "bcache", &set);

    let report = why(backing);
    assert_eq!(report.causes(), [Cause::StackedDevice]);
    report.follow();
    eventually("the backing disk to be free", || {
        why(backing).state == State::Free
    });
}

#[test]
fn an_interpreter_keeps_its_mount() {
    let volume = Volume::mounted();
    let path = volume.mount_point();
    sh(format!(
        "cp /bin/busybox {path}/qemu; modprobe binfmt_misc; mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
         echo ':plain:E::aaa::{path}/qemu:' >/proc/sys/fs/binfmt_misc/register
         echo ':qemu-x:E::bbb::{path}/qemu:F' >/proc/sys/fs/binfmt_misc/register"
    ));

    expect_named(&blocked_by(path, &[]), "binfmt_misc", "qemu-x");
    expect_named(&why(format!("{path}/qemu")), "binfmt_misc", "qemu-x");
    sh(format!("umount --lazy {path}"));
    expect_claim(&volume, "binfmt_misc", "qemu-x");
}

#[test]
fn accounting_and_quotas_hold_their_files_and_stop_no_unmount() {
    let volume = Volume::unmounted();
    let path = volume.mount_point();
    let turn_on = format!("accton {path}/pacct; quotaon {path}");
    sh(format!(
        "modprobe quota_v2; mount -o usrquota {} {path}; touch {path}/pacct; quotacheck -cum {path}; {turn_on}",
        volume.path()
    ));
    try_sh(format!("rm {path}/aquota.user")).expect_failure();

    expect_named(&why(&volume), "acct", "/pacct");
    for (file, subsystem) in [("pacct", "acct"), ("aquota.user", "quota")] {
        let report = why(format!("{path}/{file}"));
        assert_eq!(report.only(Kind::Kernel).field("subsystem"), subsystem);
        report.follow();
        assert_eq!(why(format!("{path}/{file}")).state, State::Free);
    }
    sh(turn_on);
    expect_unmountable(path);
    assert_eq!(volume.open_count(), 0);
}

#[test]
fn a_logical_volume_is_removed_where_its_metadata_is_gone() {
    let volume = Volume::blank();
    let disk = volume.path();
    sh(format!(
        "vgcreate -q wiped {disk}; lvcreate -q -n data -L 8M wiped; udevadm settle
         dd if=/dev/zero of={disk} bs=1M count=1 oflag=direct; udevadm settle"
    ));
    try_sh(format!("pvcreate {disk}")).expect_failure();

    let report = why(&volume);
    assert!(report.advice().contains("dmsetup remove"), "{report}");
    report.follow();
    sh(format!("pvcreate {disk}; udevadm settle"));
}

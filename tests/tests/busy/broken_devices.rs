//! The faults of devices and of the filesystems on them, and storms of mounts.

use std::{fs, path::Path};

use scenarios::release::{each, json, release};
use scenarios::{
    Cause, Filesystem, LoopDisk, MOUNT_CONFIGFS, Namespace, Process, Propagation, Scratch,
    ScsiDisk, State, Volume, busymount, eventually, expect_same_from_snapshot, modules_have_types,
    settle_udev, sh, try_sh, why,
};

use crate::{follow, is_mounted};

#[test]
fn a_map_without_paths_is_not_just_free() {
    for features in ["fail_if_no_path", "queue_if_no_path"] {
        let volume = Volume::unmounted();
        sh(format!(
            "dmsetup message {volume} 0 {features}; dmsetup message {volume} 0 fail_path {}; udevadm settle",
            volume.disk()
        ));

        let report = why(&volume);
        assert_eq!(
            (report.state, report.faults()),
            (State::Free, vec!["no_paths"])
        );
        expect_same_from_snapshot(&volume, &report);
        assert!(
            !busymount(&["why", volume.name()])
                .stdout
                .contains("is free")
        );
        report.follow();
        assert!(!volume.exists());
    }
}

#[test]
fn a_stale_maps_disks_are_deleted_and_one_lost_path_is_no_fault() {
    let volume = Volume::spec().two_paths().unmounted();
    let [first, second] = ScsiDisk::PATHS;
    sh(format!(
        "dmsetup message {volume} 0 fail_path {first}; udevadm settle"
    ));
    assert!(why(&volume).faults().is_empty());
    sh(format!(
        "dmsetup message {volume} 0 fail_path {second}; udevadm settle"
    ));

    why(&volume).follow();
    assert!(!volume.exists() && !Path::new(first).exists() && !Path::new(second).exists());
}

#[test]
fn a_suspended_map_is_resumed_unless_it_is_only_being_reloaded() {
    let volume = Volume::unmounted();
    sh(format!("dmsetup suspend {volume}"));

    let report = why(&volume);
    assert_eq!(
        (report.state, report.faults()),
        (State::Free, vec!["suspended"])
    );
    report.follow();
    let _reloads = Process::spawn(format!(
        "while :; do dmsetup suspend {volume}; sleep 0.2; dmsetup resume --noudevsync --noudevrules {volume}; sleep 0.05; done"
    ));
    for _ in 0..5 {
        assert!(why(&volume).faults().is_empty());
    }
}

/// Mounts XFS without `nouuid`.
fn mount_xfs(device: &str, at: impl std::fmt::Display) -> String {
    format!("mount -t xfs {device} {at}")
}

#[test]
fn a_clone_names_the_filesystem_that_has_its_uuid() {
    let [source, clone] = [(); 2].map(|()| Volume::spec().filesystem(Filesystem::Xfs).unmounted());
    source.mount();
    assert!(
        why(&clone).faults().is_empty(),
        "it was mounted with nouuid"
    );
    source.unmount();
    sh(mount_xfs(&source.path(), source.mount_point()));
    try_sh(mount_xfs(&clone.path(), clone.mount_point())).expect_failure();
    settle_udev();

    let report = why(&clone);
    assert_eq!(
        (report.state, report.faults()),
        (State::Free, vec!["duplicate_uuid"])
    );
    assert_eq!(report.json["faults"][0]["device"], source.name());
    assert_eq!(report.json["faults"][0]["path"], source.mount_point());
    assert!(report.advice().contains("nouuid") && why(&source).faults().is_empty());
    expect_same_from_snapshot(&clone, &report);
    clone.mount();
}

#[test]
fn a_volume_that_is_back_under_a_new_name_needs_no_path_for_its_old() {
    let old = Volume::spec().filesystem(Filesystem::Xfs).unmounted();
    let path = Scratch::new();
    let staging = format!("{path}/plugins/kubernetes.io/csi/pv/pvc-back/globalmount");
    sh(format!(
        "mkdir -p {staging}; {}; echo kept >{staging}/file; sync",
        mount_xfs(&old.path(), &staging)
    ));
    let _holder = Namespace::copy(Propagation::Private);
    sh(format!("umount {staging}"));
    old.lose_path();
    let new = LoopDisk::copy_of(&sh(format!("losetup -nO BACK-FILE {}", old.disk())));
    settle_udev();
    try_sh(mount_xfs(new.path(), &staging)).expect_failure();
    settle_udev();

    let refused = json(&release(&old, &[]).expect_code(1).stdout);
    assert!(
        !each(&refused, "refusals", "instead")
            .concat()
            .contains("restore"),
        "{refused}"
    );
    let report = why(&old);
    assert!(!report.advice().contains("restore"), "{report}");
    report.follow();
    let report = why(new.path());
    assert_eq!(report.faults(), ["duplicate_uuid"]);
    report.follow();
    let read = format!(
        "{}; cat {staging}/file; umount {staging}",
        mount_xfs(new.path(), &staging)
    );
    assert_eq!(sh(read), "kept");
}

#[test]
fn a_disk_that_has_gone_from_under_its_mount_is_detached() {
    let (disk, path) = (LoopDisk::copy_of("/var/lib/blank/ext4"), Scratch::new());
    sh(format!(
        "modprobe --all nvmet-tcp nvme-tcp; {MOUNT_CONFIGFS}
         cd /sys/kernel/config/nvmet; mkdir -p subsystems/gone/namespaces/1 ports/1; cd subsystems/gone
         echo 1 >attr_allow_any_host; printf {} >namespaces/1/device_path; echo 1 >namespaces/1/enable; cd ../../ports/1
         echo tcp >addr_trtype; echo ipv4 >addr_adrfam; echo 127.0.0.1 >addr_traddr; echo 4420 >addr_trsvcid
         ln -s ../../subsystems/gone subsystems/gone
         echo transport=tcp,traddr=127.0.0.1,trsvcid=4420,nqn=gone >/dev/nvme-fabrics",
        disk.path()
    ));
    eventually("the disk", || Path::new("/dev/nvme0n1").exists());
    sh(format!("udevadm settle; mount /dev/nvme0n1 {path}"));
    let user = Process::holding(format!("cd {path}"));
    let _holder = Namespace::copy(Propagation::Private);
    sh("echo 1 >/sys/class/nvme/nvme0/delete_controller; udevadm settle");

    let report = why(&path);
    assert!(
        report.faults().contains(&"detached") && report.pids() == [user.pid()],
        "{report}"
    );
    assert!(!report.advice().contains("restore"), "{report}");
    follow(&report, &path);
    let report = why(&path);
    assert_eq!(
        (report.state, report.causes()),
        (State::Leaked, vec![Cause::PrivateCopy])
    );
    report.follow();
    assert_eq!(why(&path).state, State::Free);
    sh("echo 0 >/sys/kernel/config/nvmet/subsystems/gone/namespaces/1/enable");
}

#[test]
fn a_filesystem_that_has_shut_down_is_unmounted() {
    for filesystem in [Filesystem::Ext4, Filesystem::Xfs] {
        let volume = Volume::spec().filesystem(filesystem).mounted();
        let path = volume.mount_point();
        assert!(why(path).faults().is_empty());
        sh(format!("xfs_io -x -c shutdown {path}"));

        let report = why(path);
        if modules_have_types() {
            assert_eq!(
                (report.faults(), why(&volume).faults()),
                (vec!["shut_down"], vec!["shut_down"])
            );
            follow(&report, path);
        } else {
            assert_eq!(report.state, State::Free);
            sh(format!("umount --no-canonicalize {path}"));
        }
    }
}

#[test]
fn a_storm_is_cured_at_its_own_path() {
    let (volume, on_root, neighbour) = (Volume::mounted(), Scratch::new(), Scratch::new());
    sh(format!("mount --bind {neighbour} {neighbour}"));
    let count = || {
        fs::read_to_string("/proc/self/mounts")
            .unwrap()
            .lines()
            .count()
    };
    let before = count();
    for (path, device) in [
        (on_root.path(), "/dev/vda"),
        (volume.mount_point(), volume.name()),
    ] {
        sh(format!(
            "for _ in $(seq 9); do mount --bind {path} {path}; done"
        ));
        assert!(why(path).faults().is_empty());
        sh(format!(
            "for _ in 10 11; do mount --bind {path} {path}; done"
        ));

        let reports = [path, device, &format!("{path}/..")].map(why);
        for report in &reports {
            assert_eq!(report.faults(), ["mount_storm"]);
            assert_eq!(report.json["faults"][0]["path"], path);
            assert_eq!(report.commands(), reports[0].commands());
        }
        sh(format!(
            "mount --make-private {path}; mount -t tmpfs precious {path}"
        ));
        assert!(why(path).commands().is_empty());
        sh(format!("umount {path}"));
        let _user = Process::holding(format!("cd {path}"));
        why(path).follow();
        assert!(why(path).faults().is_empty() && count() <= before + 1);
        assert!(is_mounted(&neighbour) && is_mounted(volume.mount_point()));
    }
    sh(format!("umount {neighbour}"));
}

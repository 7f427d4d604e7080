//! Disks that cannot be checked, and reads that do not come back.

use std::time::{Duration, Instant};

use scenarios::{
    Cleanup, Filesystem, LoopDisk, Volume, busymount, eventually,
    release::{at_a_terminal, each, json, release},
    settle_udev, sh, try_sh,
};

use crate::disk_result;

#[test]
fn the_plan_says_that_it_cannot_tell_and_a_terminal_is_asked() {
    let volume = Volume::spec().filesystem(Filesystem::Vfat).staged();
    let _holder = volume.leak();
    busymount(&["release", volume.name()]).expect_text("cannot tell");

    let apply = format!("release {volume} --apply");
    at_a_terminal(&apply, "")
        .expect_code(1)
        .expect_text("[y/N]");
    assert_eq!(volume.open_count(), 1);
    at_a_terminal(&apply, "y").expect_success();
}

#[test]
fn only_apply_opens_the_device_and_a_disk_that_is_unchanged_needs_no_answer() {
    let volume = Volume::staged();
    let _holder = volume.leak();
    let opens = |command: &str| {
        let traced = try_sh(format!(
            "strace -f -qq -y -e trace=open,openat busymount {command}"
        ));
        let device = format!("</dev/{}>", volume.sysfs_name());
        let lines = traced.stderr.lines();
        lines.filter(|line| line.ends_with(&device)).count()
    };
    assert_eq!(opens(&format!("release {volume}")), 0);
    assert_ne!(opens(&format!("check-disk {volume}")), 0);

    let done = at_a_terminal(&format!("release {volume} --apply"), "").expect_success();
    assert!(!done.stdout.contains("[y/N]"), "{done}");
}

#[test]
fn an_external_log_cannot_be_checked() {
    let (volume, log) = (Volume::blank(), LoopDisk::blank(8));
    let (device, log) = (volume.path(), log.path());
    sh(format!(
        "TEST_DIR=1 TEST_DEV=1 QA_CHECK_FS=1 mkfs.xfs -q -l logdev={log} {device} 2>&1; udevadm settle
         mount -o logdev={log} {device} {}",
        volume.mount_point()
    ));
    let _holder = volume.leak();

    assert_eq!(disk_result(volume.name()), "unknown");
}

/// The path looks well, and the file behind it does not answer.
#[test]
fn a_read_that_hangs_is_given_up_and_refuses_the_release() {
    let below = Volume::mounted();
    let volume = Volume::blank();
    let (directory, device) = (below.mount_point(), volume.path());
    sh(format!("mkfs.ext4 -q {directory}/disk 16M >/dev/null"));
    let path = sh(format!(
        "losetup --find --show --direct-io=on {directory}/disk"
    ));
    let _detach = Cleanup::new(format!(
        "dmsetup remove --retry {volume}; losetup --detach {path}"
    ));
    sh(format!(
        "dmsetup reload {volume} --table '0 32768 multipath 2 queue_mode bio 0 1 1 round-robin 0 1 1 {path} 1'
         dmsetup resume {volume}; udevadm settle; mount {device} {}",
        volume.mount_point()
    ));
    let _holder = volume.leak();
    sh(format!("dmsetup suspend --nolockfs --noudevsync {below}"));

    let started = Instant::now();
    let refused = release(&volume, &["--apply", "--timeout", "2s"]);
    let took = started.elapsed();
    sh(format!("dmsetup resume --noudevsync {below}"));
    settle_udev();

    let refused = json(&refused.expect_code(1).stdout);
    assert_eq!(each(&refused, "refusals", "reason"), ["disk_timed_out"]);
    assert!(took < Duration::from_secs(30), "{took:?}");
    eventually("the reader to let go", || volume.open_count() == 1);
}

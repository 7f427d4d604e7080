//! The other node has mounted it, and nothing that busymount does or advises may cost it a byte.

use scenarios::{
    Filesystem, LoopDisk, Namespace, Propagation, Scratch, Volume,
    release::{each, json, release},
    settle_udev, sh, try_sh, why,
};
use serde_json::Value;

use crate::{disk_result, other_node::OtherNode, small_xfs};

fn write_and_leak(volume: &Volume) -> Namespace {
    let directory = volume.mount_point();
    sh(format!("echo ours >{directory}/ours; sync -f {directory}"));
    volume.leak()
}

/// Returns the commands that it offers.
#[track_caller]
fn expect_refusal(volume: &Volume, flags: &[&str]) -> Vec<String> {
    let refused = json(&release(volume, flags).expect_code(1).stdout);
    assert_eq!(each(&refused, "refusals", "reason")[0], "written_elsewhere");
    assert_eq!(volume.open_count(), 1);
    let commands = refused["refusals"][0]["commands"]
        .as_array()
        .unwrap()
        .iter();
    commands.filter_map(Value::as_str).map(Into::into).collect()
}

#[test]
fn ext4_is_refused_and_the_way_out_writes_nothing() {
    let volume = Volume::staged();
    let holder = write_and_leak(&volume);
    let other = OtherNode::sharing(volume.disk(), "ext4");
    assert_eq!(disk_result(volume.name()), "unchanged");

    let mounted = other.mount();
    assert_eq!(disk_result(volume.name()), "written_elsewhere");
    other.write_files();
    drop(mounted);

    other.expect_no_write(|| {
        // ext4 writes even after a shutdown, so that flag lifts nothing.
        let commands = expect_refusal(&volume, &["--apply", "--yes", "--shutdown"]);
        sh(&commands[0]);
        drop(holder);
        settle_udev();
        assert_eq!(volume.open_count(), 0);
    });
    other.expect_all_files();
}

#[test]
fn xfs_is_refused_and_a_shutdown_releases_it_without_a_write() {
    let volume = small_xfs("-l size=8m");
    let holder = write_and_leak(&volume);
    let other = OtherNode::sharing(volume.disk(), "xfs");
    assert_eq!(disk_result(volume.name()), "unchanged");

    let mounted = other.mount();
    assert_eq!(disk_result(volume.name()), "written_elsewhere");
    other.write_files();
    drop(mounted);

    other.expect_no_write(|| {
        let commands = expect_refusal(&volume, &["--apply"]);
        holder.sh(format!("echo unwritten >{}/late", volume.mount_point()));
        try_sh(&commands[0])
            .expect_success()
            .expect_text("shut down the XFS filesystem")
            .expect_text("is free");
        volume.flush().expect_success();
    });
    other.expect_all_files();
}

#[test]
fn a_read_only_xfs_writes_as_it_ends_and_so_is_refused_too() {
    let volume = small_xfs("-l size=8m");
    volume.unmount();
    sh(format!(
        "mount -o ro {} {}",
        volume.path(),
        volume.mount_point()
    ));
    let _holder = volume.leak();
    let other = OtherNode::sharing(volume.disk(), "xfs");
    assert_eq!(disk_result(volume.name()), "unchanged");

    let mounted = other.mount();
    other.write_files();
    drop(mounted);

    other.expect_no_write(|| drop(sh(&expect_refusal(&volume, &["--apply"])[0])));
}

/// One kernel cannot mount a btrfs twice, so the other node's work is done first, on a copy.
#[test]
fn btrfs_is_refused() {
    let volume = Volume::spec().filesystem(Filesystem::Btrfs).unmounted();
    let (other, files) = (OtherNode::sharing(volume.disk(), "btrfs"), Scratch::new());
    let (disk, directory) = (&other.disk, volume.mount_point());
    sh(format!("cp {disk} {files}/before"));
    volume.mount();
    sh(format!(
        "for n in 1 2 3 4 5; do touch {directory}/$n; sync -f {directory}; done"
    ));
    volume.unmount();
    sh(format!(
        "cp {disk} {files}/after; dd if={files}/before of={} bs=64k conv=sparse,fsync",
        volume.path()
    ));
    volume.mount();
    let holder = write_and_leak(&volume);
    holder.sh(format!(
        "echo logged >{directory}/log; sync {directory}/log; touch {directory}/pending"
    ));
    assert_eq!(disk_result(volume.name()), "unchanged");

    sh(format!(
        "dd if={files}/after of={disk} bs=64k conv=sparse,notrunc; rm {files}/*"
    ));

    sh(&expect_refusal(&volume, &["--apply"])[0]);
}

#[test]
fn a_volume_that_was_formatted_again_is_refused() {
    for (volume, mkfs) in [
        (Volume::mounted(), "mkfs.ext4 -qF"),
        (small_xfs("-l size=8m"), "mkswap"),
    ] {
        let _holder = write_and_leak(&volume);
        sh(format!(
            "{mkfs} {} 2>&1",
            OtherNode::sharing(volume.disk(), "").disk
        ));

        sh(expect_refusal(&volume, &["--apply"]).last().unwrap());
    }
}

#[test]
fn whoever_is_told_to_end_a_holder_is_offered_the_check_first() {
    let volume = Volume::staged();
    sh(format!("sync -f {}", volume.mount_point()));
    let holder = Namespace::copy_and(Propagation::Private, format!("cd {}", volume.mount_point()));
    volume.unmount();
    let report = why(&volume);
    let [check, kill] = [report.checks(), report.commands()].concat()[..] else {
        panic!("{report}")
    };
    assert_eq!(kill, format!("kill {}", holder.pid()));
    sh(check);

    let other = OtherNode::sharing(volume.disk(), "ext4");
    drop(other.mount());

    try_sh(check).expect_code(1).expect_text("end no holder");
    // The copy is busy too, and that refusal alone would send the operator after the holder.
    sh(&expect_refusal(&volume, &["--apply"])[0]);
}

/// A direct read would put this node's superblock over the other's, and then find it unchanged.
#[test]
fn a_superblock_that_this_node_has_yet_to_write_is_not_written_by_the_check() {
    let (volume, plain) = (Volume::blank(), LoopDisk::blank(32));
    let elsewhere = Scratch::new();
    let _writeback = scenarios::Cleanup::new("sysctl vm.dirty_writeback_centisecs=500");
    sh("sysctl vm.dirty_writeback_centisecs=0");
    let cases = [
        (
            volume.path(),
            volume.disk(),
            volume.mount_point(),
            "written_elsewhere",
        ),
        (
            plain.path().to_owned(),
            plain.path(),
            elsewhere.path(),
            "unknown",
        ),
    ];
    for (device, path, directory, expected) in cases {
        // Without a journal, the first file that is opened makes the superblock dirty at once.
        sh(format!(
            "mkfs.ext4 -q -b 4096 -O ^has_journal {device}; udevadm settle; mount {device} {directory}; touch {directory}/ours"
        ));
        let _holder = Namespace::copy(Propagation::Private);
        sh(format!("umount {directory}"));
        let other = OtherNode::sharing(path, "ext4");
        drop(other.mount());

        other.expect_no_write(|| assert_eq!(disk_result(&device), expected));
    }
}

#[test]
fn a_mount_while_the_plan_is_on_the_screen_is_seen_too() {
    let (volume, unchecked) = (
        Volume::staged(),
        Volume::spec().filesystem(Filesystem::Vfat).staged(),
    );
    let _holder = write_and_leak(&volume);
    unchecked.unmount();
    let (other, files) = (OtherNode::sharing(volume.disk(), "ext4"), Scratch::new());
    let mut terminal = scenarios::Process::spawn(format!(
        "(until [ -e {files}/yes ]; do sleep 0.2; done; echo y) |
         script -qefc 'busymount release {volume} {unchecked} --apply' {files}/screen >/dev/null"
    ));
    let screen = || std::fs::read_to_string(format!("{files}/screen")).unwrap_or_default();
    scenarios::eventually("the question", || screen().contains("[y/N]"));
    assert!(screen().contains("shows no sign"), "{}", screen());

    drop(other.mount());
    files.write("yes", "");

    assert_eq!(terminal.wait().code(), Some(1), "{}", screen());
    assert!(screen().contains("another node has mounted the volume"));
    assert_eq!((volume.open_count(), unchecked.open_count()), (1, 0));
}

#[test]
fn an_xfs_that_has_shut_down_by_itself_can_be_released() {
    let volume = small_xfs("-l size=8m");
    let holder = write_and_leak(&volume);
    holder.sh(format!("xfs_io -x -c shutdown {}", volume.mount_point()));

    release(&volume, &["--apply"]).expect_success();

    volume.flush().expect_success();
}

/// From about 128 GiB, `mkfs` makes a journal of so many extents that their list has a block of its
/// own. A journal with small blocks gets there sooner.
#[test]
fn a_large_journal_shows_the_mount_after_this_node_has_rewritten_its_superblock() {
    let (disk, directory) = (LoopDisk::blank(512), Scratch::new());
    let device = disk.path();
    sh(format!(
        "mkfs.ext4 -q -b 1024 -J size=200 -N 64 -E lazy_journal_init=1,nodiscard {device}
         debugfs -R 'stat <8>' {device} | grep -q ETB0; udevadm settle
         mount -o noinit_itable {device} {directory}; touch {directory}/ours; sync -f {directory}"
    ));
    let _holder = Namespace::copy(Propagation::Private);
    sh(format!(
        "umount {directory}; dd if={device} of={directory}/ours bs=1k skip=1 count=1"
    ));
    let other = OtherNode::sharing(device, "ext4");
    assert_eq!(disk_result(device), "unchanged");

    let _mounted = other.mount();
    sh(format!(
        "dd if={directory}/ours of={} bs=1k seek=1 conv=notrunc",
        other.disk
    ));

    assert_eq!(disk_result(device), "written_elsewhere");
}

/// Newer kernels leave it marked read-write.
#[test]
fn an_ext4_that_an_error_has_made_read_only_is_refused_too() {
    let volume = Volume::staged();
    sh(format!(
        "mount -o remount,errors=remount-ro {}",
        volume.mount_point()
    ));
    let _holder = write_and_leak(&volume);
    sh(format!(
        "echo test >/sys/fs/ext4/{}/trigger_fs_error; sync",
        volume.sysfs_name()
    ));
    assert_eq!(why(&volume).checks().len(), 1);

    let other = OtherNode::sharing(volume.disk(), "ext4");
    drop(other.mount());

    sh(&expect_refusal(&volume, &["--apply"])[0]);
    // The disk is now on the node apart from its map, which therefore counts as cut off.
    let report = why(&volume);
    assert!(!report.advice().contains("restore a path"), "{report}");
    other.expect_no_write(|| report.follow());
    assert_eq!(volume.open_count(), 0);
}

#[test]
fn a_stale_filesystem_that_the_node_has_mounted_again_is_still_found_out() {
    let volume = Volume::staged();
    let _holder = write_and_leak(&volume);
    drop(OtherNode::sharing(volume.disk(), "ext4").mount());

    volume.mount();

    assert_eq!(disk_result(volume.name()), "written_elsewhere");
}

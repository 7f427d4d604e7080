//! This node's own writes, pending or in flight, never look foreign, and are never lost.

use scenarios::{
    Filesystem, Namespace, Process, Volume,
    release::{each, json, release},
    sh,
};

use crate::{disk_result, other_node::OtherNode, small_xfs};

/// Creates, syncs and removes files through the copy until it is dropped. An open file that is
/// removed changes ext4's superblock.
fn keep_writing(holder: &Namespace, volume: &Volume) -> Process {
    Process::spawn(format!(
        "exec nsenter --mount --target {} busybox sh -ec 'cd {}
         while :; do exec 3>open; rm open; echo x >>log; sync log; sync -f .; done'",
        holder.pid(),
        volume.mount_point()
    ))
}

#[test]
fn a_filesystem_that_is_written_through_its_copy_is_unchanged_and_loses_nothing() {
    let btrfs = || Volume::spec().filesystem(Filesystem::Btrfs).mounted();
    for make in [Volume::mounted, || small_xfs("-l size=8m"), btrfs] {
        let volume = make();
        let (holder, directory) = (volume.leak(), volume.mount_point());
        let writer = keep_writing(&holder, &volume);
        for _ in 0..3 {
            assert_eq!(disk_result(volume.name()), "unchanged");
        }
        drop(writer);
        holder.sh(format!("echo pending >{directory}/last"));

        // A shutdown would lose that file, so a disk that is unchanged gets none.
        let done = json(
            &release(&volume, &["--apply", "--shutdown"])
                .expect_success()
                .stdout,
        );

        assert_eq!(each(&done, "disk_checks", "result"), ["unchanged"]);
        volume.mount();
        assert_eq!(sh(format!("cat {directory}/last")), "pending");
    }
}

/// Each `fsync` takes a whole stripe unit of the log, of which it has 128.
#[test]
fn an_xfs_log_that_has_wrapped_is_judged_rightly_wherever_its_head_is() {
    let volume = small_xfs("-s size=4096 -l size=16m,su=128k");
    let (directory, name) = (volume.mount_point(), volume.sysfs_name());
    let head = || sh(format!("cat /sys/fs/xfs/{name}/log/log_head_lsn"));
    let advance = |holder: &Namespace, units: u32| {
        let file = format!("/proc/{}/root{directory}/log", holder.pid());
        let mut file = std::fs::File::options()
            .create(true)
            .append(true)
            .open(file)
            .unwrap();
        for _ in 0..units {
            std::io::Write::write_all(&mut file, b"x").unwrap();
            file.sync_all().unwrap();
        }
    };
    // Mounted so near the end that the sectors which a mount clears run on into the next cycle.
    let holder = volume.leak();
    advance(&holder, 116);
    drop(holder);
    volume.mount();
    let holder = volume.leak();
    let sector: u32 = head().strip_prefix("1:").unwrap().parse().unwrap();
    assert!(sector + 4096 > 32_768, "{sector}");
    for units in [0, 1, 12, 122] {
        advance(&holder, units);
        assert_eq!(disk_result(volume.name()), "unchanged", "at {}", head());
    }
    assert!(!head().starts_with("1:"));

    let other = OtherNode::sharing(volume.disk(), "xfs");
    let mounted = other.mount();
    assert_eq!(disk_result(volume.name()), "written_elsewhere");
    drop(mounted);
    assert_eq!(disk_result(volume.name()), "written_elsewhere");
}

#[test]
fn a_btrfs_and_its_clone_are_each_held_against_their_own_disk() {
    let btrfs = || Volume::spec().filesystem(Filesystem::Btrfs).unmounted();
    let (source, clone) = (btrfs(), btrfs());
    sh("modprobe btrfs");
    // Older kernels cannot mount a clone beside its source, and get two filesystems of their own.
    if std::path::Path::new("/sys/fs/btrfs/features/temp_fsid").exists() {
        sh(format!(
            "dd if={} of={} bs=1M conv=fsync; udevadm settle",
            source.path(),
            clone.path()
        ));
    }
    source.mount();
    clone.mount();
    sh(format!(
        "cd {}; for n in 1 2 3; do touch $n; sync -f .; done",
        source.mount_point()
    ));
    let _holder = source.leak();
    clone.unmount();

    assert_eq!(disk_result(clone.name()), "unchanged");
    let done = json(&release(&source, &["--apply"]).expect_success().stdout);

    assert_eq!(each(&done, "disk_checks", "result"), ["unchanged"]);
    assert_eq!((source.open_count(), clone.open_count()), (0, 1));
}

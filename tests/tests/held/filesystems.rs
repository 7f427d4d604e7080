//! Filesystems that hold a device with no mount of it in sight.

use scenarios::{
    Cause, Filesystem, Kind, Namespace, Propagation, Scratch, Volume, settle_udev, sh, why,
};

use crate::advice::{explained, follow};

#[test]
fn a_lower_layer_of_an_overlay_on_the_node() {
    let volume = Volume::mounted();
    let (other, merged) = (Scratch::new(), Scratch::new());
    sh(format!(
        "mount -t overlay -o lowerdir={other}:{} none {merged}",
        volume.mount_point()
    ));
    volume.unmount();

    let report = explained(&volume, &[Cause::NodeMount, Cause::OverlayLayer], &[]);
    assert_eq!(report.mount_paths(), [merged.path()]);
    follow(&report, &volume);
}

#[test]
fn the_upper_layer_of_an_overlay_in_another_namespace() {
    let volume = Volume::staged();
    let (layers, lower, merged) = (volume.mount_point(), Scratch::new(), Scratch::new());
    let holder = Namespace::copy_and(
        Propagation::Slave,
        format!(
            "mkdir {layers}/upper {layers}/work
             mount -t overlay -o lowerdir={lower},upperdir={layers}/upper,workdir={layers}/work none {merged}"
        ),
    );
    volume.unmount();

    let report = explained(
        &volume,
        &[Cause::PrivateCopy, Cause::OverlayLayer],
        &[holder.pid()],
    );
    assert_eq!(report.mount_paths(), [merged.path()]);
    follow(&report, &volume);
}

#[test]
fn the_second_device_of_a_btrfs() {
    let (first, second) = (Volume::blank(), Volume::blank());
    sh(format!(
        "modprobe btrfs; mkfs.btrfs --quiet --mixed {0} {1}; mount -o device={1} {0} {2}",
        first.path(),
        second.path(),
        first.mount_point()
    ));
    settle_udev();
    let holder = first.leak();

    let report = explained(&second, &[Cause::PrivateCopy], &[holder.pid()]);
    assert_eq!(report.only(Kind::Filesystem).field("fs_type"), "btrfs");
    assert_eq!(why(&first).pids(), [holder.pid()]);
    follow(&report, &second);
}

#[test]
fn an_external_journal_and_an_external_log() {
    for (fs_type, make) in [
        (
            "ext4",
            "mkfs.ext4 -q -b 4096 -O journal_dev $extra; mkfs.ext4 -qF -b 4096 -J device=$extra $main; mount -o journal_path=$extra",
        ),
        (
            "xfs",
            "mkfs.xfs -qfK -l logdev=$extra $main; mount -o logdev=$extra",
        ),
    ] {
        let filesystem = if fs_type == "xfs" {
            Filesystem::Xfs
        } else {
            Filesystem::None
        };
        let (main, extra) = (
            Volume::spec().filesystem(filesystem).unmounted(),
            Volume::blank(),
        );
        sh(format!(
            "main={} extra={}; {make} $main {}",
            main.path(),
            extra.path(),
            main.mount_point()
        ));
        settle_udev();
        let holder = main.leak();

        let report = explained(&extra, &[Cause::PrivateCopy], &[holder.pid()]);
        assert_eq!(report.only(Kind::Filesystem).field("fs_type"), fs_type);
        follow(&report, &extra);
    }
}

#[test]
fn a_frozen_filesystem_with_no_mounts() {
    let volume = Volume::mounted();
    sh(format!("fsfreeze --freeze {}", volume.mount_point()));
    volume.unmount();

    let report = explained(&volume, &[Cause::Frozen], &[]);
    assert!(report.holders_of_kind(Kind::Mount).is_empty(), "{report}");
    follow(&report, &volume);
}

#[test]
fn a_swap_area() {
    let volume = Volume::blank();
    sh(format!("mkswap {0}; swapon {0}", volume.path()));
    settle_udev();

    follow(&explained(&volume, &[Cause::Swap], &[]), &volume);
}

#[test]
fn a_swap_file() {
    let volume = Volume::mounted();
    let file = format!("{}/swap", volume.mount_point());
    sh(format!(
        "dd if=/dev/zero of={file} bs=1M count=1; mkswap {file}; swapon {file}"
    ));

    let report = explained(&volume, &[Cause::NodeMount, Cause::Swap], &[]);
    assert_eq!(report.only(Kind::Swap).field("path"), &file);
    follow(&report, &volume);
}

//! Devices on top of devices, and claims by the kernel itself.

use scenarios::{
    Agent, Cause, Cleanup, Kind, LoopDisk, MOUNT_CONFIGFS, Namespace, Process, Propagation, Report,
    Scratch, ScsiDisk, State, Volume, settle_udev, sh, try_sh, why,
};

use crate::advice::{explained, follow};

fn devices(report: &Report) -> Vec<&str> {
    let devices = report.holders_of_kind(Kind::Device).into_iter();
    devices
        .filter_map(|device| device.field("name").as_str())
        .collect()
}

#[test]
fn a_partition_passes_the_question_on_to_its_holder() {
    let volume = Volume::blank();
    let (path, partition) = (volume.path(), format!("{volume}-part1"));
    sh(format!(
        "echo , | sfdisk --quiet --no-reread --no-tell-kernel {path}; kpartx -as -p -part {path}
         mkfs.ext4 -q -O ^has_journal {path}-part1; mount {path}-part1 {}",
        volume.mount_point()
    ));
    settle_udev();
    let holder = volume.leak();

    let report = explained(
        &volume,
        &[Cause::PrivateCopy, Cause::StackedDevice],
        &[holder.pid()],
    );
    assert_eq!(
        (report.state, devices(&report)),
        (State::Leaked, vec![partition.as_str()])
    );
    follow(&report, &volume);
}

#[test]
fn a_stack_is_taken_down_from_the_top() {
    let volume = Volume::blank();
    sh(format!(
        "vgcreate my-vg {}; lvcreate --zero n --size 8M --name data my-vg
         cryptsetup open --type plain --cipher aes-cbc-plain --key-file /bin/busybox /dev/my-vg/data secret
         dmsetup create top --table '0 8192 linear /dev/mapper/secret 0'",
        volume.path()
    ));
    settle_udev();
    let database = Process::holding("exec 3</dev/mapper/top");

    let report = explained(
        &volume,
        &[Cause::RawOpen, Cause::StackedDevice],
        &[database.pid()],
    );
    assert_eq!(devices(&report), ["my--vg-data", "secret", "top"]);
    for spelling in ["my-vg/data", "/dev/my-vg/data"] {
        assert_eq!(why(spelling).device_name(), "my--vg-data");
    }
    follow(&report, &volume);
}

#[test]
fn lvms_inner_layers_go_with_their_volumes() {
    let volume = Volume::blank();
    sh(format!(
        "modprobe dm_snapshot; vgcreate layers {}; lvcreate --zero n --size 8M --name data layers
         lvcreate --snapshot --size 4M --name copy layers/data",
        volume.path()
    ));
    settle_udev();

    follow(&explained(&volume, &[Cause::StackedDevice], &[]), &volume);
}

#[test]
fn a_loop_device_on_a_bind_that_has_gone() {
    let volume = Volume::unmounted();
    let bind = Scratch::new().write("device", "");
    let device = sh(format!(
        "mount --bind {} {bind}; losetup --find --show {bind}; umount --lazy {bind}",
        volume.path()
    ));
    settle_udev();

    let report = explained(&volume, &[Cause::LoopDevice], &[]);
    assert_eq!(devices(&report), [device.trim_start_matches("/dev/")]);
    follow(&report, &volume);
}

#[test]
fn a_plain_disks_own_partition_is_explained_too() {
    let _disk = ScsiDisk::with_two_paths(16);
    let directory = Scratch::new();
    sh(format!(
        "echo , | sfdisk --quiet /dev/sda; udevadm settle; mkfs.vfat /dev/sda1; mount /dev/sda1 {directory}"
    ));
    settle_udev();
    let holder = Namespace::copy(Propagation::Private);
    sh(format!("umount {directory}"));

    let report = why("sda");
    assert_eq!(
        (report.state, report.pids()),
        (State::Leaked, vec![holder.pid()])
    );
    assert_eq!(report.causes(), [Cause::PrivateCopy, Cause::StackedDevice]);
    assert_eq!(why("/dev/sda1").causes(), [Cause::PrivateCopy]);
    assert_eq!(why("sdb").state, State::Free);
}

#[test]
fn a_filesystem_outlives_a_disk_that_was_detached() {
    let _disk = ScsiDisk::with_two_paths(16);
    let directory = Scratch::new();
    sh(format!("mkfs.ext4 -q /dev/sda; mount /dev/sda {directory}"));
    let holder = Namespace::copy(Propagation::Private);
    sh(format!(
        "umount {directory}; udevadm settle; echo 1 >/sys/block/sda/device/delete"
    ));

    let report = why("sda");
    assert_eq!(
        (report.state, report.pids()),
        (State::Leaked, vec![holder.pid()])
    );
    assert_eq!(report.json["device"]["io"], "detached");
}

#[test]
fn a_disk_that_multipath_has_claimed_is_to_be_blacklisted_only_if_it_is_alone_and_unused() {
    let advises_blacklist = |volume: &Volume| {
        let report = why(volume.disk());
        assert_eq!(devices(&report), [volume.name()]);
        report.advice().contains("blacklist")
    };
    let (plain, shared) = (Volume::unmounted(), Volume::spec().two_paths().unmounted());

    assert!(advises_blacklist(&plain));
    assert!(!advises_blacklist(&shared));
    plain.mount();
    assert!(!advises_blacklist(&plain));
}

#[test]
fn a_claim_that_nothing_explains_is_never_free() {
    let volume = Volume::unmounted();
    let _bystander = LoopDisk::blank(1);
    sh(format!("modprobe target_core_iblock; {MOUNT_CONFIGFS}"));
    let agent = Agent::start();
    let store = "/sys/kernel/config/target/core/iblock_0/lun";
    let claim = format!(
        "mkdir -p {store}; echo udev_path={} >{store}/control; echo 1 >{store}/enable",
        volume.path()
    );
    let claimant = Process::holding(claim);
    // The backstore stays, and cannot be seen.
    sh("umount /sys/kernel/config");
    let _release = Cleanup::new(format!(
        "mount -t configfs none /sys/kernel/config; rmdir {store}"
    ));

    let report = explained(&volume, &[Cause::Unexplained], &[]);
    assert_eq!(report.state, State::Blocked);
    assert_eq!(
        report.only(Kind::Unexplained).field("opened")["pid"],
        claimant.pid().0
    );
    drop(agent);
    try_sh(format!("busymount why {volume}"))
        .expect_code(1)
        .expect_text("unexplained");
}

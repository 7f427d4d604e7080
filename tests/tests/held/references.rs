//! References to a mount that is in no namespace, and to the device itself.

use scenarios::{Cause, Kind, Pid, Process, Report, Scratch, Volume, sh};

use crate::advice::{explained, follow};

fn pids(holders: &[(Process, &str)]) -> Vec<Pid> {
    holders.iter().map(|(holder, _)| holder.pid()).collect()
}

#[track_caller]
fn expect_ways(report: &Report, holders: &[(Process, &str)]) {
    for (holder, via) in holders {
        let entries = report.holders_of_kind(Kind::Process);
        let entry = entries
            .iter()
            .find(|entry| entry.pid == Some(holder.pid()))
            .unwrap();
        assert_eq!(entry.field("via"), via, "of {} in {report}", holder.pid());
    }
}

#[test]
fn every_kind_of_reference_keeps_a_lazily_unmounted_mount() {
    let volume = Volume::mounted();
    let directory = volume.mount_point();
    let file = format!("{directory}/file");
    sh(format!(
        "echo data >{file}; cp /bin/busybox {directory}/sleep"
    ));
    let _bystander = Process::holding(format!("cd {directory}/.."));
    let mut holders = vec![
        (Process::holding(format!("exec 3<{file}")), "fd"),
        (Process::holding(format!("cd {directory}")), "cwd"),
        (
            Process::holding(format!("exec {directory}/sleep inf")),
            "executable",
        ),
        (Process::holding_by("mapping", &file), "mapping"),
        (
            Process::holding_by("socket", &format!("{directory}/socket")),
            "socket",
        ),
        (Process::holding_by("in-flight", &file), "in_flight"),
        (Process::holding_by("thread-cwd", directory), "cwd"),
        (Process::holding_by("thread-fd", &file), "fd"),
    ];
    holders.extend(Process::holding_by_ring(&file).map(|it| (it, "io_uring")));
    sh(format!("umount --lazy {directory}"));

    let report = explained(&volume, &[Cause::LazyUnmount], &pids(&holders));
    expect_ways(&report, &holders);
    let entries = report.holders_of_kind(Kind::Process);
    assert!(
        entries.iter().all(|entry| entry.field("file").is_string()),
        "{report}"
    );
    assert_eq!(
        entries
            .iter()
            .filter(|entry| entry.field("tid").is_number())
            .count(),
        2
    );
    follow(&report, &volume);
}

#[test]
fn a_loop_device_and_a_swap_file_keep_one_too() {
    let volume = Volume::mounted();
    let device = sh(format!(
        "cd {0}; truncate -s 1M image; losetup --find --show image
         dd if=/dev/zero of=swap bs=1M count=1; mkswap --quiet swap; swapon swap
         umount --lazy {0}",
        volume.mount_point()
    ));

    let report = explained(
        &volume,
        &[Cause::LazyUnmount, Cause::LoopDevice, Cause::Swap],
        &[],
    );
    assert_eq!(
        report.only(Kind::Device).field("name"),
        device.trim_start_matches("/dev/")
    );
    assert_eq!(report.only(Kind::Swap).field("path"), "/swap");
    follow(&report, &volume);
}

#[test]
fn a_descriptor_from_the_new_mount_api_keeps_a_detached_tree() {
    let volume = Volume::mounted();
    let holders = [
        (Process::holding_by("open-tree", volume.mount_point()), "fd"),
        (Process::holding_by("fsmount", &volume.path()), "fd"),
        (Process::holding_by("fsopen", &volume.path()), "fd"),
    ];
    volume.unmount();

    let report = explained(&volume, &[Cause::DetachedTree], &pids(&holders));
    expect_ways(&report, &holders);
    follow(&report, &volume);
}

#[test]
fn every_way_to_keep_the_device_open_is_a_raw_open() {
    let volume = Volume::unmounted();
    let (device, node) = (volume.path(), format!("{}/node", Scratch::new()));
    sh(format!(
        "mknod {node} b $(tr : ' ' </sys/block/{}/dev)",
        volume.sysfs_name()
    ));
    let _bystander = Process::holding(format!("exec 3<{}", volume.disk()));
    let mut holders = vec![
        (Process::holding(format!("exec 3<{device} 4<&3")), "fd"),
        (Process::holding(format!("exec 3<{node}; rm {node}")), "fd"),
        (Process::holding_by("mapping", &device), "mapping"),
        (Process::holding_by("in-flight", &device), "in_flight"),
        (Process::holding_by("thread-fd", &device), "fd"),
    ];
    holders.extend(Process::holding_by_ring(&device).map(|it| (it, "io_uring")));

    let report = explained(&volume, &[Cause::RawOpen], &pids(&holders));
    expect_ways(&report, &holders);
    assert_eq!(report.json["device"]["open_count"], holders.len());
    follow(&report, &volume);
}

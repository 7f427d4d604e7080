//! The kinds of holder, with the fields and words that only some reports have.

use scenarios::{
    Agent, Cleanup, MOUNT_CONFIGFS, Namespace, Process, Propagation, Scratch, Volume, pause_udev,
    resume_udev, settle_udev, sh,
};

use crate::{node, seen::Seen};

#[test]
fn every_kind_of_holder() {
    node::become_a_service();
    let mut seen = Seen::default();
    let other_node = Namespace::copy(Propagation::Slave);
    let _agent = Agent::start_with(&["--node.mount-namespace", &other_node.inode().to_string()]);
    let volume = Volume::mounted();

    mounts(&volume, &other_node, &mut seen);
    references(&volume, &mut seen);
    openers(&volume, &mut seen);
    sickness(&volume, &mut seen);

    seen.expect(&[include_str!("pinned/holders.txt")]);
}

fn why(volume: &Volume, seen: &mut Seen) {
    seen.ask("held", &["why", volume.name()]);
}

/// Leaves the volume mounted, as it found it.
fn mounts(volume: &Volume, other_node: &Namespace, seen: &mut Seen) {
    let directory = volume.mount_point();
    let (part, merged) = (Scratch::new(), Scratch::new());
    let _follower = Namespace::copy(Propagation::Slave);
    let _owner = node::pod(2, directory, "/data");
    let _parent = Namespace::copy_and(
        Propagation::Slave,
        format!("mount -t tmpfs none {directory}/lost+found"),
    );
    // More members than a report lists.
    let _crowd = Namespace::copy_and(
        Propagation::Private,
        format!(
            "mount --bind {directory} {part}
             mount -t overlay -o lowerdir={directory}:/opt none {merged}
             for _ in $(seq 12); do sleep inf & done"
        ),
    );
    let _tree = Process::holding_by("open-tree", directory);
    other_node.sh(format!(
        "mkdir {directory}/part; mount --bind {directory}/part {part}"
    ));
    why(volume, seen);
    seen.ask("held", &["why", volume.name(), "--all"]);
    other_node.sh(format!("umount {part}"));
    volume.unmount();
    why(volume, seen);
    volume.mount();
}

/// Leaves the volume unmounted.
fn references(volume: &Volume, seen: &mut Seen) {
    let directory = volume.mount_point();
    let file = format!("{directory}/file");
    let device = sh(format!(
        "cd {directory}; truncate -s 1M file; cp /bin/busybox sleep
         dd if=/dev/zero of=swap bs=1M count=1; mkswap --quiet swap; swapon swap
         losetup --find --show file"
    ));
    let _loop = Cleanup::new(format!("udevadm settle; losetup --detach {device}"));
    // Once the mount is gone, only a process that is still on it can name the swap file.
    let inside = Process::holding(format!("cd {directory}"));
    let _swap = Cleanup::new(format!("swapoff /proc/{}/cwd/swap", inside.pid()));
    let _holders = [
        Process::holding(format!("exec 3<{file} 4<{file}")),
        Process::holding(format!("exec {directory}/sleep inf")),
        Process::holding_by("mapping", &file),
        Process::holding_by("socket", &format!("{directory}/socket")),
        Process::holding_by("in-flight", &file),
        Process::holding_by("io-uring", &file),
        Process::holding_by("thread-fd", &file),
    ];
    sh(format!("umount --lazy {directory}"));
    seen.ask("held", &["why", volume.name(), "--all"]);
}

fn openers(volume: &Volume, seen: &mut Seen) {
    let (device, id) = (volume.path(), "a".repeat(64));
    let _workloads = [
        format!("crio-{id}.scope"),
        format!("docker-{id}.scope"),
        format!("libpod-{id}.scope"),
        id.clone(),
        "nomad.slice/5f0c7a1e-2b3d-4c5e-8f6a-7b8c9d0e1f2a.task.scope".to_owned(),
    ]
    .map(|cgroup| Process::holding(format!("{}; exec 3<{device}", node::join(&cgroup, "$$"))));
    why(volume, seen);
    // The map is a holder of its path.
    seen.ask("held", &["why", volume.disk()]);
    seen.ask("held", &["why", "vda"]);

    let claimed = Volume::unmounted();
    let store = "/sys/kernel/config/target/core/iblock_0/lun";
    sh(format!(
        "modprobe target_core_iblock
         {MOUNT_CONFIGFS}
         mkdir -p {store}; echo udev_path={} >{store}/control; echo 1 >{store}/enable",
        claimed.path()
    ));
    let _claim = Cleanup::new(format!(
        "mount -t configfs none /sys/kernel/config; rmdir {store}"
    ));
    why(&claimed, seen);
    sh("umount /sys/kernel/config");
    why(&claimed, seen);
}

fn sickness(volume: &Volume, seen: &mut Seen) {
    let _reader = Process::holding(format!("exec 3<{}", volume.path()));
    // udev would read the map when its path fails, and be stuck.
    settle_udev();
    pause_udev();
    volume.lose_path();
    why(volume, seen);
    sh(format!("dmsetup message {volume} 0 fail_if_no_path"));
    why(volume, seen);
    sh(format!(
        "dmsetup message {volume} 0 reinstate_path {}; dmsetup suspend --noudevsync {volume}",
        volume.disk()
    ));
    why(volume, seen);
    sh(format!("dmsetup resume --noudevsync {volume}"));
    resume_udev();
    settle_udev();
}

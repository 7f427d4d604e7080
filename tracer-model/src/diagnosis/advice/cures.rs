//! What ends each fault, and what that loses.

use crate::census::{Device, Failure, Health, Task};
use crate::report::Advice;
use crate::{DeviceInfo, DeviceKind, DeviceNumber, NamespaceInode, Printable};

const FUSE: &str = "/sys/fs/fuse/connections";

/// For a device that is held. `has_returned` if its volume is back under another name.
pub fn no_io(health: &Health, has_returned: bool) -> Vec<Advice> {
    // A path that comes back lets this node's old writes through.
    const RESTORE: &str =
        "unless another node has had the volume, restore a path to the storage, then ask again";
    match health {
        Health::Suspended(device) => vec![Advice::now(
            "find out who suspended it; if they have gone, resume it and ask again",
            [format!("dmsetup resume {}", device.name.shell_word())],
        )],
        Health::NoPaths {
            device,
            queueing: true,
        } if device.kind == DeviceKind::Multipath => {
            let stop = [format!(
                "dmsetup message {} 0 fail_if_no_path",
                device.name.shell_word()
            )];
            if has_returned {
                let summary = "if that is the same volume and no clone, stop queueing, which loses unwritten data, then ask again";
                return vec![Advice::now(summary, stop)];
            }
            let summary = "if one has, or the storage is gone for good, stop queueing, which loses unwritten data";
            vec![Advice::now(RESTORE, []), Advice::now(summary, stop)]
        }
        Health::NoPaths { queueing: true, .. } => vec![Advice::now(RESTORE, [])],
        _ => vec![Advice::now(
            format!(
                "{RESTORE}. If one has, or the storage is gone for good, unwritten data is lost, and the holders above can be unmounted or ended"
            ),
            [],
        )],
    }
}

/// For a device that has no path, and that nothing has open.
pub fn unused_and_dead(device: &Device) -> Vec<Advice> {
    let restore = Advice::now(
        "if its volume is still needed here, restore a path to the storage",
        [],
    );
    if device.info.kind != DeviceKind::Multipath {
        return vec![restore];
    }
    let flush = format!("multipath -f {}", device.info.name.shell_word());
    let disks = device
        .dead_paths
        .iter()
        .filter(|name| name.starts_with("sd"));
    let deletions =
        disks.map(|name| format!("echo 1 > /sys/block/{}/device/delete", name.shell_word()));
    let summary =
        "otherwise flush the map and delete its disks, before their LUN goes to another volume";
    vec![
        restore,
        Advice::now(summary, std::iter::once(flush).chain(deletions)),
    ]
}

/// For a device with the UUID of a filesystem that is in ordinary use.
pub fn clone(device: &DeviceInfo) -> Vec<Advice> {
    let node = device.node().shell_word();
    let summary = format!(
        "if it is a clone or a snapshot, mount it with -o nouuid. To make that unnecessary, unmount it \
         cleanly once and run xfs_admin -U generate {node}. If it is the same disk by another path, do neither: \
         two mounts would destroy it"
    );
    vec![Advice::now(summary, [])]
}

/// For a device with the UUID of a filesystem that has been left behind on `owner`.
pub fn old_filesystem(owner: &DeviceInfo, releasable: bool) -> Vec<Advice> {
    let name = owner.name.shell_word();
    vec![if releasable {
        let plan = format!("busymount release {name}");
        Advice::now(
            "end the old filesystem: read the plan, then unmount its copies",
            [plan.clone(), format!("{plan} --apply")],
        )
    } else {
        Advice::now(
            format!("end the old filesystem, as busymount why {name} shows"),
            [],
        )
    }]
}

/// `number` is the filesystem's, and `peer` its server or daemon, in words.
pub fn failure(
    failure: Failure,
    number: DeviceNumber,
    peer: &str,
    daemons: &[&Task],
) -> Vec<Advice> {
    let note = |summary: &str| Advice::now(summary, []);
    match failure {
        Failure::ShutDown => vec![note(
            "dmesg says why. It works only after every mount of it has gone and it is mounted again. What it had not written is lost already",
        )],
        Failure::Disconnected => vec![note(
            "no daemon can take this mount over: unmount it, mount it again, and restart the workloads that had it. What the daemon had not written is lost already",
        )],
        Failure::Stale => vec![note(
            "export the same directory again, which loses nothing. If it is gone for good, so is unwritten data: unmount it, and mount what replaces it",
        )],
        Failure::Stopped => vec![Advice::now(
            "let it go on, which ends the wait and loses nothing, then ask again",
            daemons
                .iter()
                .filter(|task| task.pid.outside_node().is_none())
                .map(|task| format!("kill -CONT {}", task.pid)),
        )],
        Failure::Unresponsive(_) if daemons.is_empty() => vec![
            note(&format!(
                "bring {peer} back, or the network to it, which ends the wait and loses nothing"
            )),
            note(
                "only if it is gone for good, go on as below, which loses what has not been written to it",
            ),
        ],
        Failure::Unresponsive(_) => vec![
            note(&format!(
                "see what {peer} waits for: its answer ends the wait and loses nothing"
            )),
            Advice::now(
                "if none will come, abort the connection. Every wait then fails, and what the daemon has not been sent is lost",
                // Killing a daemon that is stuck itself would not close its end.
                [
                    format!("mountpoint -q {FUSE} || mount -t fusectl none {FUSE}"),
                    format!("echo 1 > {FUSE}/{}/abort", number.to_kernel()),
                ],
            ),
        ],
    }
}

/// `namespace` is that of the storm, unless it is PID 1's. `is_alike` if all but its lowest mount
/// show one directory.
pub fn storm(path: &Printable, namespace: Option<NamespaceInode>, is_alike: bool) -> Vec<Advice> {
    let word = path.shell_word();
    // An unmount that propagates takes many along, so it is counted again after each.
    let command = format!(
        r#"while [ "$(findmnt -rnC -o ID -M {word} | wc -l)" -gt 1 ] && umount {word}; do :; done"#
    );
    let place = namespace.map(|inode| format!(" in mount namespace {inode}"));
    let summary = format!(
        "stop whatever mounts it again and again (busymount trace shows that), unmount the pile at this path{}, then ask again",
        place.unwrap_or_default()
    );
    if !is_alike {
        let summary = format!(
            "{summary}. Not all of its mounts show the same directory, and a tmpfs loses its files. Once you have saved those: {command}"
        );
        return vec![Advice::now(summary, [])];
    }
    vec![Advice::now(summary, namespace.is_none().then_some(command))]
}

//! For each cause, why it holds the device and what prevents it.

use super::lasting::{Dialect, receive_unmounts, share_mounts};
use crate::report::{Holder, Kind, Mount, Upper};
use crate::volume::volume_path;
use crate::{Cause, DeviceKind, Workload};

fn workload(holder: &Holder) -> Option<&Workload> {
    holder.process()?.workload.as_deref()
}

/// A copy that holds nothing up: the node has the filesystem too, and it is no volume at risk.
fn is_harmless(mount: &Mount) -> bool {
    mount.survives_unmount.is_some() && !mount.at_risk
}

/// Without history, a volume that a plugin mounted for itself looks just like a copy.
fn may_be_trapped(mount: &Mount) -> bool {
    !mount.was_on_node
        && (!mount.own
            || mount
                .path
                .as_ref()
                .is_some_and(|path| volume_path(&path.to_bytes()).is_some()))
}

/// For a private copy, all that [`why`] and [`for_good`] go by. Copies that agree in it get the
/// same sentences, and in a drain there are thousands.
pub fn grounds(holder: &Holder) -> Option<impl PartialEq> {
    let (Some(Cause::PrivateCopy), Kind::Mount(mount)) = (holder.cause, &holder.kind) else {
        return None;
    };
    let flags = [
        is_harmless(mount),
        may_be_trapped(mount),
        mount.at_risk,
        mount.own,
    ];
    Some((flags, &mount.carrier, Dialect::of(workload(holder))))
}

pub fn why(holder: &Holder) -> Option<String> {
    let sentence = match (holder.cause?, &holder.kind) {
        (_, Kind::Mount(mount)) if is_harmless(mount) => return None,
        (
            cause @ (Cause::PrivateCopy
            | Cause::PrivateParent
            | Cause::ChildMount
            | Cause::TrappedMount),
            Kind::Mount(mount),
        ) => {
            return Some(why_copy(cause, mount, workload(holder)));
        }
        (Cause::StackedDevice, Kind::Device(upper)) => {
            return Some(format!("{} is built on top of it", upper.device.name));
        }
        (Cause::LoopDevice, Kind::Device(upper)) => {
            return Some(format!(
                "loop device {} is attached to it, as kubelet does for a block volume",
                upper.device.name
            ));
        }
        (Cause::NodeMount, Kind::Mount(mount)) if mount.root.is_some() => {
            let root = mount.root.as_deref()?;
            return Some(format!(
                "the node still has its directory {root} bound, as for a subPath"
            ));
        }
        (Cause::NodeMount, _) if holder.held_by.is_empty() => "the node has it mounted",
        (Cause::NodeMount, _) => "the node has it mounted, and that mount is in use",
        (Cause::LazyUnmount, _) => {
            "a mount was detached while in use, and lives on in no mount table until its last user lets go"
        }
        (Cause::DetachedTree, _) => {
            "a file descriptor from open_tree, fsopen or fsmount holds a mount that is attached nowhere"
        }
        (Cause::OverlayLayer, _) => {
            "an overlay has it as a layer, through a hidden mount that no unmount of the volume reaches"
        }
        (Cause::Frozen, _) => "the filesystem is frozen, and a freeze outlives its last mount",
        (Cause::RawOpen, _) => "a process has the device itself open",
        (Cause::Swap, _) => "it is in use as swap",
        (Cause::StuckUnmount, _) => {
            "its last mount is gone, and the kernel is still writing the filesystem out"
        }
        (
            _,
            Kind::Unexplained {
                after_last_mount: true,
                ..
            },
        ) => {
            "its last mount is gone, and its unmount has not begun. A process that ends does one unmount at a time, and may be stuck in another volume's"
        }
        (Cause::InKernel, Kind::Kernel(kernel)) => {
            return Some(format!(
                "the kernel holds it for the {}",
                kernel.description
            ));
        }
        (
            _,
            Kind::Unexplained {
                references: 1.., ..
            },
        ) => "the kernel counts more references to its mount than were found",
        (Cause::Unexplained, _) => {
            "something inside the kernel holds it, such as DRBD, ZFS or a mount that is under way"
        }
        _ => return None,
    };
    Some(sentence.to_owned())
}

fn why_copy(cause: Cause, mount: &Mount, workload: Option<&Workload>) -> String {
    let outcome = if mount.at_risk {
        "will not reach this copy"
    } else {
        "never reached this copy"
    };
    let source = if workload.is_some_and(Workload::is_pod) {
        "hostPath "
    } else {
        ""
    };
    let bound = mount
        .carrier
        .as_ref()
        .filter(|bind| !bind.receives())
        .map(|bind| {
            format!(
                "{source}{} is mounted at {} as {}",
                bind.source, bind.destination, bind.propagation
            )
        });
    let obstacle = mount.obstacle.as_deref().unwrap_or_default();
    match cause {
        Cause::TrappedMount => {
            let bound = bound.unwrap_or("its namespace does not share its mounts".to_owned());
            format!("{bound}, so the mount that was made there never reached the node")
        }
        Cause::PrivateParent => {
            format!("the node's own mount at {obstacle} is not shared, so its unmount {outcome}")
        }
        Cause::ChildMount => format!(
            "{obstacle} is mounted below the copy, and the node's unmount passes over a copy with a child"
        ),
        _ if mount.own => {
            "a workload has it bound as a volume of its own, which ends only with the workload"
                .to_owned()
        }
        _ => {
            let bound = bound.unwrap_or("the namespace's mounts are private".to_owned());
            format!("{bound}, so the node's unmount {outcome}")
        }
    }
}

pub fn for_good(holder: &Holder) -> Option<String> {
    let sentence = match (holder.cause?, &holder.kind) {
        (_, Kind::Mount(mount)) if is_harmless(mount) => return None,
        (Cause::PrivateCopy, Kind::Mount(mount)) => {
            return Some(for_good_copy(mount, workload(holder)));
        }
        (Cause::TrappedMount, Kind::Mount(mount)) => {
            return Some(share_mounts(workload(holder), mount.carrier.as_ref()));
        }
        (Cause::PrivateParent, Kind::Mount(mount)) => {
            let parent = mount.obstacle.as_ref()?.shell_word();
            return Some(format!(
                "make that mount shared before any workload starts: mount --make-shared {parent}"
            ));
        }
        (Cause::StackedDevice, Kind::Device(upper)) => return for_good_stacked(holder, upper),
        (Cause::ChildMount, _) => {
            "have the workload mount nothing below the node's volumes, or give it a directory with no volumes in it"
        }
        (Cause::NodeMount, Kind::Mount(mount)) if mount.root.is_some() => {
            "unmount a volume's subPaths and other binds before the volume itself"
        }
        (Cause::LazyUnmount, _) => {
            "have whatever unmounts the volume wait for its users, and fail if they stay"
        }
        (Cause::DetachedTree, _) => {
            "have the program close that descriptor once it has attached the mount"
        }
        (Cause::OverlayLayer, _) => "unmount an overlay before the volumes that its layers are on",
        (Cause::Frozen, _) => {
            "have the backup or snapshot hook thaw the filesystem also when it fails"
        }
        (Cause::InKernel, Kind::Kernel(_)) => {
            "take it out of that service's configuration before the volume is detached"
        }
        (Cause::RawOpen, _) => "stop that program before the volume is detached",
        (Cause::LoopDevice, _) => "detach the loop device before the volume",
        (Cause::Swap, _) => {
            "take it out of /etc/fstab, or turn it off before the volume is detached"
        }
        (Cause::NoPaths | Cause::StuckUnmount, _) => {
            "flush a map before its LUN is unmapped, and give no_path_retry a number in multipath.conf"
        }
        _ => return None,
    };
    Some(sentence.to_owned())
}

fn for_good_copy(mount: &Mount, workload: Option<&Workload>) -> String {
    let receive = receive_unmounts(workload, mount.carrier.as_ref());
    if may_be_trapped(mount) {
        format!(
            "{receive}. If it mounted the volume itself, as a CSI plugin does: {}",
            share_mounts(workload, mount.carrier.as_ref())
        )
    } else if mount.own {
        "stop the workload before its volume is detached".to_owned()
    } else {
        receive
    }
}

fn for_good_stacked(holder: &Holder, upper: &Upper) -> Option<String> {
    Some(match upper.device.kind {
        // With a second path or a user, the map is what multipath is there for.
        DeviceKind::Multipath if upper.paths == 1 && holder.held_by.is_empty() => {
            let wwid = upper.device.wwid.as_ref()?;
            format!("if this is a plain disk, keep multipathd off it: add blacklist {{ wwid \"{wwid}\" }} to multipath.conf")
        }
        DeviceKind::Multipath => format!("use /dev/mapper/{} and not its paths", upper.device.name),
        DeviceKind::Lvm => {
            "deactivate the volume group before detaching the volume; if the group is a workload's own, \
             keep the node's LVM off it with global_filter in lvm.conf"
                .to_owned()
        }
        DeviceKind::Partition | DeviceKind::MappedPartition => return None,
        _ => "take stacked devices down from the top before detaching the volume".to_owned(),
    })
}

//! Whether I/O to a device would get through.

use std::sync::Arc;

use tracer_model::census::Health;
use tracer_model::{DeviceInfo, DeviceKey, DeviceKind};

use super::bdevs::Bdevs;
use super::{Sources, Sysfs};
use crate::kernel::dm::Paths;

const MAX_DEPTH: usize = 64;
const MAX_STACK: usize = 1024;

pub(super) fn of(sources: &Sources, bdevs: &Bdevs, info: &Arc<DeviceInfo>, depth: usize) -> Health {
    let Sources { kernel, sysfs, .. } = sources;
    let dead = |queueing| Health::NoPaths {
        device: info.clone(),
        queueing,
    };
    if info.is_detached() {
        return dead(false);
    }
    if info.is_map()
        && sysfs
            .attribute(info, "dm/suspended")
            .is_some_and(|flag| flag == "1")
    {
        return Health::Suspended(info.clone());
    }
    if info.kind == DeviceKind::Disk {
        return match sysfs.attribute(info, "device/state").as_deref() {
            Some("blocked" | "connecting") => dead(true),
            Some("offline" | "transport-offline" | "dead") => dead(false),
            None if info.sysfs_name.starts_with("nvme") => of_nvme(sysfs, info),
            _ => Health::Usable,
        };
    }
    if info.kind == DeviceKind::Multipath {
        let disk = bdevs
            .get(&info.key)
            .map(|bdev| bdev.disk)
            .unwrap_or_default();
        return match kernel.multipath_paths(disk, info.key.number) {
            Some(Paths::Dead { queueing }) => dead(queueing),
            Some(Paths::Usable) => Health::Usable,
            None => Health::Unknown(info.clone()),
        };
    }
    let below = if depth < MAX_DEPTH {
        let behind = bdevs.get(&info.key).map(|bdev| bdev.behind.clone());
        [sysfs.below(info), behind.unwrap_or_default()].concat()
    } else {
        Vec::new()
    };
    let below: Vec<_> = below
        .iter()
        .map(|lower| of(sources, bdevs, lower, depth + 1))
        .collect();
    // A RAID may outlive the loss of some of its members.
    if info.kind == DeviceKind::Raid && below.contains(&Health::Usable) {
        return Health::Usable;
    }
    Health::worst(&below).clone()
}

/// A disk of NVMe's own multipathing has a subsystem for its device, with a controller for each path.
fn of_nvme(sysfs: &Sysfs, info: &Arc<DeviceInfo>) -> Health {
    let Some(states) = sysfs.nvme_controller_states(info) else {
        return Health::Usable;
    };
    let no_paths = |device, queueing| Health::NoPaths { device, queueing };
    if states.is_empty() && sysfs.attribute(info, "delayed_removal_secs").is_none() {
        // Linux 5.10 keeps the disk while it is open, but gives a path that comes back a new one.
        let key = DeviceKey {
            generation: 0,
            ..info.key
        };
        no_paths(
            Arc::new(DeviceInfo {
                key,
                ..(**info).clone()
            }),
            false,
        )
    } else if states.iter().all(|state| *state == "connecting") {
        no_paths(info.clone(), true)
    } else {
        Health::Usable
    }
}

/// Whether it is usable, and no server or daemon is known to be behind it.
pub(super) fn is_sure_to_answer(sources: &Sources, bdevs: &Bdevs, info: &Arc<DeviceInfo>) -> bool {
    let mut stack = vec![info.clone()];
    for _ in 0..MAX_STACK {
        let Some(next) = stack.pop() else {
            return !of(sources, bdevs, info, 0).is_sick();
        };
        let behind = bdevs
            .get(&next.key)
            .map(|bdev| bdev.behind.clone())
            .unwrap_or_default();
        // A loop device's file that is on no device may be on NFS or FUSE.
        if next.kind == DeviceKind::Loop && behind.is_empty() || next.sysfs_name.starts_with("nbd")
        {
            break;
        }
        stack.extend([sources.sysfs.below(&next), behind].concat());
    }
    false
}

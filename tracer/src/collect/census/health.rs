//! Whether I/O to a device would get through.

use std::sync::Arc;

use tracer_model::census::Health;
use tracer_model::{DeviceInfo, DeviceKind};

use super::Sources;
use super::bdevs::Bdevs;
use crate::kernel::dm::Paths;

const MAX_DEPTH: usize = 64;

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

//! Which of today's devices a removal command was aimed at.

use std::path::PathBuf;
use std::sync::Arc;

use tracer_model::history::Tool;
use tracer_model::{DeviceInfo, DeviceKind, printable};

use super::images::{self, NbdImages, is_disk_of};
use super::{Removal, Wanted, pools};
use crate::collect::census::Sysfs;
use crate::collect::{Collector, paths};

pub(super) struct RemovalTarget {
    pub info: Arc<DeviceInfo>,
    /// Whether it was only one of all the devices of some kind.
    pub sweep: bool,
}

/// Whether `tool` takes `word` for this device, as far as the word alone says.
pub fn names_device(tool: Tool, word: &str, info: &DeviceInfo) -> bool {
    if matches!(tool, Tool::Rbd | Tool::RbdNbd | Tool::Mdadm | Tool::Losetup) {
        return info.sysfs_name == word.strip_prefix("/dev/").unwrap_or(word);
    }
    let multipath_only = || info.sysfs_name == word || info.wwid() == Some(word);
    info.is_map()
        && (info.name == word
            || word.strip_prefix("/dev/mapper/") == Some(&info.name)
            || word.strip_prefix("/dev/") == Some(&info.sysfs_name)
            || tool.is_multipath() && multipath_only())
}

pub(super) fn of(
    collector: &mut Collector,
    nbd: &NbdImages,
    removal: &Removal,
) -> Vec<RemovalTarget> {
    if removal
        .status
        .is_some_and(|status| removal.intent.rules_out_failure(status))
    {
        return Vec::new();
    }
    let mut targets = resolve(collector, nbd, removal);
    // A map may have been renamed since it was read.
    let is_stale =
        |target: &RemovalTarget| !target.sweep && !collector.sysfs.is_current(&target.info);
    if targets.is_empty() && removal.complained() || targets.iter().any(is_stale) {
        collector.sysfs.reload();
        targets = resolve(collector, nbd, removal);
    }
    targets.retain(|RemovalTarget { info, .. }| {
        is_left(&collector.sysfs, removal.intent.tool, info) && !collector.is_excluded(info)
    });
    targets.sort_by_key(|target| (target.info.key, target.sweep));
    targets.dedup_by_key(|target| target.info.key);
    targets
}

/// Whether it is a device that `tool` removes, and more than what stays of one that was removed.
fn is_left(sysfs: &Sysfs, tool: Tool, info: &DeviceInfo) -> bool {
    match tool {
        _ if tool.is_multipath() => info.kind == DeviceKind::Multipath,
        Tool::Rbd => is_disk_of("rbd", info),
        Tool::RbdNbd => is_disk_of("nbd", info),
        Tool::Mdadm => (sysfs.attribute(info, "md/array_state")).is_some_and(|it| it != "clear"),
        // That is how the kernel defers a detach: see `loop_clr_fd` in
        // <https://github.com/torvalds/linux/blob/v6.12/drivers/block/loop.c>.
        Tool::Losetup => (sysfs.attribute(info, "loop/autoclear")).is_some_and(|it| it == "1"),
        _ => true,
    }
}

fn resolve(collector: &Collector, nbd: &NbdImages, removal: &Removal) -> Vec<RemovalTarget> {
    let (sysfs, tool) = (&collector.sysfs, removal.intent.tool);
    let maps = |fits: &dyn Fn(&DeviceInfo) -> bool| -> Vec<_> {
        sysfs
            .all()
            .filter(|info| info.is_map() && fits(info))
            .cloned()
            .collect()
    };
    let each = removal.intent.wanted.iter().flat_map(|wanted| {
        let (devices, sweep) = match wanted {
            Wanted::Map(word) => (
                named(sysfs, removal, word)
                    .filter(|info| info.is_map())
                    .into_iter()
                    .collect(),
                false,
            ),
            Wanted::Uuid(uuid) => (maps(&|info| info.uuid == Some(printable(uuid))), false),
            Wanted::Number(number) => (maps(&|info| info.key.number == *number), false),
            Wanted::PartitionsOf(word) => {
                let mut above = named(sysfs, removal, word)
                    .map(|disk| sysfs.above(&disk))
                    .unwrap_or_default();
                above.retain(|upper| upper.kind == DeviceKind::MappedPartition);
                (above, false)
            }
            Wanted::Lvm(word) => {
                let word = printable(word);
                let path = word
                    .strip_prefix("/dev/")
                    .unwrap_or(&word)
                    .trim_end_matches('/');
                let (group, volume) = path
                    .split_once('/')
                    .map_or((path, None), |(group, volume)| (group, Some(volume)));
                let fits = |info: &DeviceInfo| {
                    info.logical_volume().is_some_and(|own| {
                        own.0 == group && volume.is_none_or(|volume| own.1 == volume)
                            || group == "mapper" && volume == Some(&info.name)
                    })
                };
                (maps(&fits), volume.is_none())
            }
            Wanted::AllMultipath | Wanted::AllMaps => (maps(&|_| true), true),
            Wanted::AllOf(kind) => {
                let all = sysfs.all().filter(|info| info.kind == *kind);
                (all.cloned().collect(), true)
            }
            Wanted::Device(word) => (Vec::from_iter(disk(sysfs, removal, word)), false),
            Wanted::Image(image) if tool == Tool::RbdNbd => {
                let found = nbd.device_of(image).and_then(|key| sysfs.get(key));
                (Vec::from_iter(found.cloned()), false)
            }
            Wanted::Image(image) => (Vec::from_iter(images::in_kernel(sysfs, image)), false),
            Wanted::Pool(name) => (pools::labelled(collector, name), false),
        };
        devices
            .into_iter()
            .map(move |info| RemovalTarget { info, sweep })
    });
    each.collect()
}

fn named(sysfs: &Sysfs, removal: &Removal, word: &[u8]) -> Option<Arc<DeviceInfo>> {
    let text = printable(word);
    let by_name = sysfs.all().find(|info| info.is_map() && info.name == text);
    if let Some(info) = by_name.or_else(|| {
        sysfs
            .all()
            .find(|info| names_device(removal.intent.tool, &text, info))
    }) {
        return Some(info.clone());
    }
    // udev may not yet have removed the link to a map that is gone.
    let is_plain = text
        .strip_prefix("/dev/mapper/")
        .is_some_and(|name| !name.contains('/'));
    if is_plain || !text.contains('/') {
        return None;
    }
    at_path(sysfs, removal, word)
}

/// For a tool that removes no maps.
fn disk(sysfs: &Sysfs, removal: &Removal, word: &[u8]) -> Option<Arc<DeviceInfo>> {
    let (text, tool) = (printable(word), removal.intent.tool);
    let by_name = sysfs.all().find(|info| names_device(tool, &text, info));
    let found = by_name.cloned().or_else(|| at_path(sysfs, removal, word))?;
    // Only `rbd` takes a partition for its disk.
    if tool == Tool::Rbd && found.kind == DeviceKind::Partition {
        return sysfs.below(&found).pop();
    }
    Some(found)
}

fn at_path(sysfs: &Sysfs, removal: &Removal, word: &[u8]) -> Option<Arc<DeviceInfo>> {
    // The command has exited. Its parent is usually in its namespace, and the node has its /dev.
    let [root, cwd] = &removal.directories;
    let path = [
        if word.starts_with(b"/") { root } else { cwd },
        &b"/"[..],
        word,
    ]
    .concat();
    let relatives = removal
        .ancestors
        .iter()
        .take(2)
        .map(|pid| PathBuf::from(format!("/proc/{pid}/root")));
    let mut candidates: Vec<_> = relatives.map(|root| (Some(root), path.clone())).collect();
    candidates.push((
        Some(paths::NODE_ROOT.into()),
        if word.starts_with(b"/") {
            word.to_vec()
        } else {
            path
        },
    ));
    sysfs.by_number(paths::device_at(candidates)?).cloned()
}

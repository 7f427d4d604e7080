//! Which of today's devices a removal command was aimed at.

use std::path::PathBuf;
use std::sync::Arc;

use tracer_model::history::Tool;
use tracer_model::{DeviceInfo, DeviceKind, printable};

use super::{Removal, Wanted};
use crate::collect::census::Sysfs;
use crate::collect::{Collector, paths};

pub(super) struct RemovalTarget {
    pub info: Arc<DeviceInfo>,
    /// Whether it was only one of all the devices of some kind.
    pub sweep: bool,
}

/// Whether `tool` takes `word` for this map, as far as the word alone says.
pub fn names_map(tool: Tool, word: &str, info: &DeviceInfo) -> bool {
    let multipath_only = || info.sysfs_name == word || info.wwid() == Some(word);
    info.is_map()
        && (info.name == word
            || word.strip_prefix("/dev/mapper/") == Some(&info.name)
            || word.strip_prefix("/dev/") == Some(&info.sysfs_name)
            || tool.is_multipath() && multipath_only())
}

pub(super) fn of(collector: &mut Collector, removal: &Removal) -> Vec<RemovalTarget> {
    if removal
        .status
        .is_some_and(|status| removal.intent.rules_out_failure(status))
    {
        return Vec::new();
    }
    let mut targets = resolve(&collector.sysfs, removal);
    // A map may have been renamed since it was read.
    let is_stale =
        |target: &RemovalTarget| !target.sweep && !collector.sysfs.is_current(&target.info);
    if targets.is_empty() && removal.complained() || targets.iter().any(is_stale) {
        collector.sysfs.reload();
        targets = resolve(&collector.sysfs, removal);
    }
    let flushable = |target: &RemovalTarget| {
        !removal.intent.tool.is_multipath() || target.info.kind == DeviceKind::Multipath
    };
    targets.retain(|target| flushable(target) && !collector.is_excluded(&target.info));
    targets.sort_by_key(|target| (target.info.key, target.sweep));
    targets.dedup_by_key(|target| target.info.key);
    targets
}

fn resolve(sysfs: &Sysfs, removal: &Removal) -> Vec<RemovalTarget> {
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
            Wanted::AllLvm => (maps(&|info| info.kind == DeviceKind::Lvm), true),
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
            .find(|info| names_map(removal.intent.tool, &text, info))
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

//! Whether a device is in trouble. A false page gets the tool uninstalled, so each test is narrow.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::copies::Origin;
use super::propagation::swept_by_node;
use super::{Evidence, State, verdict};
use crate::census::{Device, Filesystem, Referrer, Target};
use crate::identity::{VolumePath, volume_path};
use crate::kernel::{Address, BootTime};

/// How long a failed removal keeps a device blocked that is not also leaked.
const BLOCKED_FOR: Duration = Duration::from_mins(15);
/// How many of a filesystem's mounts are looked at one by one; a storm repeats itself.
pub(super) const SAMPLE: usize = 64;

#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "these are independent facts")]
pub struct Assessment {
    pub held: bool,
    pub leaked: bool,
    pub blocked: bool,
    /// When it will cease to be blocked by itself, as one that is not leaked does.
    pub blocked_until: Option<BootTime>,
    /// Whether it is leaked in a volume's directory that the node never saw mounted.
    pub trapped: bool,
    /// Each namespace that puts it at risk, with one of its copies.
    pub endangered_by: BTreeMap<Address, Address>,
}

impl Assessment {
    pub fn state(&self) -> State {
        match self {
            Self { blocked: true, .. } => State::Blocked,
            Self { leaked: true, .. } => State::Leaked,
            _ if !self.endangered_by.is_empty() => State::AtRisk,
            Self { held: true, .. } => State::InUse,
            _ => State::Free,
        }
    }
}

/// Whether a copy of the node's mount at `path` would be left behind for good. Under a pod's
/// directory it would not: kubelet removes the directory, and that detaches every copy.
pub fn is_risky_path(path: &[u8], volume_directories: &[Vec<u8>]) -> bool {
    match volume_path(path) {
        Some(VolumePath::Staging | VolumePath::Nomad) => true,
        Some(VolumePath::Pod | VolumePath::Block) => false,
        None => volume_directories.iter().any(|directory| {
            let rest = path.strip_prefix(directory.strip_suffix(b"/").unwrap_or(directory));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(b"/"))
        }),
    }
}

impl Evidence<'_> {
    pub fn standing(&self, device: &Device) -> Assessment {
        let leaked = self.is_leaked(device);
        let expiry = self
            .last_blocking_failure(device)
            .map(|time| time + BLOCKED_FOR)
            .filter(|&expiry| leaked || self.clock.boot < expiry);
        let endangered_by = (device.filesystems.iter())
            .flat_map(|&filesystem| self.risky_copies(filesystem))
            .filter_map(|copy| Some((self.census.namespace_of(copy)?.0, copy)))
            .collect();
        Assessment {
            held: device.open_count > 0,
            leaked,
            blocked: expiry.is_some(),
            blocked_until: expiry.filter(|_| !leaked),
            trapped: leaked
                && device
                    .filesystems
                    .iter()
                    .any(|&filesystem| self.was_never_the_nodes(filesystem)),
            endangered_by,
        }
    }

    pub(super) fn filesystems<'b>(
        &'b self,
        device: &'b Device,
    ) -> impl Iterator<Item = (Address, &'b Filesystem)> {
        device
            .filesystems
            .iter()
            .filter_map(|address| Some((*address, self.census.filesystems.get(address)?)))
    }

    pub fn node_has(&self, filesystem: &Filesystem) -> bool {
        self.census.node_has_any(&filesystem.mounts)
    }

    /// Whether the node has mounted the device, or anything on top of it.
    pub(super) fn node_uses(&self, device: &Device) -> bool {
        self.stack(device).into_iter().any(|device| {
            self.filesystems(device)
                .any(|(_, found)| self.node_has(found))
        })
    }

    /// A disk is leaked with its partition, unless the node still uses another.
    pub fn is_leaked(&self, device: &Device) -> bool {
        let has_leak = |device: &Device| {
            self.filesystems(device)
                .any(|(address, found)| self.is_leak(device, address, found))
        };
        let partitions = device
            .uppers()
            .filter_map(|key| self.census.devices.get(&key));
        has_leak(device)
            || partitions
                .filter(|upper| upper.info.is_partition())
                .any(has_leak)
                && !self.node_uses(device)
    }

    fn is_leak(&self, device: &Device, address: Address, filesystem: &Filesystem) -> bool {
        if device.info.is_detached() {
            return true;
        }
        let is_image = device.info.sysfs_name.starts_with("loop") && filesystem.read_only;
        if self.node_has(filesystem)
            || is_image
            || filesystem.unborn
            || self.is_layer_of_node_root(filesystem)
        {
            return false;
        }
        if self.was_the_nodes(address) {
            return true;
        }
        let mut sample = filesystem.mounts.iter().take(SAMPLE).copied();
        let in_volume_directory = |mount| {
            self.census.is_attached(mount) && volume_path(&self.census.mounts.path(mount)).is_some()
        };
        if self.was_never_the_nodes(address) {
            return sample.any(in_volume_directory);
        }
        filesystem.mounts.is_empty()
            || sample.any(|mount| {
                !self.census.is_attached(mount)
                    || in_volume_directory(mount)
                    || self.classify(mount).origin != Origin::Own
            })
    }

    /// A live or immutable system may run on an overlay whose layers are mounted nowhere.
    fn is_layer_of_node_root(&self, filesystem: &Filesystem) -> bool {
        let node = &self.census.node;
        let roots = node.by_root.get(&node.root).into_iter().flatten();
        let root = roots
            .filter_map(|&mount| self.census.mounts.get(mount))
            .map(|mount| mount.filesystem)
            .next();
        let mut references = filesystem
            .mounts
            .iter()
            .flat_map(|&mount| self.census.references_to(Target::Mount(mount)));
        references.any(
            |found| matches!(found.referrer, Referrer::Overlay(overlay) if Some(overlay) == root),
        )
    }

    /// One refusal of a device that the node has mounted is not enough.
    fn last_blocking_failure(&self, device: &Device) -> Option<BootTime> {
        let past = self.history.devices.get(&device.info.key.number)?;
        let present = verdict::openers(self.census, device);
        let mut standing = past.attempts.iter().filter(|attempt| {
            attempt
                .openers
                .iter()
                .any(|opener| present.contains(opener))
        });
        let last = standing.next_back()?;
        (standing.next_back().is_some() || !self.node_uses(device)).then_some(last.actor.time)
    }

    /// The copies of the node's volume mounts that will outlive them.
    pub(super) fn risky_copies(&self, address: Address) -> Vec<Address> {
        let table = &self.census.mounts;
        let Some(filesystem) = self.census.filesystems.get(&address) else {
            return Vec::new();
        };
        let originals = self.census.node.mounts_of(address).iter().take(8 * SAMPLE);
        let risky =
            originals.filter(|&&mount| is_risky_path(&table.path(mount), self.volume_directories));
        let directories: FxHashSet<_> = risky
            .filter_map(|&mount| Some(table.get(mount)?.mountpoint))
            .collect();
        if directories.is_empty() {
            return Vec::new();
        }
        let swept = swept_by_node(self.census, address, &filesystem.mounts);
        let copies = filesystem.mounts.iter().copied().filter(|&mount| {
            table
                .get(mount)
                .is_some_and(|found| directories.contains(&found.mountpoint))
                && !swept.contains(&mount)
                && self.census.is_attached(mount)
                && !self.census.is_on_node(mount)
        });
        copies.collect()
    }
}

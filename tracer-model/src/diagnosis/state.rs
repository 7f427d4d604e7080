//! Whether a device or a filesystem is in trouble. A false page gets the tool uninstalled, so each
//! test is narrow.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashSet;

use crate::census::Device;
use crate::volume::{VolumeDirectory, VolumePath, is_ephemeral, volume_path};
use crate::{Basis, BootTime, ObjectId, Printable, Snapshot, State, Volume, propagation};

/// How long a failed removal keeps a device blocked that is not also leaked.
const BLOCKED_FOR: Duration = Duration::from_mins(15);
/// How many of a filesystem's mounts are looked at one by one; a storm repeats itself.
pub(super) const SAMPLE: usize = 64;

#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "these are independent facts")]
pub struct Assessment {
    pub held: bool,
    pub leaked: bool,
    /// Whether it looks leaked, on an inference alone and outside a volume directory.
    pub maybe_leaked: bool,
    /// Whether a verdict on it, or on a device on top of it, is no surer than that.
    pub is_doubtful: bool,
    pub basis: Basis,
    pub blocked: bool,
    /// When it will cease to be blocked by itself, as one that is not leaked does.
    pub blocked_until: Option<BootTime>,
    /// Whether it is leaked in a volume's directory that the node never saw mounted.
    pub trapped: bool,
    /// By the serial of each namespace that puts it at risk, one of that namespace's copies.
    pub risky_copies: BTreeMap<u64, ObjectId>,
}

impl Assessment {
    pub fn state(&self) -> State {
        State::worst([
            (State::InUse, self.held),
            (State::AtRisk, !self.risky_copies.is_empty()),
            (State::Leaked, self.leaked || self.maybe_leaked),
            (State::Blocked, self.blocked),
        ])
    }
}

/// Whether a copy of the node's mount at `path` would be left behind for good. Under a pod's
/// directory it would not: kubelet removes the directory, and that detaches every copy.
pub fn is_risky_path(path: &[u8], volume_directories: &[Printable]) -> bool {
    match volume_path(path) {
        Some(VolumePath::Staging | VolumePath::Nomad) => true,
        Some(VolumePath::Pod | VolumePath::Block) => false,
        None => (volume_directories.iter()).any(|it| crate::volume::listed::is_below(path, it)),
    }
}

/// Whether a filesystem on no device that is mounted at `path` is a persistent volume.
pub fn is_persistent_path(path: &[u8], fs_type: &str, volume_directories: &[Printable]) -> bool {
    !is_ephemeral(path, fs_type)
        && match VolumeDirectory::of(path) {
            Some(found) if found.kind == VolumePath::Pod => found.volume != Volume::default(),
            _ => is_risky_path(path, volume_directories),
        }
}

/// Of a filesystem that is on no device. Whether it is blocked is a matter of its mounts.
pub fn assess_filesystem(snapshot: &Snapshot, id: ObjectId) -> Option<Assessment> {
    let filesystem = snapshot.census.filesystems.get(&id)?;
    let verdict = snapshot.verdict_on_filesystem(id, filesystem);
    let sample = || filesystem.mounts.iter().copied().take(SAMPLE);
    // One with no mount is ending, and no device waits for that.
    let leaked = verdict.is_sure_leak() && !sample().all(|it| snapshot.is_harmless_copy(it));
    Some(Assessment {
        held: true,
        leaked,
        is_doubtful: verdict.is_doubtful,
        basis: verdict.basis,
        trapped: leaked && sample().any(|it| snapshot.looks_trapped(it)),
        risky_copies: snapshot.risky_namespaces([id]),
        ..Assessment::default()
    })
}

pub fn assess(snapshot: &Snapshot, device: &Device) -> Assessment {
    let verdict = snapshot.verdict_on(device);
    let leaked = verdict.is_sure_leak();
    let uppers = snapshot.census.stack(device).into_iter().skip(1);
    let stack: Vec<_> = uppers
        .map(|upper| snapshot.verdict_on(upper))
        .chain([verdict])
        .collect();
    let weakest = stack.iter().map(|found| found.basis).min();
    let expiry = snapshot
        .last_blocking_failure(device)
        .map(|time| time + BLOCKED_FOR)
        .filter(|&expiry| leaked || snapshot.clock.boot < expiry);
    let filesystems = || device.filesystems.iter().copied();
    let risky_copies = snapshot.risky_namespaces(filesystems());
    Assessment {
        held: device.open_count > 0,
        leaked,
        maybe_leaked: verdict.is_leak && verdict.is_doubtful,
        is_doubtful: stack.iter().any(|found| found.is_doubtful),
        basis: match expiry {
            Some(_) => Basis::Observed,
            None if verdict.is_leak => verdict.basis,
            None => weakest.unwrap_or(verdict.basis),
        },
        blocked: expiry.is_some(),
        blocked_until: expiry.filter(|_| !leaked),
        trapped: leaked && filesystems().any(|filesystem| snapshot.was_never_the_nodes(filesystem)),
        risky_copies,
    }
}

impl Snapshot {
    /// Whether a filesystem on no device is mounted as a persistent volume, or was.
    pub fn is_persistent_volume(&self, id: ObjectId) -> bool {
        let Some(filesystem) = self.census.filesystems.get(&id) else {
            return false;
        };
        let past = self.history.filesystems.get(&id);
        let mounts = filesystem.mounts.iter().take(SAMPLE);
        let paths =
            mounts.flat_map(|&it| [Some(self.census.mounts.path(it)), self.path_on_node(it)]);
        let is_persistent =
            |path: &[u8]| is_persistent_path(path, &filesystem.fs_type, &self.volume_directories);
        past.is_some_and(|it| it.was_volume(is_persistent))
            || paths.flatten().any(|it| is_persistent(&it.bytes))
    }

    fn risky_namespaces(
        &self,
        filesystems: impl IntoIterator<Item = ObjectId>,
    ) -> BTreeMap<u64, ObjectId> {
        (filesystems.into_iter())
            .flat_map(|filesystem| self.risky_copies(filesystem))
            .filter_map(|copy| Some((self.census.namespace_of(copy)?.1.serial, copy)))
            .collect()
    }

    /// Whether the node has mounted the device, or anything on top of it.
    pub(crate) fn node_uses(&self, device: &Device) -> bool {
        let mut filesystems = self.census.filesystems_on_stack(device);
        filesystems.any(|(_, found)| self.census.node_has_any(&found.mounts))
    }

    /// One refusal of a device that the node has mounted is not enough.
    fn last_blocking_failure(&self, device: &Device) -> Option<BootTime> {
        let past = self.history.devices.get(&device.info.key.number)?;
        let present = self.census.openers(device);
        let mut unresolved = past.attempts.iter().filter(|attempt| {
            attempt
                .openers
                .iter()
                .any(|opener| present.contains(opener))
        });
        let last = unresolved.next_back()?;
        (unresolved.next_back().is_some() || !self.node_uses(device)).then_some(last.actor.time)
    }

    /// The copies of the node's volume mounts that will outlive them.
    pub(crate) fn risky_copies(&self, id: ObjectId) -> Vec<ObjectId> {
        let table = &self.census.mounts;
        let Some(filesystem) = self.census.filesystems.get(&id) else {
            return Vec::new();
        };
        let originals = self.census.sample_of_node_mounts(id);
        let risky = originals.filter(|&(mount, _)| {
            is_risky_path(&table.path(mount).bytes, &self.volume_directories)
        });
        let directories: FxHashSet<_> = risky.map(|(_, mount)| mount.mountpoint).collect();
        if directories.is_empty() {
            return Vec::new();
        }
        let followers = propagation::followers(&self.census, id, filesystem);
        let copies = filesystem.mounts.iter().copied().filter(|&mount| {
            table
                .get(mount)
                .is_some_and(|found| directories.contains(&found.mountpoint))
                && !followers.contains(&mount)
                && self.census.is_attached(mount)
                && !self.census.is_on_node(mount)
        });
        copies.collect()
    }
}

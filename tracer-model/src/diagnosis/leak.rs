//! Whether a filesystem is left behind, and what that verdict rests on.

use super::copies::MountOrigin;
use super::inference::Provenance;
use super::state::{SAMPLE, is_risky_path};
use crate::census::{Device, Filesystem, Referrer, Target};
use crate::history::History;
use crate::volume::volume_path;
use crate::{Basis, ObjectId, Snapshot};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Verdict {
    pub is_leak: bool,
    pub basis: Basis,
    /// Whether it is only inferred, outside a volume directory. Nobody is paged or ended for that.
    pub is_doubtful: bool,
}

impl Verdict {
    const fn sure(is_leak: bool, basis: Basis) -> Self {
        Self {
            is_leak,
            basis,
            is_doubtful: false,
        }
    }

    pub fn is_sure_leak(self) -> bool {
        self.is_leak && !self.is_doubtful
    }

    /// That on the device: its surest leak, or else its least sure filesystem.
    fn of_all(all: impl Iterator<Item = Self>) -> Self {
        let (leaks, others): (Vec<_>, Vec<_>) = all.partition(|found| found.is_leak);
        let certainty = |found: &Self| (!found.is_doubtful, found.basis);
        (leaks.into_iter().max_by_key(certainty))
            .or_else(|| others.into_iter().min_by_key(certainty))
            .unwrap_or(Self::sure(false, Basis::Proven))
    }
}

impl Snapshot {
    /// A disk is leaked with its partition, unless the node still uses another.
    pub(crate) fn verdict_on(&self, device: &Device) -> Verdict {
        let uppers = device
            .uppers()
            .filter_map(|key| self.census.devices.get(&key));
        let partitions =
            uppers.filter(|upper| upper.info.is_partition() && !self.node_uses(device));
        Verdict::of_all(
            std::iter::once(device)
                .chain(partitions)
                .flat_map(|device| {
                    self.census.filesystems_on(device).map(|(id, found)| {
                        if device.info.is_detached() {
                            Verdict::sure(true, Basis::Proven)
                        } else if device.info.sysfs_name.starts_with("loop") && found.read_only {
                            // An image, such as a snap's, which namespaces keep as a matter of course.
                            Verdict::sure(false, Basis::Proven)
                        } else {
                            self.verdict_on_filesystem(id, found)
                        }
                    })
                }),
        )
    }

    /// Whether the device is leaked, surely enough to raise an alarm.
    pub fn is_surely_leaked(&self, device: &Device) -> bool {
        self.verdict_on(device).is_sure_leak()
    }

    /// Whether it lives on where the node has, or should have, let go of it.
    pub(crate) fn verdict_on_filesystem(&self, id: ObjectId, filesystem: &Filesystem) -> Verdict {
        // Either list can have a gap, and the other still shows the node's mount.
        if self.census.node_has_any(&filesystem.mounts)
            || !self.census.node.mounts_of(id).is_empty()
            || filesystem.unborn
            || self.is_layer_of_node_root(filesystem)
        {
            return Verdict::sure(false, Basis::Proven);
        }
        if self.has_only_strangers(id, filesystem) {
            let is_seen = filesystem
                .mounts
                .iter()
                .all(|&it| self.was_made_in_place(it));
            return Verdict::sure(
                false,
                if is_seen {
                    Basis::Observed
                } else {
                    Basis::Inferred
                },
            );
        }
        if self.was_the_nodes(id) {
            return Verdict::sure(true, Basis::Observed);
        }
        // The oldest mount says most, and kernels differ on which end of the list has it.
        let (first, rest) = filesystem
            .mounts
            .split_at(filesystem.mounts.len().min(SAMPLE / 2));
        let sample = first.iter().chain(rest.iter().rev().take(SAMPLE / 2));
        let (attached, loose): (Vec<ObjectId>, Vec<_>) =
            sample.partition(|&&mount| self.census.is_attached(mount));
        if attached.iter().any(|&mount| self.is_nested_volume(mount)) {
            return Verdict::sure(false, Basis::Inferred);
        }
        let path = |mount| self.census.mounts.path(mount).bytes;
        let is_volume = attached
            .iter()
            .any(|&mount| volume_path(&path(mount)).is_some());
        let is_trapped =
            |&mount: &ObjectId| self.was_made_in_place(mount) && self.looks_trapped(mount);
        if attached.iter().any(is_trapped) {
            return Verdict::sure(true, Basis::Observed);
        }
        if self.was_never_the_nodes(id) {
            let basis = self.basis_of_birth(id);
            return Verdict {
                is_leak: is_volume,
                basis,
                is_doubtful: basis == Basis::Inferred && !is_volume,
            };
        }
        let provenances: Vec<_> = attached
            .iter()
            .map(|&mount| self.provenance(mount))
            .collect();
        let past = self.history.filesystems.get(&id);
        if provenances
            .iter()
            .all(|&found| found == Provenance::Inherited)
            || past.is_some_and(|past| past.was_proven_leak)
        {
            return Verdict::sure(true, Basis::Proven);
        }
        let looks_inherited = |(&mount, &provenance)| {
            provenance != Provenance::Unknown || self.classify(mount).origin != MountOrigin::Own
        };
        let is_leak = is_volume
            || !provenances.contains(&Provenance::LikelyOwn)
                && (!loose.is_empty() || attached.iter().zip(&provenances).any(looks_inherited));
        Verdict {
            is_leak,
            basis: Basis::Inferred,
            is_doubtful: !attached
                .iter()
                .any(|&mount| self.may_go_on_inference(mount)),
        }
    }

    /// Whether it is a volume's mount, whose data a wrong unmount would not destroy.
    pub(crate) fn may_go_on_inference(&self, mount: ObjectId) -> bool {
        let filesystem = self
            .census
            .mounts
            .get(mount)
            .and_then(|it| self.census.filesystems.get(&it.filesystem));
        self.is_in_volume_directory(mount) && filesystem.is_none_or(|it| it.fs_type != "tmpfs")
    }

    /// In kubelet's or Nomad's, or in one that the operator has named.
    pub(crate) fn is_in_volume_directory(&self, mount: ObjectId) -> bool {
        let is_listed = |path: Vec<u8>| is_risky_path(&path, &self.volume_directories);
        volume_path(&self.census.mounts.path(mount).bytes).is_some()
            || self
                .path_on_node(mount)
                .is_some_and(|path| is_listed(path.bytes))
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
}

impl History {
    /// Remembers the leaks that the snapshot proves by their copies, and forgets that the node had
    /// a filesystem of which only [strangers](Snapshot::strangers) are left.
    pub fn keep_proofs(&mut self, snapshot: &Snapshot) {
        let census = &snapshot.census;
        for (&id, filesystem) in census.filesystems.iter().filter(|_| census.gaps.is_empty()) {
            // One that is in no namespace may be on its way into one.
            let has_copy = filesystem
                .mounts
                .iter()
                .any(|&mount| census.is_attached(mount));
            if let Some(past) = self.filesystems.get_mut(&id).filter(|_| has_copy) {
                let verdict = snapshot.verdict_on_filesystem(id, filesystem);
                past.was_proven_leak |= verdict.is_leak && verdict.basis == Basis::Proven;
                if snapshot.has_only_strangers(id, filesystem) {
                    self.filesystems.remove(&id);
                }
            }
        }
    }
}

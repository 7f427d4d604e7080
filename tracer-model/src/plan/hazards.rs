//! What makes one copy unsafe or impossible to unmount.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Goal, Reason};
use crate::census::{Attachment, Mount, Target};
use crate::diagnosis::copies::MountOrigin;
use crate::diagnosis::inference::Provenance;
use crate::propagation::{Position, Unmount};
use crate::volume::volume_path;
use crate::{Basis, ObjectId, Snapshot};

pub(super) struct Hazards<'a> {
    snapshot: &'a Snapshot,
    goal: Goal,
    planned: FxHashSet<ObjectId>,
    /// The unmounts that would reach a mount outside the plan.
    occupied: FxHashSet<Unmount>,
    /// For each namespace and filesystem, the directories on which it is mounted.
    directories: FxHashMap<(Attachment, ObjectId), FxHashSet<ObjectId>>,
    strangers: FxHashSet<ObjectId>,
}

impl<'a> Hazards<'a> {
    pub fn new(snapshot: &'a Snapshot, mounts: &[ObjectId], goal: Goal) -> Self {
        let table = &snapshot.census.mounts;
        let planned: FxHashSet<_> = mounts.iter().copied().collect();
        let mountpoints: FxHashSet<_> = mounts
            .iter()
            .filter_map(|&mount| Some(table.get(mount)?.mountpoint))
            .collect();
        let others = mountpoints.iter().flat_map(|&it| snapshot.mounts_on(it));
        let occupied = others
            .filter(|(_, id)| !planned.contains(id))
            .filter_map(|&(_, id)| Position::of(table, id))
            .flat_map(|position| position.receives(table));
        let mut directories: FxHashMap<_, FxHashSet<_>> = FxHashMap::default();
        for (_, base) in mounts.iter().filter_map(|&mount| snapshot.base(mount)) {
            directories
                .entry((base.attachment, base.filesystem))
                .or_default()
                .insert(base.mountpoint);
        }
        Self {
            snapshot,
            goal,
            occupied: occupied.collect(),
            planned,
            directories,
            strangers: snapshot
                .filesystems_of(mounts)
                .into_iter()
                .flat_map(|it| snapshot.strangers(it))
                .collect(),
        }
    }

    /// `is_volume` if its path is a volume's.
    pub fn of(&self, id: ObjectId, is_volume: bool) -> Option<Reason> {
        let (snapshot, census) = (self.snapshot, &self.snapshot.census);
        let table = &census.mounts;
        let mount = table.get(id)?;
        let foreign = || {
            table
                .children_of(id)
                .iter()
                .filter(|child| !self.planned.contains(child))
        };
        let sent = Position::of(table, id).and_then(|position| position.sends(table));
        if mount.attachment == Attachment::Internal {
            Some(Reason::OverlayLayer)
        } else if !census.is_attached(id) {
            Some(Reason::Unreachable)
        } else if snapshot.census.is_at_root(id) {
            Some(Reason::NamespaceRoot)
        } else if self.may_be_own(id, mount, is_volume) {
            Some(Reason::OwnVolume)
        } else if !census.references_to(Target::Mount(id)).is_empty() {
            Some(Reason::Busy)
        } else if mount.is_locked() {
            Some(Reason::Locked)
        } else if foreign().any(|&child| table.covers_parent(child)) || self.is_hidden(id) {
            Some(Reason::Covered)
        } else if foreign().next().is_some() {
            Some(Reason::MountsBelow)
        } else {
            sent.filter(|sent| self.occupied.contains(sent))
                .map(|_| Reason::Propagates)
        }
    }

    fn may_be_own(&self, id: ObjectId, mount: &Mount, is_volume: bool) -> bool {
        let snapshot = self.snapshot;
        if self.goal == Goal::AtRisk {
            // It stands where the node's own mount of the filesystem does.
            return snapshot.was_made_in_place(id);
        }
        if snapshot.is_nested_volume(id) || self.strangers.contains(&id) {
            return true;
        }
        // A trapped volume is as much left behind as a copy: its plugin has lost track of it.
        if is_volume && !snapshot.census.is_container_root(mount.parent) {
            return false;
        }
        if !is_volume
            && (snapshot.was_made_in_place(id) || snapshot.was_never_the_nodes(mount.filesystem))
        {
            return true;
        }
        let origin = snapshot.classify(id).origin;
        if origin != MountOrigin::Own && self.was_seen_copied(id, mount) {
            return false;
        }
        if snapshot.provenance(id) == Provenance::LikelyOwn {
            return true;
        }
        // A namespace that kept the node's root has no root of its own to give away its own binds.
        // If it has the filesystem on two directories, only history can say that both are copies.
        let several = self
            .directories
            .get(&(mount.attachment, mount.filesystem))
            .is_some_and(|found| found.len() > 1);
        origin != MountOrigin::CameAlong || several && !snapshot.is_in_container(id)
    }

    fn was_seen_copied(&self, id: ObjectId, mount: &Mount) -> bool {
        self.snapshot.node_had_it_there(mount)
            || self.was_always_watched(id, mount)
                && self.snapshot.classify(id).origin >= MountOrigin::Unsure
    }

    /// The agent would have seen the workload make this mount, if it has seen all of its life.
    fn was_always_watched(&self, id: ObjectId, mount: &Mount) -> bool {
        let snapshot = self.snapshot;
        let namespace = snapshot.census.namespace_of(id);
        let creation = namespace.and_then(|(_, found)| snapshot.namespace_creation(found));
        let whole_since = snapshot.history.whole_since(mount.filesystem);
        // The probes do not see every mount of a filesystem that is on no device.
        creation.is_some_and(|created| created.time > whole_since)
            && snapshot.census.device_of(mount.filesystem).is_some()
    }

    /// What it rests on that the workload does not need this mount.
    pub fn basis(&self, id: ObjectId) -> Basis {
        let snapshot = self.snapshot;
        let Some((id, base)) = snapshot.base(id) else {
            return Basis::Inferred;
        };
        let (is_observed, is_proven) = match self.goal {
            Goal::Free if snapshot.was_never_the_nodes(base.filesystem) => {
                return snapshot.basis_of_birth(base.filesystem);
            }
            Goal::Free => (self.was_seen_copied(id, base), false),
            // No workload mounts a volume for itself on the very directory that kubelet or Nomad has.
            Goal::AtRisk => (
                self.was_always_watched(id, base),
                (snapshot.path_on_node(id)).is_some_and(|path| volume_path(&path.bytes).is_some()),
            ),
        };
        if is_observed {
            Basis::Observed
        } else if is_proven || snapshot.provenance(id) == Provenance::Inherited {
            Basis::Proven
        } else {
            Basis::Inferred
        }
    }

    fn is_hidden(&self, id: ObjectId) -> bool {
        let table = &self.snapshot.census.mounts;
        // A planned mount on top of a planned one is unmounted first.
        let goes_first = |cover: &ObjectId| {
            let parent = table
                .get(*cover)
                .map(|found| found.parent)
                .unwrap_or_default();
            self.planned.contains(cover)
                && self.planned.contains(&parent)
                && table.covers_parent(*cover)
        };
        !self.snapshot.covers_of(id).all(|cover| goes_first(&cover))
    }
}

//! What makes one copy unsafe or impossible to unmount.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Reason, Witness};
use crate::census::{Attachment, Mount, Target};
use crate::diagnosis::Evidence;
use crate::diagnosis::copies::Origin;
use crate::identity::volume_path;
use crate::kernel::Address;

pub(super) struct Hazards<'a> {
    evidence: &'a Evidence<'a>,
    witness: &'a Witness,
    planned: FxHashSet<Address>,
    /// The peer groups and directories at which an unmount would hit a mount outside the plan.
    occupied: FxHashSet<(u32, Address)>,
    /// For each namespace and filesystem, the directories on which it is mounted.
    directories: FxHashMap<(Attachment, Address), FxHashSet<Address>>,
}

impl<'a> Hazards<'a> {
    pub fn new(evidence: &'a Evidence<'a>, mounts: &[Address], witness: &'a Witness) -> Self {
        let table = &evidence.census.mounts;
        let planned: FxHashSet<_> = mounts.iter().copied().collect();
        let mountpoints: FxHashSet<_> = mounts
            .iter()
            .filter_map(|&mount| Some(table.get(mount)?.mountpoint))
            .collect();
        let others = table.mounts.iter().filter(|&(at, mount)| {
            mountpoints.contains(&mount.mountpoint) && mount.parent != *at && !planned.contains(at)
        });
        let occupied = others.flat_map(|(_, mount)| {
            table
                .senders(mount.parent)
                .map(|group| (group, mount.mountpoint))
        });
        let mut directories: FxHashMap<_, FxHashSet<_>> = FxHashMap::default();
        for (_, base) in mounts.iter().filter_map(|&mount| evidence.base(mount)) {
            directories
                .entry((base.attachment, base.filesystem))
                .or_default()
                .insert(base.mountpoint);
        }
        Self {
            evidence,
            witness,
            occupied: occupied.collect(),
            planned,
            directories,
        }
    }

    pub fn of(&self, address: Address) -> Option<Reason> {
        let (evidence, census) = (self.evidence, self.evidence.census);
        let table = &census.mounts;
        let mount = table.get(address)?;
        let foreign = || {
            table
                .children_of(address)
                .iter()
                .filter(|child| !self.planned.contains(child))
        };
        let group = table.get(mount.parent).map_or(0, |parent| parent.group);
        Some(match () {
            () if mount.attachment == Attachment::Internal => Reason::OverlayLayer,
            () if !census.is_attached(address) => Reason::Unreachable,
            () if evidence.is_at_root(address) => Reason::NamespaceRoot,
            () if self.witness.own_mounts.contains(&mount.id)
                || self.may_be_own(address, mount) =>
            {
                Reason::OwnVolume
            }
            () if !census.references_to(Target::Mount(address)).is_empty() => Reason::Busy,
            () if mount.is_locked() => Reason::Locked,
            () if foreign().any(|&child| table.covers_parent(child)) || self.is_hidden(address) => {
                Reason::Covered
            }
            () if foreign().next().is_some() => Reason::MountsBelow,
            () if self.occupied.contains(&(group, mount.mountpoint)) => Reason::Propagates,
            () => return None,
        })
    }

    fn may_be_own(&self, address: Address, mount: &Mount) -> bool {
        let (evidence, census) = (self.evidence, self.evidence.census);
        if volume_path(&census.mounts.path(address)).is_some()
            && !evidence.is_container_root(mount.parent)
        {
            return false;
        }
        let origin = evidence.classify(address).origin;
        if origin != Origin::Own && self.witness.copies.contains(&mount.id) {
            return false;
        }
        // A namespace that kept the node's root has no root of its own to give away its own binds.
        // If it has the filesystem on two directories, only a witness can say that both are copies.
        let in_container = census
            .mounts
            .lineage(address)
            .any(|(at, found)| found.parent != at && evidence.is_container_root(at));
        let several = self
            .directories
            .get(&(mount.attachment, mount.filesystem))
            .is_some_and(|found| found.len() > 1);
        origin != Origin::CameAlong || several && !in_container
    }

    fn is_hidden(&self, address: Address) -> bool {
        let table = &self.evidence.census.mounts;
        // A planned mount on top of a planned one is unmounted first.
        let goes_first = |cover: &Address| {
            let parent = table
                .get(*cover)
                .map(|found| found.parent)
                .unwrap_or_default();
            self.planned.contains(cover)
                && self.planned.contains(&parent)
                && table.covers_parent(*cover)
        };
        !table
            .covers_on_the_way(address)
            .all(|cover| goes_first(&cover))
    }
}

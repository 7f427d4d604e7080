//! Telling a copy from a workload's own mount with no history, by what the kernel still shows.

use super::copies::MountOrigin;
use crate::census::{Mount, Namespace};
use crate::volume::{VolumePath, volume_path};
use crate::{Cause, ObjectId, Snapshot, propagation};

/// Who put a mount into a namespace other than the node's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Provenance {
    /// Not the workload: it was there from the start.
    Inherited,
    /// Its filesystem is older than the container. The runtime may have mounted it, as LXC does.
    LikelyInherited,
    /// Its filesystem is newer than the workload.
    LikelyOwn,
    Unknown,
}

impl Snapshot {
    pub(crate) fn provenance(&self, mount: ObjectId) -> Provenance {
        let found = self.base(mount).zip(self.census.attached_to(mount));
        let Some(((id, base), (home, namespace))) = found else {
            return Provenance::Unknown;
        };
        if self.census.is_at_root(id) {
            return Provenance::Unknown;
        }
        // A new namespace's count is zero, and only a copy is ever locked. See `copy_mnt_ns` in
        // <https://github.com/torvalds/linux/blob/v6.12/fs/namespace.c>.
        // On Linux 7.3 a change of propagation moves the count too, which only costs the proof.
        if namespace.changes == 0 || base.is_locked() {
            return Provenance::Inherited;
        }
        // A FUSE daemon mounts its filesystem where it runs.
        let mut daemons = self.census.daemons_of(base.filesystem);
        if daemons.any(|daemon| daemon.namespace == home) {
            return Provenance::LikelyOwn;
        }
        let copy = self.classify(id);
        let is_newer = match self.is_newer_than_container(id, base, namespace) {
            Some(false) if copy.origin == MountOrigin::CameAlong || self.is_declared(id) => {
                return Provenance::Inherited;
            }
            Some(false) => return Provenance::LikelyInherited,
            Some(true) => true,
            None => self.is_newer_than_members(base, namespace),
        };
        // Where the node's mounts arrive, a newer one may have, and a child then kept it.
        if is_newer && copy.cause != Cause::ChildMount && !self.precedes_a_copy(id, base) {
            Provenance::LikelyOwn
        } else {
            Provenance::Unknown
        }
    }

    /// Whether a plugin seems to have mounted a volume that never reached the node. The probes see
    /// the start only of filesystems on block devices, so for any other this is all there is to go by.
    pub(super) fn looks_trapped(&self, mount: ObjectId) -> bool {
        let Some((id, base)) = self.base(mount) else {
            return false;
        };
        if self.was_the_nodes(base.filesystem) || self.census.device_of(base.filesystem).is_some() {
            return false;
        }
        let kind = volume_path(&self.census.mounts.path(id).bytes);
        kind.is_some()
            && match self.provenance(id) {
                _ if self.was_made_in_place(id) => true,
                Provenance::LikelyOwn => true,
                // Nomad leaves the propagation of a plugin's directory to its task drivers, and
                // some get it wrong.
                Provenance::Unknown => {
                    kind == Some(VolumePath::Nomad) && !self.precedes_a_copy(id, base)
                }
                Provenance::Inherited | Provenance::LikelyInherited => false,
            }
    }

    /// Whether it is a volume of a kubelet that runs in a container, as in kind.
    pub(crate) fn is_nested_volume(&self, mount: ObjectId) -> bool {
        let census = &self.census;
        census
            .attached_to(mount)
            .is_some_and(|(_, it)| it.has_orchestrator)
            && volume_path(&census.mounts.path(mount).bytes).is_some()
            && census
                .mounts
                .get(mount)
                .is_some_and(|it| match census.device_of(it.filesystem) {
                    Some(_) => !self.was_the_nodes(it.filesystem),
                    // The node may have had another directory of the same export.
                    None => !self.node_had_it_there(it),
                })
            && self.provenance(mount) != Provenance::Inherited
    }

    /// A runtime mounts a container's `/proc` before the workload can mount anything.
    fn is_newer_than_container(
        &self,
        id: ObjectId,
        mount: &Mount,
        namespace: &Namespace,
    ) -> Option<bool> {
        let filesystem = self.census.filesystems.get(&mount.filesystem)?;
        let is_newer = filesystem.age.superblock? > namespace.age.superblock?;
        self.is_in_container(id).then_some(is_newer)
    }

    /// The reverse says nothing: the process that mounted it may have exited.
    fn is_newer_than_members(&self, mount: &Mount, namespace: &Namespace) -> bool {
        let filesystem = self.census.filesystems.get(&mount.filesystem);
        let times = filesystem.and_then(|found| found.age.task.zip(namespace.age.task));
        times.is_some_and(|(mounted, started)| mounted > started)
    }

    /// A mount's children are listed as they came. Under a parent that hears nothing from the node,
    /// one of the node's mounts most likely came with the namespace, and so did all before it. It is
    /// no proof: a workload can mount the same filesystem on the same directory again.
    fn precedes_a_copy(&self, id: ObjectId, mount: &Mount) -> bool {
        let (table, node) = (&self.census.mounts, &self.census.node);
        if propagation::senders(table, mount.parent).any(|group| node.senders.contains(&group)) {
            return false;
        }
        let siblings = table.children_of(mount.parent).iter();
        let later = siblings.skip_while(|&&sibling| sibling != id).skip(1);
        later.filter_map(|&id| table.get(id)).any(|sibling| {
            let mut originals = self.census.node_mountpoints(sibling.filesystem);
            originals.any(|directory| directory == sibling.mountpoint)
        })
    }

    /// Whether the runtime lists a bind from the node at this very path.
    pub(super) fn is_declared(&self, mount: ObjectId) -> bool {
        let task =
            (self.census.namespace_of(mount)).and_then(|(id, _)| self.census.first_task_of(id));
        let workload = task.and_then(|task| self.workload_of(task));
        workload.is_some_and(|found| found.declares(&self.census.mounts.path(mount).printable()))
    }
}

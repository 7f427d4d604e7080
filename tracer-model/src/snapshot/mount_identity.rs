//! Knowing a mount again, in a later census or in another process's.
//!
//! Before Linux 6.8 a mount's id is reused at once, so only a namespace that has not changed at all
//! proves that a mount is the same. A namespace with copies of the node's mounts changes whenever
//! a pod goes. That proof is therefore asked for only where a mistake could destroy data.

use super::Snapshot;
use crate::{DeviceNumber, MountId, ObjectId};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MountIdentity {
    namespace_serial: u64,
    id: MountId,
    serial: u64,
    filesystem: DeviceNumber,
    path: Vec<u8>,
    namespace_changes: u64,
    needs_unchanged_namespace: bool,
}

impl MountIdentity {
    /// No two mounts of one census have the same.
    pub fn key(&self) -> (u64, MountId) {
        (self.namespace_serial, self.id)
    }

    pub fn is(&self, earlier: &Self) -> bool {
        self.is_like(earlier)
            && (!self.needs_unchanged_namespace
                || self.namespace_changes == earlier.namespace_changes)
    }

    /// Whether it is that mount, or one of the same filesystem that has taken its path and its id.
    pub fn is_like(&self, earlier: &Self) -> bool {
        self.key() == earlier.key()
            && self.serial == earlier.serial
            && self.filesystem == earlier.filesystem
            && self.path == earlier.path
    }
}

impl Snapshot {
    /// `None` for a mount that is in no namespace.
    pub(crate) fn identity(&self, id: ObjectId) -> Option<MountIdentity> {
        let census = &self.census;
        let (mount, (_, namespace)) = (census.mounts.get(id)?, census.attached_to(id)?);
        Some(MountIdentity {
            namespace_serial: namespace.serial,
            id: mount.id,
            serial: mount.serial,
            filesystem: census.filesystems.get(&mount.filesystem)?.device,
            path: census.mounts.path(id).bytes,
            namespace_changes: namespace.changes,
            needs_unchanged_namespace: mount.unique_id().is_none() && !self.may_go_on_inference(id),
        })
    }
}

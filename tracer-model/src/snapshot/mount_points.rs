//! The mounts of a census by the directory that each is on. In a drain each copy has hundreds of
//! siblings, too many to go through for every one.

use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::Snapshot;
use crate::ObjectId;

/// For each directory, the parent and the address of each mount on it, in that order.
pub type MountPoints = OnceLock<FxHashMap<ObjectId, Vec<(ObjectId, ObjectId)>>>;

impl Snapshot {
    /// In any namespace, each after its parent.
    pub(crate) fn mounts_on(&self, directory: ObjectId) -> &[(ObjectId, ObjectId)] {
        let all = self.mount_points.get_or_init(|| {
            let mut all: FxHashMap<_, Vec<_>> = FxHashMap::default();
            for (&id, mount) in &self.census.mounts.mounts {
                if mount.parent != id {
                    all.entry(mount.mountpoint)
                        .or_default()
                        .push((mount.parent, id));
                }
            }
            for mounts in all.values_mut() {
                mounts.sort_unstable();
            }
            all
        });
        all.get(&directory).map_or(&[], Vec::as_slice)
    }

    /// [`MountTable::covers_on_the_way`](crate::census::MountTable::covers_on_the_way), in any order.
    pub(crate) fn covers_of(&self, id: ObjectId) -> impl Iterator<Item = ObjectId> {
        let table = &self.census.mounts;
        let attached = table.lineage(id).filter(|(at, mount)| mount.parent != *at);
        attached.flat_map(move |(at, mount)| {
            let siblings = table.directories(mount.mountpoint).flat_map(|directory| {
                let all = self.mounts_on(directory);
                let first = all.partition_point(|&(parent, _)| parent < mount.parent);
                all[first..]
                    .iter()
                    .take_while(|&&(parent, _)| parent == mount.parent)
            });
            siblings
                .map(|&(_, sibling)| sibling)
                .filter(move |&it| it != at)
        })
    }
}

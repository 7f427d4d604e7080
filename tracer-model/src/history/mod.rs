//! When things happened and who did them. It is bounded, may have holes, and never says who holds
//! a device now: that is the census's job.

mod devices;
mod excerpt;
mod failed_unmounts;
mod filesystems;
mod losses;
mod tool;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub use devices::{Attempt, DeviceHistory, MAX_OPENERS, Open, Opener};
pub use failed_unmounts::FailedUnmount;
pub use filesystems::{FilesystemHistory, Sighting};
pub use losses::Loss;
pub use tool::Tool;

use crate::census::Census;
use crate::snapshot::stored::{cgroups, command, entries};
use crate::{
    BootTime, DeviceNumber, Gap, MountId, NamespaceInode, ObjectId, Pid, Workload, until_nul,
};

/// The kernel hands out the lowest free id, so tables by id grow with the node, not with time.
const MAX_ENTRIES: usize = 16_384;

/// A task's path in each cgroup hierarchy, other than the root.
pub type Cgroups = Arc<[Vec<u8>]>;

/// Who did something, and when.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Actor {
    pub time: BootTime,
    pub pid: Pid,
    #[serde(with = "command")]
    pub command: [u8; 16],
    /// The state file has these, and a snapshot has `workload` in their place.
    #[serde(default, with = "cgroups", skip_serializing_if = "<[_]>::is_empty")]
    pub cgroups: Cgroups,
    /// What its cgroups stand for. It is looked up only for a snapshot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<Arc<Workload>>,
}

impl Actor {
    pub fn command(&self) -> &[u8] {
        until_nul(&self.command)
    }
}

/// A mount or unmount, with what decides whether the node saw it too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MountEvent {
    pub namespace: NamespaceInode,
    pub parent_group: u32,
    pub actor: Actor,
}

/// The making of one mount, or of the top of a tree of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MountCreation {
    pub mount: ObjectId,
    pub event: MountEvent,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NamespaceCreation {
    pub serial: u64,
    pub actor: Actor,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    /// When the first agent of this boot began to record it; `None` if no agent runs, even
    /// if the last has left the rest.
    pub since: Option<BootTime>,
    #[serde(with = "entries")]
    pub devices: FxHashMap<DeviceNumber, DeviceHistory>,
    #[serde(with = "entries")]
    pub filesystems: FxHashMap<ObjectId, FilesystemHistory>,
    #[serde(with = "entries")]
    pub mounts: FxHashMap<MountId, MountCreation>,
    #[serde(with = "entries")]
    pub namespaces: FxHashMap<NamespaceInode, NamespaceCreation>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_unmounts: Vec<FailedUnmount>,
    /// Since when no mount has been missed, for a filesystem that has no such time of its own.
    pub whole_since: BootTime,
}

impl History {
    /// Set while anything new would go unrecorded.
    pub fn gap(&self) -> Option<Gap> {
        (self.filesystems.len().max(self.mounts.len()) >= MAX_ENTRIES).then_some(Gap::HistoryFull)
    }

    /// Whether it is time to drop the mounts that went with their namespace or their tree, which no
    /// event tells.
    pub fn has_many_mounts(&self) -> bool {
        self.mounts.len() >= MAX_ENTRIES / 2
    }

    pub fn namespace_created(&mut self, inode: NamespaceInode, creation: NamespaceCreation) {
        // No event tells which namespace has ended, and its maker is only a detail of a report.
        if self.namespaces.len() >= MAX_ENTRIES {
            let mut serials: Vec<_> = self.namespaces.values().map(|it| it.serial).collect();
            let (_, &mut middle, _) = serials.select_nth_unstable(MAX_ENTRIES / 2);
            self.namespaces.retain(|_, it| it.serial > middle);
        }
        self.namespaces.insert(inode, creation);
    }

    pub fn device_added(&mut self, number: DeviceNumber, time: BootTime) {
        *self.device(number) = DeviceHistory {
            added: Some(time),
            ..DeviceHistory::default()
        };
    }

    pub fn device(&mut self, number: DeviceNumber) -> &mut DeviceHistory {
        self.devices.entry(number).or_default()
    }

    /// Notes what a census that began at `time` has seen: the node's mounts, and which openers have
    /// gone.
    pub fn learn(&mut self, census: &Census, time: BootTime) {
        for (key, device) in &census.devices {
            let living = census.filesystems_on(device);
            for (id, found) in living.filter(|(_, found)| !found.dying) {
                let first = census.node.mounts_of(id).first();
                let sighting = Sighting {
                    id,
                    generation: found.generation,
                    devices: [key.number, found.device],
                    node_mountpoints: census.node_mountpoints(id).collect(),
                    node_roots: Vec::new(),
                    node_path: first.map(|&mount| census.mounts.path(mount).printable()),
                };
                self.saw(sighting, time);
            }
            if let Some(past) = self
                .devices
                .get_mut(&key.number)
                .filter(|_| census.gaps.is_empty())
            {
                past.saw_openers(&census.openers(device), time);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_namespaces_make_way_and_leave_no_gap() {
        let mut history = History::default();
        for index in 0..100_000 {
            let (serial, actor) = (index.into(), Actor::default());
            history.namespace_created(NamespaceInode(index), NamespaceCreation { serial, actor });
            assert!(history.namespaces.len() <= MAX_ENTRIES && history.gap().is_none());
        }
        assert!((95_000..100_000).all(|it| history.namespaces.contains_key(&NamespaceInode(it))));
    }
}

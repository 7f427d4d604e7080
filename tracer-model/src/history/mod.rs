//! When things happened and who did them. It is bounded, may have holes, and never says who holds
//! a device now: that is the census's job.

mod devices;
mod excerpt;
mod tool;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub use devices::{Attempt, DeviceHistory, MAX_OPENERS, Open, Opener};
pub use tool::Tool;

use crate::census::Census;
use crate::snapshot::stored::{command, entries};
use crate::{BootTime, DeviceNumber, MountId, NamespaceInode, ObjectId, Pid, Workload, until_nul};

/// The kernel hands out the lowest free id, so tables by id grow with the node, not with time.
const MAX_ENTRIES: usize = 16_384;
const MAX_EVENTS: usize = 16;

/// A task's path in each cgroup hierarchy, other than the root.
pub type Cgroups = Arc<[Vec<u8>]>;

/// Who did something, and when.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Actor {
    pub time: BootTime,
    pub pid: Pid,
    #[serde(with = "command")]
    pub command: [u8; 16],
    #[serde(skip)]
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FilesystemHistory {
    pub devices: Vec<DeviceNumber>,
    /// Set if every mount of it since its first has been seen.
    pub born: Option<Actor>,
    /// The directories on which a census has found the node to have it mounted.
    pub node_mountpoints: Vec<ObjectId>,
    /// The latest from each place, oldest first.
    pub mounts: Vec<MountEvent>,
    pub unmounts: Vec<MountEvent>,
    pub released: Option<Actor>,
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
    /// When the agent began to record it; `None` without an agent.
    pub since: Option<BootTime>,
    #[serde(with = "entries")]
    pub devices: FxHashMap<DeviceNumber, DeviceHistory>,
    #[serde(with = "entries")]
    pub filesystems: FxHashMap<ObjectId, FilesystemHistory>,
    #[serde(with = "entries")]
    pub mounts: FxHashMap<MountId, MountCreation>,
    #[serde(with = "entries")]
    pub namespaces: FxHashMap<NamespaceInode, NamespaceCreation>,
    /// When events were last lost.
    pub whole_since: BootTime,
}

fn insert_bounded<K: std::hash::Hash + Eq, V>(table: &mut FxHashMap<K, V>, key: K, value: V) {
    if table.len() < MAX_ENTRIES || table.contains_key(&key) {
        table.insert(key, value);
    }
}

impl MountEvent {
    /// Returns whether an older entry had to go.
    fn add_to(self, events: &mut Vec<Self>) -> bool {
        let same = |known: &Self| {
            (known.namespace, known.parent_group) == (self.namespace, self.parent_group)
        };
        if let Some(last) = events.last_mut().filter(|last| same(last)) {
            *last = self;
            return false;
        }
        let replaced = events.iter().position(same);
        // The first entry stays: it is usually the node's own.
        let evicted = (replaced.is_none() && events.len() == MAX_EVENTS).then_some(1);
        if let Some(index) = replaced.or(evicted) {
            events.remove(index);
        }
        events.push(self);
        evicted.is_some()
    }
}

impl History {
    pub fn filesystem_created(&mut self, filesystem: ObjectId, device: DeviceNumber, actor: Actor) {
        let past = FilesystemHistory {
            devices: vec![device],
            born: Some(actor),
            ..FilesystemHistory::default()
        };
        insert_bounded(&mut self.filesystems, filesystem, past);
    }

    /// `on` is the filesystem and its device, if it has one.
    pub fn mounted(
        &mut self,
        id: MountId,
        creation: MountCreation,
        on: Option<(ObjectId, DeviceNumber)>,
    ) {
        if let Some(past) = on.map(|on| self.filesystem(on))
            && creation.event.clone().add_to(&mut past.mounts)
        {
            past.born = None;
        }
        insert_bounded(&mut self.mounts, id, creation);
    }

    pub fn unmounted(
        &mut self,
        id: MountId,
        event: MountEvent,
        on: Option<(ObjectId, DeviceNumber)>,
    ) {
        if let Some(on) = on {
            event.add_to(&mut self.filesystem(on).unmounts);
        }
        self.mounts.remove(&id);
    }

    pub fn namespace_created(&mut self, inode: NamespaceInode, creation: NamespaceCreation) {
        insert_bounded(&mut self.namespaces, inode, creation);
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

    fn filesystem(
        &mut self,
        (filesystem, device): (ObjectId, DeviceNumber),
    ) -> &mut FilesystemHistory {
        let new = || FilesystemHistory {
            devices: vec![device],
            ..FilesystemHistory::default()
        };
        self.filesystems.entry(filesystem).or_insert_with(new)
    }

    pub fn filesystem_released(
        &mut self,
        filesystem: ObjectId,
        device: DeviceNumber,
        actor: Actor,
    ) {
        let mut past = self.filesystems.remove(&filesystem).unwrap_or_default();
        past.released = Some(actor);
        // btrfs's own number is anonymous; a census adds those of its devices.
        past.devices.push(device);
        past.devices.retain(|device| device.major != 0);
        for &device in &past.devices {
            self.device(device)
                .keep_openers(|&opener| opener != Opener::Filesystem(filesystem));
        }
        if let Some(&first) = past.devices.first() {
            self.device(first).released = Some(Box::new(past));
        }
    }

    /// Notes what a census has seen: the node's mounts, and which openers have gone.
    pub fn learn(&mut self, census: &Census, now: BootTime) {
        for (key, device) in &census.devices {
            for &filesystem in &device.filesystems {
                self.saw(filesystem, key.number, census.node_mountpoints(filesystem));
            }
            if let Some(past) = self
                .devices
                .get_mut(&key.number)
                .filter(|_| census.gaps.is_empty())
            {
                past.saw_openers(&census.openers(device), now);
            }
        }
    }

    /// Notes on which directories the node has a filesystem mounted.
    pub fn saw(
        &mut self,
        filesystem: ObjectId,
        device: DeviceNumber,
        node_mountpoints: impl IntoIterator<Item = ObjectId>,
    ) {
        let past = self.filesystems.entry(filesystem).or_default();
        for mountpoint in node_mountpoints.into_iter().take(MAX_EVENTS) {
            past.node_mountpoints.retain(|&known| known != mountpoint);
            past.node_mountpoints.insert(0, mountpoint);
        }
        past.node_mountpoints.truncate(2 * MAX_EVENTS);
        if !past.devices.contains(&device) {
            past.devices.push(device);
        }
    }

    /// After lost events, drops whatever a missed one could have made wrong.
    pub fn distrust(&mut self, now: BootTime) {
        self.mounts = FxHashMap::default();
        self.whole_since = now;
        for past in self.filesystems.values_mut() {
            past.born = None;
        }
        for past in self.devices.values_mut() {
            past.opens.clear();
            past.claim = None;
        }
    }
}

//! When things happened and who did them. It is bounded, may have holes, and never says who holds
//! a device now: that is the census's job.

mod devices;
mod intent;
mod removals;

use rustc_hash::FxHashMap;

pub use devices::{Attempt, DeviceHistory, MAX_OPENERS, Open, Opener};
pub use intent::{Intent, Tool, Wanted};
pub use removals::{Removal, Removals};

use crate::census::Cgroups;
use crate::kernel::event::{self, What};
use crate::kernel::{Address, BootTime, DeviceNumber, MountId, NamespaceInode, Pid};
use crate::text::until_nul;

/// The kernel hands out the lowest free id, so tables by id grow with the node, not with time.
const MAX_ENTRIES: usize = 16_384;
const MAX_EVENTS: usize = 16;

/// Who did something, and when.
#[derive(Clone, Debug, Default)]
pub struct Actor {
    pub time: BootTime,
    pub pid: Pid,
    pub command: [u8; 16],
    pub cgroups: Cgroups,
}

impl Actor {
    pub fn command(&self) -> &[u8] {
        until_nul(&self.command)
    }

    #[cfg(test)]
    pub fn sample(pid: u32, name: &str) -> Self {
        let mut command = [0; 16];
        command[..name.len()].copy_from_slice(name.as_bytes());
        Self {
            pid: Pid(pid),
            command,
            ..Self::default()
        }
    }
}

/// A mount or unmount, with what decides whether the node saw it too.
#[derive(Clone, Debug)]
pub struct MountEvent {
    pub namespace: NamespaceInode,
    pub parent_group: u32,
    pub actor: Actor,
}

#[derive(Debug, Default)]
pub struct FilesystemHistory {
    pub devices: Vec<DeviceNumber>,
    /// Set if every mount of it since its first has been seen.
    pub born: Option<Actor>,
    /// The directories on which a census has found the node to have it mounted.
    pub node_mountpoints: Vec<Address>,
    /// The latest from each place, oldest first.
    pub mounts: Vec<MountEvent>,
    pub unmounts: Vec<MountEvent>,
    pub released: Option<Actor>,
}

/// The making of one mount, or of the top of a tree of them.
#[derive(Debug)]
pub struct MountCreation {
    pub address: Address,
    pub event: MountEvent,
}

#[derive(Debug)]
pub struct NamespaceCreation {
    pub serial: u64,
    pub actor: Actor,
}

#[derive(Debug, Default)]
pub struct History {
    pub devices: FxHashMap<DeviceNumber, DeviceHistory>,
    pub filesystems: FxHashMap<Address, FilesystemHistory>,
    pub mounts: FxHashMap<MountId, MountCreation>,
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
    fn of(mount: &event::Mount, actor: Actor) -> Self {
        Self {
            namespace: mount.namespace,
            parent_group: mount.parent_group,
            actor,
        }
    }

    /// Returns whether an older entry had to go.
    fn add_to(self, reaches: &mut Vec<Self>) -> bool {
        let same = |known: &Self| {
            (known.namespace, known.parent_group) == (self.namespace, self.parent_group)
        };
        if let Some(last) = reaches.last_mut().filter(|last| same(last)) {
            *last = self;
            return false;
        }
        let replaced = reaches.iter().position(same);
        // The first entry stays: it is usually the node's own.
        let evicted = (replaced.is_none() && reaches.len() == MAX_EVENTS).then_some(1);
        if let Some(index) = replaced.or(evicted) {
            reaches.remove(index);
        }
        reaches.push(self);
        evicted.is_some()
    }
}

impl History {
    pub fn record(&mut self, what: &What, actor: Actor) {
        match *what {
            What::Created { filesystem, device } => {
                let past = FilesystemHistory {
                    devices: vec![device],
                    born: Some(actor),
                    ..FilesystemHistory::default()
                };
                insert_bounded(&mut self.filesystems, filesystem, past);
            }
            What::Mounted { mount, .. } if mount.result == 0 => {
                let event = MountEvent::of(&mount, actor);
                if let Some(past) = self.filesystem(&mount)
                    && event.clone().add_to(&mut past.mounts)
                {
                    past.born = None;
                }
                insert_bounded(
                    &mut self.mounts,
                    mount.id,
                    MountCreation {
                        address: mount.address,
                        event,
                    },
                );
            }
            What::Unmounted { mount, .. } if mount.result == 0 => {
                if let Some(past) = self.filesystem(&mount) {
                    MountEvent::of(&mount, actor).add_to(&mut past.unmounts);
                }
                self.mounts.remove(&mount.id);
            }
            What::Released { filesystem, device } => self.released(filesystem, device, actor),
            What::NamespaceCopied(copy) if copy.result == 0 => {
                insert_bounded(
                    &mut self.namespaces,
                    copy.inode,
                    NamespaceCreation {
                        serial: copy.serial,
                        actor,
                    },
                );
            }
            What::DeviceAdded(device) => {
                self.devices.insert(
                    device,
                    DeviceHistory {
                        added: Some(actor.time),
                        ..DeviceHistory::default()
                    },
                );
            }
            What::DeviceGone(device) => drop(self.devices.remove(&device)),
            What::Opened { device, file } => self.device(device).opened(file, actor),
            What::Closed { device, file } => {
                if let Some(past) = self.devices.get_mut(&device) {
                    past.closed(file, &actor);
                }
            }
            What::Claimed(device) => self.device(device).claim = Some(actor),
            _ => {}
        }
    }

    pub fn device(&mut self, number: DeviceNumber) -> &mut DeviceHistory {
        self.devices.entry(number).or_default()
    }

    fn filesystem(&mut self, mount: &event::Mount) -> Option<&mut FilesystemHistory> {
        let device = mount.device?;
        let new = || FilesystemHistory {
            devices: vec![device],
            ..FilesystemHistory::default()
        };
        Some(self.filesystems.entry(mount.filesystem).or_insert_with(new))
    }

    fn released(&mut self, filesystem: Address, device: DeviceNumber, actor: Actor) {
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

    /// Notes what a census has seen of a filesystem.
    pub fn saw(
        &mut self,
        filesystem: Address,
        device: DeviceNumber,
        node_mountpoints: impl IntoIterator<Item = Address>,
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
    pub fn distrust(&mut self) {
        self.mounts = FxHashMap::default();
        self.whole_since = BootTime::now();
        for past in self.filesystems.values_mut() {
            past.born = None;
        }
        for past in self.devices.values_mut() {
            past.opens.clear();
            past.claim = None;
        }
    }
}

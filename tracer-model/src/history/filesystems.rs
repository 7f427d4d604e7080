//! What has happened to each filesystem. A new one often gets the address of the last that ended,
//! so a record is tied to one life of a superblock, and never passes to the next.

use serde::{Deserialize, Serialize};

use super::{Actor, History, MAX_ENTRIES, MountCreation, MountEvent, Opener};
use crate::snapshot::stored::is_default;
use crate::{BootTime, DeviceNumber, MountId, ObjectId, Printable, Volume};

const MAX_EVENTS: usize = 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FilesystemHistory {
    pub devices: Vec<DeviceNumber>,
    /// As the census has it. Zero until one has seen it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub generation: u64,
    /// Its first mount.
    pub born: Option<Actor>,
    /// Since when no mount of it has been missed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub whole_since: Option<BootTime>,
    /// Where a census has last found the node to have it mounted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_path: Option<Printable>,
    /// The directories on which a census has found that.
    pub node_mountpoints: Vec<ObjectId>,
    /// For one that is on no device, the directories of it that those mounts showed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_roots: Vec<ObjectId>,
    /// Where a probe has first seen that, as the mounting process has the path. It can show
    /// that this was a volume, and never that it is leaked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub first_path: Option<Printable>,
    /// For one that is on no device. kubelet deletes a volume's name as it unmounts it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub volume: Option<Volume>,
    /// Whether the kernel has once proven it to be left behind. A later mount can spoil the proof.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_proven_leak: bool,
    /// The latest from each place, oldest first.
    pub mounts: Vec<MountEvent>,
    pub unmounts: Vec<MountEvent>,
    pub released: Option<Actor>,
    /// Whether the last scan of the node did not find it.
    #[serde(skip)]
    is_missing: bool,
}

/// A filesystem as a census has found it.
#[derive(Debug)]
pub struct Sighting {
    pub id: ObjectId,
    pub generation: u64,
    /// The device that it was found on, and its own number, which differs for btrfs.
    pub devices: [DeviceNumber; 2],
    pub node_mountpoints: Vec<ObjectId>,
    pub node_roots: Vec<ObjectId>,
    pub node_path: Option<Printable>,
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
        let evicted = (replaced.is_none() && events.len() >= MAX_EVENTS).then_some(1);
        if let Some(index) = replaced.or(evicted) {
            events.remove(index);
        }
        events.push(self);
        evicted.is_some()
    }
}

fn keep_latest(known: &mut Vec<ObjectId>, seen: Vec<ObjectId>) {
    for directory in seen.into_iter().take(MAX_EVENTS) {
        if !known.contains(&directory) {
            known.insert(0, directory);
        }
    }
    known.truncate(2 * MAX_EVENTS);
}

impl FilesystemHistory {
    fn new(device: DeviceNumber, whole_since: BootTime) -> Self {
        Self {
            devices: vec![device],
            whole_since: Some(whole_since),
            ..Self::default()
        }
    }

    /// Whether this generation shows the record to be of an earlier filesystem at the same address.
    pub fn is_of_another(&self, generation: u64) -> bool {
        self.generation != 0 && generation != 0 && self.generation != generation
    }

    /// Whether it has had a volume's name, or was mounted on the node at such a path.
    pub fn was_volume(&self, is_volume_path: impl Fn(&[u8]) -> bool) -> bool {
        let mut paths = self.node_path.iter().chain(&self.first_path);
        self.volume.is_some() || paths.any(|it| is_volume_path(&it.to_bytes()))
    }

    fn was_born_after(&self, time: BootTime) -> bool {
        self.born.as_ref().is_some_and(|born| born.time > time)
    }
}

impl History {
    /// Since when no mount of this filesystem has been missed.
    pub(crate) fn whole_since(&self, filesystem: ObjectId) -> BootTime {
        let past = self.filesystems.get(&filesystem);
        past.and_then(|past| past.whole_since)
            .unwrap_or(self.whole_since)
    }

    pub fn filesystem_created(&mut self, filesystem: ObjectId, device: DeviceNumber, actor: Actor) {
        self.forget_release_before(device, actor.time);
        let past = FilesystemHistory {
            born: Some(actor),
            ..FilesystemHistory::new(device, BootTime::default())
        };
        if self.has_room_for((filesystem, device)) {
            self.filesystems.insert(filesystem, past);
        }
    }

    /// The device has a newer filesystem, which must not be told with the end of an older one.
    fn forget_release_before(&mut self, device: DeviceNumber, time: BootTime) {
        if let Some(past) = self.devices.get_mut(&device) {
            past.released.take_if(|ended| {
                let release = ended.released.as_ref();
                release.is_none_or(|actor| actor.time < time)
            });
        }
    }

    /// `on` is the filesystem and its device, if it has one.
    pub fn mounted(
        &mut self,
        id: MountId,
        creation: MountCreation,
        on: Option<(ObjectId, DeviceNumber)>,
    ) {
        if let Some(past) = on.and_then(|on| self.filesystem(on))
            && creation.event.clone().add_to(&mut past.mounts)
        {
            past.whole_since = Some(creation.event.actor.time);
        }
        if self.mounts.len() < MAX_ENTRIES || self.mounts.contains_key(&id) {
            self.mounts.insert(id, creation);
        } else {
            let time = creation.event.actor.time;
            // Else a workload's own mount, of which there is now no record, would pass for a copy.
            self.whole_since = time;
            if let Some(past) = on.and_then(|on| self.filesystem(on)) {
                past.whole_since = Some(time);
            }
        }
    }

    pub fn unmounted(
        &mut self,
        id: MountId,
        event: MountEvent,
        on: Option<(ObjectId, DeviceNumber)>,
    ) {
        if let Some(past) = on.and_then(|on| self.filesystem(on)) {
            event.add_to(&mut past.unmounts);
        }
        self.mounts.remove(&id);
    }

    /// Any user can make FUSE filesystems, so those on a device have some room to themselves.
    fn has_room_for(&self, (filesystem, device): (ObjectId, DeviceNumber)) -> bool {
        let reserve = if device.major == 0 {
            0
        } else {
            MAX_ENTRIES / 4
        };
        self.filesystems.len() < MAX_ENTRIES + reserve || self.filesystems.contains_key(&filesystem)
    }

    /// `None` if there is no room for it.
    fn filesystem(
        &mut self,
        (filesystem, device): (ObjectId, DeviceNumber),
    ) -> Option<&mut FilesystemHistory> {
        if !self.has_room_for((filesystem, device)) {
            return None;
        }
        let new = || FilesystemHistory::new(device, self.whole_since);
        let past = self.filesystems.entry(filesystem).or_insert_with(new);
        if !past.devices.contains(&device) {
            *past = new();
        }
        Some(past)
    }

    pub fn filesystem_released(
        &mut self,
        filesystem: ObjectId,
        device: DeviceNumber,
        actor: Actor,
    ) {
        // Ends come by another ring than mounts, so the next at this address may be known already.
        let known = self.filesystems.get(&filesystem);
        let known = known.filter(|past| past.devices.contains(&device));
        let is_replaced = known.is_some_and(|past| past.was_born_after(actor.time));
        let own = (known.is_some() && !is_replaced).then(|| self.filesystems.remove(&filesystem));
        let mut past = own
            .flatten()
            .unwrap_or_else(|| FilesystemHistory::new(device, self.whole_since));
        past.released = Some(actor);
        past.node_mountpoints.clear();
        past.node_roots.clear();
        // btrfs's own number is anonymous; a census adds those of its devices.
        past.devices.retain(|device| device.major != 0);
        for &device in &past.devices {
            self.device(device)
                .keep_openers(|opener| *opener != Opener::Filesystem(filesystem));
        }
        if let Some(&first) = past.devices.first().filter(|_| !is_replaced) {
            self.device(first).released = Some(Box::new(past));
        }
    }

    /// Notes what a census that began at `time` has found of a filesystem.
    pub fn saw(&mut self, seen: Sighting, time: BootTime) {
        let [device, own_number] = seen.devices;
        let known = self.filesystems.get(&seen.id);
        if known.is_some_and(|past| past.was_born_after(time)) {
            return;
        }
        if known.is_some_and(|past| past.is_of_another(seen.generation)) {
            self.forget_filesystem(seen.id);
        }
        self.forget_release_before(device, time);
        let Some(past) = self.filesystem((seen.id, own_number)) else {
            return;
        };
        if !past.devices.contains(&device) {
            past.devices.push(device);
        }
        past.generation = past.generation.max(seen.generation);
        past.node_path = seen.node_path.or(past.node_path.take());
        keep_latest(&mut past.node_mountpoints, seen.node_mountpoints);
        keep_latest(&mut past.node_roots, seen.node_roots);
    }

    /// For one whose end was missed.
    pub(super) fn forget_filesystem(&mut self, id: ObjectId) {
        let past = self.filesystems.remove(&id).unwrap_or_default();
        for device in past.devices {
            if let Some(past) = self.devices.get_mut(&device) {
                past.keep_openers(|opener| *opener != Opener::Filesystem(id));
            }
        }
    }

    /// Forgets those that two scans in a row have not found. After one, its end may yet be read.
    pub fn keep_filesystems(&mut self, exists: impl Fn(ObjectId) -> bool) {
        self.filesystems.retain(|&id, past| {
            let was_missing = std::mem::replace(&mut past.is_missing, !exists(id));
            !(was_missing && past.is_missing)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Gap, NamespaceInode};

    fn mount(history: &mut History, index: usize, filesystem: usize, major: u32) {
        let (number, time) = (u32::try_from(index).unwrap(), BootTime(index as u64));
        let creation = MountCreation {
            mount: ObjectId(index as u64),
            event: MountEvent {
                namespace: NamespaceInode(1),
                parent_group: 0,
                actor: Actor {
                    time,
                    ..Actor::default()
                },
            },
        };
        let on = (
            ObjectId(filesystem as u64),
            DeviceNumber { major, minor: 1 },
        );
        history.mounted(MountId(number), creation, Some(on));
    }

    #[test]
    fn filesystems_are_bounded_and_those_on_no_device_do_not_crowd_out_a_disk() {
        let mut history = History::default();
        for index in 0..2 * MAX_ENTRIES {
            mount(&mut history, 0, index, 0);
        }
        assert_eq!(
            (history.filesystems.len(), history.gap()),
            (MAX_ENTRIES, Some(Gap::HistoryFull))
        );

        mount(&mut history, 0, usize::MAX, 253);
        assert_eq!(history.filesystems.len(), MAX_ENTRIES + 1);

        (0..2).for_each(|_| history.keep_filesystems(|_| false));
        assert_eq!(history.gap(), None);
    }

    #[test]
    fn a_mount_that_finds_no_room_ends_the_claim_to_have_seen_them_all() {
        let mut history = History::default();
        (0..MAX_ENTRIES).for_each(|index| mount(&mut history, index, 8, 253));
        assert_eq!(history.whole_since(ObjectId(8)), BootTime(0));

        mount(&mut history, MAX_ENTRIES, 8, 253);
        assert_eq!(
            history.whole_since(ObjectId(8)),
            BootTime(MAX_ENTRIES as u64)
        );
    }
}

//! A census: who holds what at one moment, as the kernel's own lists have it.
//!
//! These are plain facts. [`diagnosis`](crate::diagnosis) decides what they mean.

mod device;
mod filesystem;
mod kernel_user;
mod mount_table;
mod node;
mod reference;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

pub use self::device::{Device, Health};
pub use self::filesystem::{Failure, Filesystem};
pub use self::kernel_user::KernelUser;
pub use self::mount_table::{Attachment, Dentry, Mount, MountTable};
pub use self::node::{Node, NodeNamespace};
pub use self::reference::{Location, Reference, Referrer, Target, Via};
use crate::history::Opener;
use crate::snapshot::stored::{entries, is_default};
use crate::{
    BootTime, DeviceInfo, DeviceKey, DeviceKind, Gap, MountId, NamespaceInode, ObjectId, Pid,
    Printable, Subject,
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Census {
    #[serde(with = "entries")]
    pub devices: BTreeMap<DeviceKey, Device>,
    #[serde(with = "entries")]
    pub filesystems: FxHashMap<ObjectId, Filesystem>,
    /// Those filesystems' mounts, their relatives, and all mounts of the node.
    pub mounts: MountTable,
    #[serde(with = "entries")]
    pub namespaces: FxHashMap<ObjectId, Namespace>,
    #[serde(with = "entries")]
    pub references: FxHashMap<Target, Vec<Reference>>,
    pub node: Node,
    /// Set where copies are so many that what may cover them was not read.
    pub covers_unknown: bool,
    /// Whether it has what uses and covers the copies of filesystems that the node still has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_copies_at_risk: bool,
    /// The mounts whose users were all looked for, each with how many it has by the kernel's own
    /// count. That is zero where the count was not read.
    #[serde(default, with = "entries")]
    pub examined: FxHashMap<ObjectId, u32>,
    /// For a directory that was asked about, the mounts at or below it that its own path does not show.
    #[serde(default, with = "entries")]
    pub left_below: FxHashMap<ObjectId, Vec<ObjectId>>,
    /// Those of the referring processes that are the oldest in their cgroups.
    #[serde(default, skip_serializing_if = "is_default")]
    pub main_processes: BTreeSet<Pid>,
    /// Why something may be missing.
    pub gaps: BTreeSet<Gap>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Namespace {
    pub inode: NamespaceInode,
    /// Unlike the inode, never reused.
    pub serial: u64,
    /// It only carries a detached tree, and cannot be entered.
    pub anonymous: bool,
    pub root: ObjectId,
    pub mount_count: u32,
    /// Moves on with every mount and unmount in it.
    pub changes: u64,
    /// Whether its first member's cgroup has no task outside it. If so, it is that workload's own,
    /// and not that of something started from, say, an ssh session.
    pub has_whole_cgroup: bool,
    /// Whether another node's kubelet or systemd runs in it, in a pid namespace of its own, as in kind.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_orchestrator: bool,
    /// Read only if it has a filesystem that the node has not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub age: Age,
}

/// What the kernel still shows of when a filesystem or a namespace was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Age {
    /// The place on the list of superblocks, oldest first, of the filesystem or of the
    /// namespace's own `/proc`.
    pub superblock: Option<u32>,
    /// The start of the filesystem's kernel thread, or of the namespace's oldest member.
    pub task: Option<BootTime>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub id: ObjectId,
    pub pid: Pid,
    pub tid: Pid,
    pub command: Printable,
    /// Its `css_set`, which the tasks of one workload share.
    pub cgroups: ObjectId,
    pub namespace: ObjectId,
}

/// Those who share a file count once. Each reference that was only counted may be to another.
fn count_files<'a>(references: impl IntoIterator<Item = &'a Reference>) -> usize {
    let mut files = FxHashSet::default();
    let each =
        (references.into_iter()).map(|it| usize::from(files.insert(it.file)) + it.more as usize);
    each.sum()
}

impl Census {
    /// Whether something in trouble may have gone unnoticed.
    pub fn may_have_missed_trouble(&self) -> bool {
        self.gaps.iter().any(|gap| gap.may_hide_trouble())
    }

    pub fn add_references(&mut self, target: Target, found: impl IntoIterator<Item = Reference>) {
        self.references.entry(target).or_default().extend(found);
    }

    /// Where the first of the node's mounts of a filesystem is.
    pub fn first_path_on_node(&self, filesystem: ObjectId) -> Option<Printable> {
        let first = self.node.mounts_of(filesystem).first()?;
        Some(self.mounts.path(*first).printable())
    }

    pub fn references_to(&self, target: Target) -> &[Reference] {
        self.references.get(&target).map_or(&[], Vec::as_slice)
    }

    /// Whether some were only counted. They may all be to one file, and so explain less than they seem to.
    pub fn has_counted_references(&self, target: Target) -> bool {
        self.references_to(target).iter().any(|it| it.more > 0)
    }

    /// The processes that refer to anything that was found.
    pub fn referring_processes(&self) -> FxHashSet<Pid> {
        let pids = self
            .references
            .values()
            .flatten()
            .filter_map(|found| match &found.referrer {
                Referrer::Task(task, via) if *via != Via::Member => Some(task.pid),
                _ => None,
            });
        pids.collect()
    }

    /// How many of the device's opens nothing that was found accounts for.
    pub fn unexplained_opens(&self, device: &Device) -> u32 {
        let references = self.references_to(Target::Device(device.info.key)).iter();
        let (kernel, files): (Vec<_>, Vec<_>) = references.partition(|found| found.is_kernels());
        let once =
            count_files(files) + kernel.len() + device.filesystems.len() + device.above.len();
        // A partition opens its disk once in all before Linux 6.5, and since then once per open.
        let partitions = device
            .partitions
            .iter()
            .filter_map(|key| self.devices.get(key));
        let others = [device.swap_opens, u32::try_from(once).unwrap_or(u32::MAX)];
        let explained = partitions
            .map(|partition| partition.open_count)
            .chain(others);
        explained.fold(device.open_count, u32::saturating_sub)
    }

    /// How many of the mount's users nothing that was found accounts for.
    pub fn unexplained_users(&self, mount: ObjectId) -> u32 {
        let count = self.examined.get(&mount).copied().unwrap_or(0);
        count.saturating_sub(self.explained_users(mount))
    }

    pub fn has_users(&self, mount: ObjectId) -> bool {
        !self.references_to(Target::Mount(mount)).is_empty() || self.unexplained_users(mount) > 0
    }

    pub fn explained_users(&self, mount: ObjectId) -> u32 {
        let references = self.references_to(Target::Mount(mount));
        // How many references an export or a system call has taken is not known.
        let is_open_ended = |found: &Reference| match &found.referrer {
            Referrer::Kernel(user) => matches!(**user, KernelUser::Nfsd { .. }),
            Referrer::Task(_, via) => *via == Via::Waiting,
            _ => false,
        };
        let count = count_files(references).try_into().ok();
        count
            .filter(|_| !references.iter().any(is_open_ended))
            .unwrap_or(u32::MAX)
    }

    /// Whether the mount is its namespace's `/`.
    pub fn is_at_root(&self, mount: ObjectId) -> bool {
        let mut lineage = self.mounts.lineage(mount);
        lineage.all(|(at, found)| found.parent == at || self.mounts.covers_parent(at))
    }

    /// Whether the mount is the root of a container, and not a copy of the node's root.
    pub fn is_container_root(&self, mount: ObjectId) -> bool {
        self.mounts
            .get(mount)
            .is_some_and(|found| found.root != self.node.root)
            && self.is_at_root(mount)
    }

    /// All that a removal of the device could run into: its openers, and its partitions'.
    pub fn openers(&self, device: &Device) -> Vec<Opener> {
        let direct = |device: &Device| {
            let files = self.references_to(Target::Device(device.info.key)).iter();
            let kernel = device.swap_opens > 0
                || self.unexplained_opens(device) > 0
                || files.clone().any(Reference::is_kernels);
            let files = files.filter(|found| !found.is_kernels());
            let mut openers: Vec<_> = (device.filesystems.iter().copied().map(Opener::Filesystem))
                .chain(device.uppers().map(Opener::Device))
                .chain(kernel.then_some(Opener::Kernel))
                .chain(files.map(|found| Opener::File(found.file)))
                .collect();
            openers.dedup();
            openers
        };
        let partitions = self.mapped_partitions(device);
        std::iter::once(device)
            .chain(partitions)
            .flat_map(direct)
            .collect()
    }

    pub fn mapped_partitions<'a>(&'a self, device: &'a Device) -> impl Iterator<Item = &'a Device> {
        let above = device.above.iter().filter_map(|key| self.devices.get(key));
        above.filter(|upper| upper.info.kind == DeviceKind::MappedPartition)
    }

    /// The device and every device above it, each once.
    pub fn stack<'a>(&'a self, device: &'a Device) -> Vec<&'a Device> {
        let (mut stack, mut seen) = (vec![device], FxHashSet::from_iter([device.info.key]));
        let mut index = 0;
        while let Some(&lower) = stack.get(index) {
            let new = lower.uppers().filter(|&key| seen.insert(key));
            stack.extend(new.filter_map(|key| self.devices.get(&key)));
            index += 1;
        }
        stack
    }

    /// The filesystems on the device, and on the devices on top of it.
    pub fn filesystems_on_stack<'a>(
        &'a self,
        device: &'a Device,
    ) -> impl Iterator<Item = (ObjectId, &'a Filesystem)> {
        let stack = self.stack(device).into_iter();
        stack.flat_map(|device| self.filesystems_on(device))
    }

    /// The same, with those that could not be read.
    pub fn filesystem_ids_on_stack(&self, device: &Device) -> Vec<ObjectId> {
        let stack = self.stack(device);
        stack
            .iter()
            .flat_map(|it| &it.filesystems)
            .copied()
            .collect()
    }

    pub fn filesystems_on<'a>(
        &'a self,
        device: &'a Device,
    ) -> impl Iterator<Item = (ObjectId, &'a Filesystem)> {
        let ids = device.filesystems.iter();
        ids.filter_map(|id| Some((*id, self.filesystems.get(id)?)))
    }

    /// The device that a filesystem is on, or the first of several.
    pub fn device_of(&self, filesystem: ObjectId) -> Option<&Device> {
        let number = self.filesystems.get(&filesystem)?.device;
        let devices = self
            .devices
            .values()
            .filter(|it| it.filesystems.contains(&filesystem));
        // An external journal is a device of the filesystem too.
        devices.min_by_key(|device| device.info.key.number != number)
    }

    /// The subject, or in place of a filesystem or a mount, the device or filesystem that it is of.
    pub fn whole_of(&self, subject: Subject) -> Subject {
        subject.filesystem().map_or(subject, |id| {
            self.device_of(id)
                .map_or(Subject::Filesystem(id), |device| {
                    Subject::Device(device.info.key)
                })
        })
    }

    /// The processes that serve a FUSE filesystem.
    pub fn daemons_of(&self, filesystem: ObjectId) -> impl Iterator<Item = &Task> {
        self.tasks_holding(Target::Connection(filesystem))
    }

    fn tasks_holding(&self, target: Target) -> impl Iterator<Item = &Task> {
        (self.references_to(target).iter()).filter_map(|found| match &found.referrer {
            Referrer::Task(task, _) => Some(&**task),
            _ => None,
        })
    }

    /// Whether no write can reach a disk any more, nor should: the device has gone, or its I/O
    /// fails and the volume is back under another name. Nothing on it may have a second disk.
    pub fn is_cut_off(&self, device: &Device) -> bool {
        let Health::NoPaths {
            device: dead,
            queueing: false,
        } = &device.health
        else {
            return false;
        };
        let has_one_disk =
            |upper: &&Device| upper.info.is_partition() || upper.info.kind == DeviceKind::Crypt;
        dead.key.number == device.info.key.number
            && self.stack(device).iter().skip(1).all(has_one_disk)
            && self
                .filesystems_on_stack(device)
                .all(|(_, found)| found.health == Health::Usable)
            && (dead.is_detached() || self.returned_as(device).is_some())
    }

    /// The other device by which a volume without paths is back on the node.
    pub fn returned_as<'a>(&'a self, device: &'a Device) -> Option<&'a Arc<DeviceInfo>> {
        (self.filesystems_on_stack(device)).find_map(|(_, found)| found.returned_as.as_ref())
    }

    /// The worst health of all that freeing the device would write to.
    pub fn health<'a>(&'a self, device: &'a Device) -> &'a Health {
        Health::worst(self.stack(device).into_iter().flat_map(|device| {
            let filesystems = self.filesystems_on(device).map(|(_, found)| &found.health);
            filesystems.chain([&device.health])
        }))
    }

    /// Whether it is an ext4 that is read-only under a mount that is not, as after an error. What it
    /// had not written by then is still written as it ends.
    pub fn became_read_only(&self, filesystem: &Filesystem) -> bool {
        let mut mounts = filesystem
            .mounts
            .iter()
            .filter_map(|&id| self.mounts.get(id));
        filesystem.read_only
            && filesystem.fs_type.starts_with("ext")
            && mounts.any(|mount| !mount.is_read_only())
    }

    /// The one of the filesystem's mounts that has this id.
    pub fn mount_by_id(&self, filesystem: ObjectId, id: MountId) -> Option<ObjectId> {
        let has_id = |mount: &ObjectId| self.mounts.get(*mount).is_some_and(|found| found.id == id);
        self.filesystems
            .get(&filesystem)?
            .mounts
            .iter()
            .copied()
            .find(has_id)
    }

    /// The node's mounts of a filesystem, parents before children. A storm stacks thousands on one
    /// directory, so past the first few there is only one for each.
    pub fn sample_of_node_mounts(
        &self,
        filesystem: ObjectId,
    ) -> impl Iterator<Item = (ObjectId, &Mount)> {
        const FEW: usize = 512;
        let mut directories = FxHashSet::default();
        let mounts = self.node.mounts_of(filesystem).iter().enumerate();
        mounts.filter_map(move |(index, &id)| {
            let mount = self.mounts.get(id)?;
            (directories.insert(mount.mountpoint) || index < FEW).then_some((id, mount))
        })
    }

    /// The task that a namespace is named after: its oldest member, or else one that has its file.
    pub fn first_task_of(&self, namespace: ObjectId) -> Option<&Task> {
        self.tasks_of(namespace).next()
    }

    /// Those that are in the namespace, or keep it.
    pub fn tasks_of(&self, namespace: ObjectId) -> impl Iterator<Item = &Task> {
        self.tasks_holding(Target::Namespace(namespace))
    }

    /// The namespace that the mount is in, if any.
    pub fn namespace_of(&self, mount: ObjectId) -> Option<(ObjectId, &Namespace)> {
        let Attachment::Namespace(id) = self.mounts.get(mount)?.attachment else {
            return None;
        };
        Some((id, self.namespaces.get(&id)?))
    }

    /// The directories on which the node has the filesystem mounted.
    pub fn node_mountpoints(&self, filesystem: ObjectId) -> impl Iterator<Item = ObjectId> {
        self.node
            .mounts_of(filesystem)
            .iter()
            .filter_map(|&mount| Some(self.mounts.get(mount)?.mountpoint))
    }

    pub fn is_on_node(&self, mount: ObjectId) -> bool {
        self.namespace_of(mount)
            .is_some_and(|(_, namespace)| self.node.has(namespace.serial))
    }

    pub fn node_has_any(&self, mounts: &[ObjectId]) -> bool {
        mounts.iter().any(|&mount| self.is_on_node(mount))
    }

    /// The namespace that the mount is in, if that can be entered.
    pub fn attached_to(&self, mount: ObjectId) -> Option<(ObjectId, &Namespace)> {
        self.namespace_of(mount)
            .filter(|(_, namespace)| !namespace.anonymous)
    }

    pub fn is_attached(&self, mount: ObjectId) -> bool {
        self.attached_to(mount).is_some()
    }

    /// The references that keep a mount alive: those to its namespace, or where it is in none, to
    /// itself and to the mounts that it hangs from.
    pub fn keepers_of(&self, mount: ObjectId) -> Vec<&Reference> {
        match self.attached_to(mount) {
            Some((id, _)) => self.references_to(Target::Namespace(id)).iter().collect(),
            None => self
                .mounts
                .lineage(mount)
                .flat_map(|(at, _)| self.references_to(Target::Mount(at)))
                .collect(),
        }
    }
}

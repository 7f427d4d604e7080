//! A census: who holds what at one moment, as the kernel's own lists have it.
//!
//! These are plain facts. [`diagnosis`](crate::diagnosis) decides what they mean.

mod kernel_user;
mod mount_table;
mod node;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

pub use self::kernel_user::KernelUser;
pub use self::mount_table::{Attachment, Dentry, Mount, MountTable};
pub use self::node::{Node, NodeNamespace};
use crate::history::Opener;
use crate::snapshot::stored::{entries, is_default};
use crate::{
    BootTime, DeviceInfo, DeviceKey, DeviceKind, DeviceNumber, Gap, MountId, NamespaceInode,
    ObjectId, Pid, Printable, Subject,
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
    /// For a directory that was asked about, the mounts at or below it that the node has not.
    #[serde(default, with = "entries")]
    pub left_below: FxHashMap<ObjectId, Vec<ObjectId>>,
    /// Those of the referring processes that are the oldest in their cgroups.
    #[serde(default, skip_serializing_if = "is_default")]
    pub main_processes: BTreeSet<Pid>,
    /// Why something may be missing.
    pub gaps: BTreeSet<Gap>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Device {
    pub info: Arc<DeviceInfo>,
    /// The kernel's own count, never the sum of what was found.
    pub open_count: u32,
    pub filesystems: Vec<ObjectId>,
    /// The devices stacked on it, each of which opens it once.
    pub above: Vec<DeviceKey>,
    /// Its open partitions, of the kind that the kernel makes itself.
    pub partitions: Vec<DeviceKey>,
    /// How many devices it is itself stacked on.
    pub below: usize,
    /// How many of its opens are those of a swap area.
    pub swap_opens: u32,
    /// Whether someone has it for exclusive use.
    pub claimed: bool,
    pub health: Health,
    /// For a multipath map with no usable path, the disks that are its paths.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dead_paths: Vec<Printable>,
    /// The filesystem whose UUID keeps it from being mounted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub duplicate_of: Option<ObjectId>,
}

impl Device {
    /// The devices directly on top of it: those stacked on it, then its partitions.
    pub fn uppers(&self) -> impl Iterator<Item = DeviceKey> {
        self.above.iter().chain(&self.partitions).copied()
    }
}

/// Whether I/O to a device would get through, judged down to the bottom of its stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    #[default]
    Usable,
    /// The paths of this map could not be read.
    Unknown(Arc<DeviceInfo>),
    NoPaths {
        device: Arc<DeviceInfo>,
        queueing: bool,
    },
    Suspended(Arc<DeviceInfo>),
}

impl Health {
    /// I/O that hangs is worse than I/O that fails.
    pub fn worst<'a>(all: impl IntoIterator<Item = &'a Self>) -> &'a Self {
        let rank = |health: &&Self| match health {
            Self::Usable => 0,
            Self::Unknown(_) => 1,
            Self::NoPaths {
                queueing: false, ..
            } => 2,
            Self::NoPaths { .. } | Self::Suspended(_) => 3,
        };
        all.into_iter().max_by_key(rank).unwrap_or(&Self::Usable)
    }
    pub fn is_sick(&self) -> bool {
        matches!(self, Self::NoPaths { .. } | Self::Suspended(_))
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[expect(clippy::struct_excessive_bools, reason = "these are independent facts")]
pub struct Filesystem {
    pub fs_type: Printable,
    /// What its oldest mount was made from, such as `10.1.2.3:/export`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Printable,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<Failure>,
    /// The roots of those of its mounts whose directory the server no longer knows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stale_roots: Vec<ObjectId>,
    /// Another device with its UUID, where its own has no path left.
    #[serde(default, skip_serializing_if = "is_default")]
    pub returned_as: Option<Arc<DeviceInfo>>,
    /// What `stat` gives for its files, except on btrfs.
    pub device: DeviceNumber,
    /// The inode of its directory in `/sys/fs`, which the next filesystem on the same device does
    /// not get. Zero for a type that has none, such as vfat.
    #[serde(default, skip_serializing_if = "is_default")]
    pub generation: u64,
    /// Read only if the node has no mount of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub age: Age,
    /// The worst of its devices', if it has several.
    pub health: Health,
    pub mounts: Vec<ObjectId>,
    pub read_only: bool,
    pub frozen: bool,
    /// It is being written out for the last time, or a task waits for its lock to begin that.
    pub dying: bool,
    /// It is still being mounted.
    pub unborn: bool,
    /// The task that is writing it out, or mounting it.
    pub worker: Option<Arc<Task>>,
    /// Worked out on first use, by [`propagation::followers`](crate::propagation::followers).
    #[serde(skip)]
    pub followers: OnceLock<FxHashSet<ObjectId>>,
}

/// Why a filesystem does not serve its files, whatever the state of its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    /// It has stopped itself after an error, or was told to.
    ShutDown,
    /// Its FUSE daemon has gone.
    Disconnected,
    /// Its FUSE daemon has been stopped by a signal.
    Stopped,
    /// Its server or daemon has left a request unanswered for this long.
    Unresponsive(Duration),
    /// Its server no longer knows its root directory.
    Stale,
}

impl Failure {
    /// Whether a request would wait, and not fail.
    pub fn hangs(self) -> bool {
        matches!(self, Self::Stopped | Self::Unresponsive(_))
    }
}

impl Filesystem {
    /// Whether its last mount has gone, and it has not begun to die. The task that dropped the mount
    /// sees to that later, in turn with its other work. See `mntput_no_expire` in
    /// <https://github.com/torvalds/linux/blob/v6.12/fs/namespace.c>.
    pub fn awaits_unmount(&self) -> bool {
        self.mounts.is_empty() && !(self.dying || self.frozen || self.unborn)
    }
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
    /// Whether root runs a kubelet in it that has a pid namespace of its own, as in kind.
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

/// Something that can be held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Device(DeviceKey),
    Filesystem(ObjectId),
    Mount(ObjectId),
    Namespace(ObjectId),
    /// The FUSE connection of this filesystem.
    Connection(ObjectId),
    /// The file of this dentry, by any of its names.
    File(ObjectId),
}

/// One reference to a [`Target`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reference {
    pub referrer: Referrer,
    /// What has the reference: a `struct file`, a working or root directory, or a socket. Those who
    /// share it count once.
    pub file: ObjectId,
    /// The file or directory that is referred to, if any.
    pub path: Option<Location>,
    /// Whether the file is open for writing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub writes: bool,
}

impl Reference {
    pub fn new(referrer: Referrer, file: ObjectId, path: Option<Location>) -> Self {
        Self {
            referrer,
            file,
            path,
            writes: false,
        }
    }

    /// One that is to no file.
    pub fn by(referrer: Referrer) -> Self {
        Self::new(referrer, ObjectId::NULL, None)
    }

    pub fn is_kernels(&self) -> bool {
        matches!(self.referrer, Referrer::Kernel(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Location {
    pub mount: ObjectId,
    pub dentry: ObjectId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Referrer {
    Task(Arc<Task>, Via),
    Loop(DeviceKey),
    SwapFile,
    /// The overlay filesystem of which a mount is a layer.
    Overlay(ObjectId),
    /// A bind of a namespace's file.
    Bind(ObjectId),
    Kernel(Arc<KernelUser>),
}

/// How a task refers to something. The numbers are file descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Member,
    Fd(u32),
    Cwd,
    Root,
    Executable,
    Mapping,
    /// A Unix socket that is bound to a path.
    Socket(Option<u32>),
    /// Sent to this socket, and not yet received.
    InFlight(Option<u32>),
    /// Registered with this ring.
    IoUring(Option<u32>),
    /// Asleep in a system call on the mount.
    Waiting,
    /// A FUSE daemon's end of the connection.
    Serving(Option<u32>),
}

impl Via {
    pub fn fd(self) -> Option<u32> {
        match self {
            Self::Fd(fd) => Some(fd),
            Self::Socket(fd) | Self::InFlight(fd) | Self::IoUring(fd) | Self::Serving(fd) => fd,
            _ => None,
        }
    }
}

impl Census {
    pub fn references_to(&self, target: Target) -> &[Reference] {
        self.references.get(&target).map_or(&[], Vec::as_slice)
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
        let files: FxHashSet<_> = files.iter().map(|found| found.file).collect();
        let once = files.len() + kernel.len() + device.filesystems.len() + device.above.len();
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

    pub fn explained_users(&self, mount: ObjectId) -> u32 {
        let references = self.references_to(Target::Mount(mount));
        // How many references an export or a system call has taken is not known.
        let is_open_ended = |found: &Reference| match &found.referrer {
            Referrer::Kernel(user) => matches!(**user, KernelUser::Nfsd { .. }),
            Referrer::Task(_, via) => *via == Via::Waiting,
            _ => false,
        };
        let users: FxHashSet<_> = references.iter().map(|found| found.file).collect();
        let count = users.len().try_into().ok();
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

    /// Whether no write can reach the disk any more, nor should: the device has gone, or its I/O
    /// fails and the volume is back under another name.
    pub fn is_cut_off(&self, device: &Device) -> bool {
        let Health::NoPaths {
            device: dead,
            queueing: false,
        } = self.health(device)
        else {
            return false;
        };
        let has_one_device = |(_, found): (_, &Filesystem)| found.health == Health::Usable;
        self.filesystems_on_stack(device).all(has_one_device)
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

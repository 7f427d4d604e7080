//! What a census finds. These are plain facts; `diagnosis` decides what they mean.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Attachment, DeviceInfo, DeviceKey, MountTable, Node};
use crate::kernel::{Address, DeviceNumber, NamespaceInode, Pid};

#[derive(Debug, Default)]
pub struct Census {
    pub devices: BTreeMap<DeviceKey, Device>,
    pub filesystems: FxHashMap<Address, Filesystem>,
    /// Those filesystems' mounts, their relatives, and all mounts of the node.
    pub mounts: MountTable,
    pub namespaces: FxHashMap<Address, Namespace>,
    pub references: FxHashMap<Target, Vec<Reference>>,
    pub node: Node,
    /// Set where copies are so many that what may cover them was not read.
    pub covers_unknown: bool,
    /// Why something may be missing.
    pub gaps: BTreeSet<&'static str>,
}

#[derive(Debug)]
pub struct Device {
    pub info: Arc<DeviceInfo>,
    /// The kernel's own count, never the sum of what was found.
    pub open_count: u32,
    pub filesystems: Vec<Address>,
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
}

impl Device {
    /// The devices directly on top of it: those stacked on it, then its partitions.
    pub fn uppers(&self) -> impl Iterator<Item = DeviceKey> {
        self.above.iter().chain(&self.partitions).copied()
    }
}

/// Whether I/O to a device would get through, judged down to the bottom of its stack.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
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

#[derive(Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "these are independent facts")]
pub struct Filesystem {
    pub fs_type: Vec<u8>,
    /// What `stat` gives for its files, except on btrfs.
    pub device: DeviceNumber,
    /// The worst of its devices', if it has several.
    pub health: Health,
    pub mounts: Vec<Address>,
    pub read_only: bool,
    pub frozen: bool,
    /// Its last reference is gone and it is being written out.
    pub dying: bool,
    /// It is still being mounted.
    pub unborn: bool,
    /// The task that is writing it out, or mounting it.
    pub worker: Option<Arc<Task>>,
}

#[derive(Debug, Default)]
pub struct Namespace {
    pub inode: NamespaceInode,
    /// Unlike the inode, never reused.
    pub serial: u64,
    /// It only carries a detached tree, and cannot be entered.
    pub anonymous: bool,
    pub root: Address,
    pub mount_count: u32,
    /// Moves on with every mount and unmount in it.
    pub changes: u64,
    /// Whether its first member's cgroup has no task outside it. If so, it is that workload's own,
    /// and not that of something started from, say, an ssh session.
    pub has_whole_cgroup: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Task {
    pub address: Address,
    pub pid: Pid,
    pub tid: Pid,
    pub command: Vec<u8>,
    pub cgroups: Address,
    pub namespace: Address,
}

/// Something that can be held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Device(DeviceKey),
    Filesystem(Address),
    Mount(Address),
    Namespace(Address),
}

/// One reference to a [`Target`].
#[derive(Clone, Debug)]
pub struct Reference {
    pub referrer: Referrer,
    /// The `struct file`, if the reference is one. Descriptors that share it are one open.
    pub file: Address,
    /// The file or directory that is referred to, if any.
    pub path: Option<Location>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub mount: Address,
    pub dentry: Address,
}

#[derive(Clone, Debug)]
pub enum Referrer {
    Task(Arc<Task>, Via),
    Loop(DeviceKey),
    SwapFile,
    /// The overlay filesystem of which a mount is a layer.
    Overlay(Address),
    /// A bind of a namespace's file.
    Bind(Address),
}

/// How a task refers to something. The numbers are file descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
}

impl Via {
    pub fn fd(self) -> Option<u32> {
        match self {
            Self::Fd(fd) => Some(fd),
            Self::Socket(fd) | Self::InFlight(fd) | Self::IoUring(fd) => fd,
            _ => None,
        }
    }
}

impl Census {
    pub fn references_to(&self, target: Target) -> &[Reference] {
        self.references.get(&target).map_or(&[], Vec::as_slice)
    }

    /// The processes that refer to anything that was found.
    pub(super) fn users(&self) -> FxHashSet<Pid> {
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
        let files = self
            .references_to(Target::Device(device.info.key))
            .iter()
            .map(|found| found.file);
        let once =
            files.collect::<FxHashSet<_>>().len() + device.filesystems.len() + device.above.len();
        // A partition opens its disk once in all before Linux 6.5, and since then once per open.
        let partitions = device
            .partitions
            .iter()
            .filter_map(|key| self.devices.get(key));
        let explained = partitions
            .map(|partition| partition.open_count)
            .sum::<u32>()
            + device.swap_opens
            + u32::try_from(once).unwrap_or(u32::MAX / 2);
        device.open_count.saturating_sub(explained)
    }

    /// The task that speaks for a namespace: its oldest member, or else one that has its file.
    pub fn first_task_of(&self, namespace: Address) -> Option<&Task> {
        self.references_to(Target::Namespace(namespace))
            .iter()
            .find_map(|found| match &found.referrer {
                Referrer::Task(task, _) => Some(&**task),
                _ => None,
            })
    }

    /// The namespace that the mount is in, if any.
    pub fn namespace_of(&self, mount: Address) -> Option<(Address, &Namespace)> {
        let Attachment::Namespace(address) = self.mounts.get(mount)?.attachment else {
            return None;
        };
        Some((address, self.namespaces.get(&address)?))
    }

    /// The directories on which the node has the filesystem mounted.
    pub fn node_mountpoints(&self, filesystem: Address) -> impl Iterator<Item = Address> {
        self.node
            .mounts_of(filesystem)
            .iter()
            .filter_map(|&mount| Some(self.mounts.get(mount)?.mountpoint))
    }

    pub fn is_on_node(&self, mount: Address) -> bool {
        self.namespace_of(mount)
            .is_some_and(|(_, namespace)| self.node.has(namespace.serial))
    }

    pub fn node_has_any(&self, mounts: &[Address]) -> bool {
        mounts.iter().any(|&mount| self.is_on_node(mount))
    }

    /// The namespace that the mount is in, if that can be entered.
    pub fn attached_to(&self, mount: Address) -> Option<(Address, &Namespace)> {
        self.namespace_of(mount)
            .filter(|(_, namespace)| !namespace.anonymous)
    }

    pub fn is_attached(&self, mount: Address) -> bool {
        self.attached_to(mount).is_some()
    }

    /// The references that keep a mount alive: those to its namespace, or where it is in none, to
    /// itself and to the mounts that it hangs from.
    pub fn keepers_of(&self, mount: Address) -> Vec<&Reference> {
        match self.attached_to(mount) {
            Some((address, _)) => self
                .references_to(Target::Namespace(address))
                .iter()
                .collect(),
            None => self
                .mounts
                .lineage(mount)
                .flat_map(|(at, _)| self.references_to(Target::Mount(at)))
                .collect(),
        }
    }
}

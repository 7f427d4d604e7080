//! The entries of a report's tree of holders.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Actor, Cause, Device, Via};
use crate::census::{Failure, KernelUser};
use crate::snapshot::stored::is_default;
use crate::{Bind, DeviceInfo, MountId, NamespaceInode, Pid, Printable, Workload};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holder {
    #[serde(flatten)]
    pub kind: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// What keeps it in turn.
    pub held_by: Vec<Holder>,
    /// How many more there are than `held_by` shows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub omitted: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Kind {
    Filesystem(Filesystem),
    Mount(Box<Mount>),
    Namespace(Namespace),
    Process(Process),
    Device(Upper),
    Swap {
        path: Printable,
    },
    Kernel(Kernel),
    Unexplained {
        #[serde(default, skip_serializing_if = "is_default")]
        opens: u32,
        /// How many of a mount's references it stands for.
        #[serde(default, skip_serializing_if = "is_default")]
        references: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        opened: Option<Actor>,
        /// Whether it keeps a filesystem whose last mount has gone.
        #[serde(skip)]
        after_last_mount: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Filesystem {
    pub fs_type: Printable,
    pub read_only: bool,
    /// Whether it was writable once, and may have changes left to write.
    #[serde(default, skip_serializing_if = "is_default")]
    pub became_read_only: bool,
    /// Whether the node has a mount of it.
    pub on_node: bool,
    /// The node's last unmount, if it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmounted: Option<Actor>,
}

/// A reference that the kernel holds. Where it is not known for what, there is only a description.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Kernel {
    pub description: Printable,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subsystem: Option<Printable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Printable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<Printable>,
    #[serde(skip)]
    pub user: Option<Arc<KernelUser>>,
}

/// One mount, or several of one namespace and cause.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mount {
    /// In its namespace; absent for a mount that is in none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<Printable>,
    pub mount_id: MountId,
    /// The part of the filesystem that it shows, unless that is all of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root: Option<Printable>,
    pub count: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_paths: Vec<Printable>,
    /// The namespace, for a mount of the node that is not in PID 1's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_namespace: Option<NamespaceInode>,
    /// For the node's mounts: how many copies will go when they do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub followers: usize,
    /// The namespace, for a copy that is shown because its users are in the way of an unmount.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<NamespaceInode>,
    /// For a copy, while the node has the filesystem mounted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub survives_unmount: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub at_risk: bool,
    /// The workload asked for this mount; it did not come along with a parent directory.
    #[serde(default, skip_serializing_if = "is_default")]
    pub own: bool,
    /// A mount elsewhere on the node that the unmounts below this one would take along.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reaches: Option<Printable>,
    /// The failure of its filesystem, which decides how it can be unmounted.
    #[serde(skip)]
    pub failure: Option<Failure>,
    /// Whether the node is known to have had the filesystem mounted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_on_node: bool,
    /// The bind that carried it into the namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub carrier: Option<Bind>,
    /// For `child_mount`, the mount below; for `private_parent`, that mount of the node; for
    /// `node_mount`, another filesystem's mount that is in the way of its unmount.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<Printable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub made: Option<Actor>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Namespace {
    pub inode: NamespaceInode,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created: Option<Actor>,
    /// Whether ending its members' workload is the way to end it.
    #[serde(skip)]
    pub is_workloads: bool,
    /// Whether a member, listed or not, is a daemon that the node needs.
    #[serde(skip)]
    pub has_daemon: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    pub pid: Pid,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tid: Option<Pid>,
    pub command: Printable,
    pub via: Via,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fd: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<Printable>,
    /// Whether it has that file open for writing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub writes: bool,
    /// Where a FUSE filesystem is mounted of which it is the daemon.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serves: Option<Printable>,
    /// Whether it is the oldest in its cgroup, as a service's main process is.
    #[serde(skip)]
    pub is_main: bool,
    /// Whether it is a container's first process, which SIGTERM may not end.
    #[serde(skip)]
    pub is_init: bool,
    /// Its further references to the same thing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub other_references: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<Arc<Workload>>,
}

/// A device that holds another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Upper {
    #[serde(flatten)]
    pub device: Device,
    /// For a loop device, the file behind it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<Printable>,
    #[serde(skip)]
    pub info: Arc<DeviceInfo>,
    /// For a multipath map, how many paths it has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paths: usize,
}

impl Holder {
    pub fn new(kind: Kind, cause: Option<Cause>) -> Self {
        Self {
            kind,
            cause,
            held_by: Vec::new(),
            omitted: 0,
        }
    }

    /// This holder and all below it, each before its own holders.
    pub fn walk(&self) -> impl Iterator<Item = &Self> {
        let (mut first, mut rest) = (Some(self), Vec::new());
        std::iter::from_fn(move || {
            let holder = first.take().or_else(|| rest.pop())?;
            if let [next, others @ ..] = &holder.held_by[..] {
                first = Some(next);
                rest.extend(others.iter().rev());
            }
            Some(holder)
        })
    }

    /// Whether it is a FUSE daemon, which is shown although it is in the way of nothing.
    pub fn is_daemon(&self) -> bool {
        matches!(&self.kind, Kind::Process(process) if process.via == Via::Serving)
    }

    /// The first process at or below it.
    pub fn process(&self) -> Option<&Process> {
        match &self.kind {
            Kind::Process(process) => Some(process),
            _ => self.held_by.iter().find_map(Self::process),
        }
    }
}

//! A report, exactly as `--json` prints it. Read back from JSON, it gives the same text.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use crate::history::{self, Tool};
use crate::printable::{sentence, sentences};
use crate::snapshot::stored::is_default;
use crate::{
    Bind, Clock, DeviceInfo, DeviceKind, MountId, NamespaceInode, Pid, Printable, Volume, Workload,
    printable,
};

pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub schema: u32,
    pub subject: Subject,
    /// For a subject that is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<Device>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<Volume>,
    pub state: State,
    pub complete: bool,
    /// Why it is not complete.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Printable>,
    pub time: Timestamp,
    pub holders: Vec<Holder>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub omitted: usize,
    /// For a mount, some of the mounts below it. Any of them stops its unmount.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mounts_below: Vec<Printable>,
    /// The latest failed removals, oldest first.
    pub attempts: Vec<Attempt>,
    /// All failed removals that today's holders have caused, and the time of the first.
    pub failures: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failing_since: Option<Timestamp>,
    /// When the agent started. `None` if no agent was asked, and all history is unknown.
    pub history_since: Option<Timestamp>,
    pub history: Vec<HistoryEntry>,
    pub advice: Vec<Advice>,
    /// A leaked device on top of this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaked_above: Option<Printable>,
    /// Whether every mount and process has an entry of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unabridged: bool,
}

/// What a report is about, by the names that an operator knows.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Subject {
    Device {
        name: Printable,
    },
    /// `filesystem` is its `MAJOR:MINOR`.
    Filesystem {
        filesystem: Printable,
        fs_type: Printable,
    },
    Mount {
        path: Printable,
        mount_id: MountId,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttemptOutcome {
    Busy,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Device {
    pub name: Printable,
    pub sysfs_name: Printable,
    pub major: u32,
    pub minor: u32,
    pub uuid: Option<Printable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wwid: Option<Printable>,
    #[serde(rename = "type")]
    pub kind: DeviceKind,
    pub open_count: u32,
    pub io: Io,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Io {
    Usable,
    Unknown,
    Queued,
    Failing,
    Suspended,
    Detached,
}

/// In rising order of trouble.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum State {
    Free,
    InUse,
    AtRisk,
    Leaked,
    Blocked,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Cause {
    PrivateCopy,
    PrivateParent,
    ChildMount,
    TrappedMount,
    NodeMount,
    LazyUnmount,
    DetachedTree,
    OverlayLayer,
    Frozen,
    RawOpen,
    StackedDevice,
    LoopDevice,
    Swap,
    NoPaths,
    StuckUnmount,
    Transient,
    Unexplained,
}

/// How a process holds something.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Via {
    Member,
    Fd,
    Cwd,
    Root,
    Executable,
    Mapping,
    Socket,
    InFlight,
    IoUring,
    Unmounting,
    Mounting,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Topic {
    Why,
    Retry,
    First,
    Now,
    ForGood,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum HistoryKind {
    Mounted,
    Copied,
    Unmounted,
    Released,
}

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
    /// A reference that the kernel holds, for something that could not be found.
    Kernel {
        description: Printable,
    },
    Unexplained {
        #[serde(default, skip_serializing_if = "is_default")]
        opens: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        opened: Option<Actor>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Filesystem {
    pub fs_type: Printable,
    pub read_only: bool,
    /// Whether the node has a mount of it.
    pub on_node: bool,
    /// The node's last unmount, if it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmounted: Option<Actor>,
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
    /// For a copy, while the node has the filesystem mounted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub survives_unmount: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub at_risk: bool,
    /// The workload asked for this mount; it did not come along with a parent directory.
    #[serde(default, skip_serializing_if = "is_default")]
    pub own: bool,
    /// Whether the node is known to have had the filesystem mounted.
    #[serde(skip)]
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

/// Who did something, and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Actor {
    pub time: Timestamp,
    pub pid: Pid,
    pub command: Printable,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<Arc<Workload>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    #[serde(flatten)]
    pub actor: Actor,
    pub tool: Tool,
    pub outcome: AttemptOutcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// For a transient refusal, the holders that have gone since.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_by: Vec<Holder>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HistoryEntry {
    pub event: HistoryKind,
    #[serde(flatten)]
    pub actor: Actor,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Advice {
    pub topic: Topic,
    #[serde(deserialize_with = "sentence")]
    pub summary: String,
    /// To be run as root on the node, in this order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "sentences")]
    pub commands: Vec<String>,
}

impl Actor {
    pub fn new(actor: &history::Actor, clock: Clock) -> Self {
        Self {
            time: clock.at(actor.time),
            pid: actor.pid,
            command: printable(actor.command()),
            workload: actor.workload.clone(),
        }
    }
}

/// `umount (pid 812, unit kubelet.service)`
impl std::fmt::Display for Actor {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { command, pid, .. } = self;
        match &self.workload {
            Some(workload) => write!(out, "{command} (pid {pid}, {workload})"),
            None => write!(out, "{command} (pid {pid})"),
        }
    }
}

impl State {
    /// The worst that applies.
    pub fn worst(facts: impl IntoIterator<Item = (Self, bool)>) -> Self {
        let applying = facts.into_iter().filter(|&(_, applies)| applies);
        applying.map(|(state, _)| state).max().unwrap_or(Self::Free)
    }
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
    pub fn walk(&self) -> Box<dyn Iterator<Item = &Self> + '_> {
        Box::new(std::iter::once(self).chain(self.held_by.iter().flat_map(Self::walk)))
    }

    /// The first process at or below it.
    pub fn process(&self) -> Option<&Process> {
        self.walk().find_map(|holder| match &holder.kind {
            Kind::Process(process) => Some(process),
            _ => None,
        })
    }
}

impl Report {
    /// The subject's name.
    pub fn name(&self) -> &Printable {
        match &self.subject {
            Subject::Device { name }
            | Subject::Filesystem {
                filesystem: name, ..
            }
            | Subject::Mount { path: name, .. } => name,
        }
    }

    pub fn all_holders(&self) -> impl Iterator<Item = &Holder> {
        self.holders.iter().flat_map(Holder::walk)
    }
}

//! A report, exactly as `--json` prints it. Every string in it is printable text.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use crate::census::DeviceKind;
use crate::history::Tool;
use crate::identity::{Bind, Volume, Workload};
use crate::kernel::{MountId, NamespaceInode, Pid};

pub const SCHEMA: u32 = 1;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub schema: u32,
    pub device: Device,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<Volume>,
    pub state: State,
    pub complete: bool,
    /// Why it is not complete.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<&'static str>,
    pub time: Timestamp,
    pub holders: Vec<Holder>,
    #[serde(skip_serializing_if = "is_default")]
    pub omitted: usize,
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
    #[serde(skip)]
    pub leaked_above: Option<String>,
    /// Whether every mount and process has an entry of its own.
    #[serde(skip)]
    pub unabridged: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Device {
    pub name: String,
    pub sysfs_name: String,
    pub major: u32,
    pub minor: u32,
    pub uuid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wwid: Option<String>,
    #[serde(rename = "type")]
    pub kind: DeviceKind,
    pub open_count: u32,
    pub io: Io,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Io {
    Usable,
    Unknown,
    Queued,
    Failing,
    Suspended,
    Detached,
}

macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        pub enum $name { $(#[serde(rename = $word)] $variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn word(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }
        }
    };
}

words! {
    /// In rising order of trouble.
    State {
        Free = "free",
        InUse = "in_use",
        AtRisk = "at_risk",
        Leaked = "leaked",
        Blocked = "blocked",
    }
}

words! {
    Cause {
        PrivateCopy = "private_copy",
        PrivateParent = "private_parent",
        ChildMount = "child_mount",
        TrappedMount = "trapped_mount",
        NodeMount = "node_mount",
        LazyUnmount = "lazy_unmount",
        DetachedTree = "detached_tree",
        OverlayLayer = "overlay_layer",
        Frozen = "frozen",
        RawOpen = "raw_open",
        StackedDevice = "stacked_device",
        LoopDevice = "loop_device",
        Swap = "swap",
        NoPaths = "no_paths",
        StuckUnmount = "stuck_unmount",
        Transient = "transient",
        Unexplained = "unexplained",
    }
}

words! {
    /// How a process holds something.
    Via {
        Member = "member",
        Fd = "fd",
        Cwd = "cwd",
        Root = "root",
        Executable = "executable",
        Mapping = "mapping",
        Socket = "socket",
        InFlight = "in_flight",
        IoUring = "io_uring",
        Unmounting = "unmounting",
        Mounting = "mounting",
    }
}

words! {
    Topic {
        Why = "why",
        Retry = "retry",
        First = "first",
        Now = "now",
        ForGood = "for_good",
    }
}

words! {
    HistoryKind {
        Mounted = "mounted",
        Copied = "copied",
        Unmounted = "unmounted",
        Released = "released",
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Holder {
    #[serde(flatten)]
    pub kind: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// What keeps it in turn.
    pub held_by: Vec<Holder>,
    /// How many more there are than `held_by` shows.
    #[serde(skip_serializing_if = "is_default")]
    pub omitted: usize,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Kind {
    Filesystem(Filesystem),
    Mount(Box<Mount>),
    Namespace(Namespace),
    Process(Process),
    Device(Upper),
    Swap {
        path: String,
    },
    /// A reference that the kernel holds, for something that could not be found.
    Kernel {
        description: &'static str,
    },
    Unexplained {
        #[serde(skip_serializing_if = "is_default")]
        opens: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        opened: Option<Actor>,
    },
}

#[derive(Clone, Debug, Serialize)]
pub struct Filesystem {
    pub fs_type: String,
    pub read_only: bool,
    /// Whether the node has a mount of it.
    pub on_node: bool,
    /// The node's last unmount, if it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmounted: Option<Actor>,
}

/// One mount, or several of one namespace and cause.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Mount {
    /// In its namespace; absent for a mount that is in none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    pub mount_id: MountId,
    /// The part of the filesystem that it shows, unless that is all of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root: Option<String>,
    pub count: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_paths: Vec<String>,
    /// The namespace, for a mount of the node that is not in PID 1's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_namespace: Option<NamespaceInode>,
    /// For the node's mounts: how many copies will go when they do.
    #[serde(skip_serializing_if = "is_default")]
    pub followers: usize,
    /// For a copy, while the node has the filesystem mounted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub survives_unmount: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub at_risk: bool,
    /// The workload asked for this mount; it did not come along with a parent directory.
    #[serde(skip_serializing_if = "is_default")]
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
    pub obstacle: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub made: Option<Actor>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Namespace {
    pub inode: NamespaceInode,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created: Option<Actor>,
    /// Whether ending its members' workload is the way to end it.
    #[serde(skip)]
    pub is_workloads: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Process {
    pub pid: Pid,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tid: Option<Pid>,
    pub command: String,
    pub via: Via,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fd: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// Whether it is a container's first process, which SIGTERM may not end.
    #[serde(skip)]
    pub is_init: bool,
    /// Its further references to the same thing.
    #[serde(skip_serializing_if = "is_default")]
    pub other_references: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<Arc<Workload>>,
}

/// A device that holds another.
#[derive(Clone, Debug, Serialize)]
pub struct Upper {
    #[serde(flatten)]
    pub device: Device,
    /// For a loop device, the file behind it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip)]
    pub info: Arc<crate::census::DeviceInfo>,
    /// For a multipath map, how many paths it has.
    #[serde(skip_serializing_if = "is_default")]
    pub paths: usize,
}

/// Who did something, and when.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Actor {
    pub time: Timestamp,
    pub pid: Pid,
    pub command: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<Arc<Workload>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Attempt {
    #[serde(flatten)]
    pub actor: Actor,
    pub tool: Tool,
    pub outcome: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// For a transient refusal, the holders that have gone since.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub held_by: Vec<Holder>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HistoryEntry {
    pub event: HistoryKind,
    #[serde(flatten)]
    pub actor: Actor,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Advice {
    pub topic: Topic,
    pub summary: String,
    /// To be run as root on the node, in this order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<String>,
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
    pub fn add_gap(&mut self, gap: &'static str) {
        self.complete = false;
        self.gaps.push(gap);
    }
    pub fn all_holders(&self) -> impl Iterator<Item = &Holder> {
        self.holders.iter().flat_map(Holder::walk)
    }
}

//! A report, exactly as `--json` prints it. Read back from JSON, it gives the same text.

mod holder;
mod words;

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::holder::{Filesystem, Holder, Kernel, Kind, Mount, Namespace, Process, Upper};
pub use self::words::{Basis, Cause, FaultKind, HistoryKind, State, Topic, Via};
use crate::diagnosis::HolderSummary;
use crate::history::{self, Tool};
use crate::printable::{sentence, sentences};
use crate::snapshot::stored::is_default;
use crate::{Clock, DeviceKind, MountId, Pid, Printable, Volume, Workload, printable};

pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub schema: u32,
    pub subject: Subject,
    /// For a subject that is one, or is on one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<Device>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<Volume>,
    /// Where the node has or had it mounted, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mount_path: Option<Printable>,
    pub state: State,
    #[serde(default)]
    pub basis: Basis,
    pub complete: bool,
    /// Why it is not complete.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Printable>,
    pub time: Timestamp,
    #[serde(default)]
    pub faults: Vec<Fault>,
    pub holders: Vec<Holder>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub omitted: usize,
    /// What is not in the way, and would keep a filesystem alive once the subject had gone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub afterwards: Vec<Holder>,
    /// For a mount, some of the mounts below it. Any of them stops its unmount.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mounts_below: Vec<Printable>,
    /// The node's mounts of it that root could not unmount, and that are still busy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed_unmounts: Vec<FailedUnmount>,
    /// The latest failed removals, oldest first.
    pub attempts: Vec<Attempt>,
    /// All failed removals that today's holders have caused, or a mount's failed unmounts, and the
    /// time of the first.
    pub failures: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failing_since: Option<Timestamp>,
    /// Since when there is history. `None` if no agent was asked, and all history is unknown.
    pub history_since: Option<Timestamp>,
    pub history: Vec<HistoryEntry>,
    pub advice: Vec<Advice>,
    /// A leaked device on top of this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaked_above: Option<Printable>,
    /// Whether it is on a device or filesystem, and advises only on its `failed_unmounts`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub narrowed: bool,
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
    Filesystem(FilesystemName),
    Mount {
        path: Printable,
        mount_id: MountId,
        #[serde(flatten)]
        of: FilesystemName,
    },
    Directory {
        path: Printable,
        /// Where the mount that it is in is mounted.
        on: Printable,
    },
    File {
        path: Printable,
    },
}

impl Subject {
    /// What `why` and `release` take for it.
    pub fn name(&self) -> &Printable {
        match self {
            Self::Device { name } => name,
            Self::Filesystem(name) => &name.filesystem,
            Self::Mount { path, .. } | Self::Directory { path, .. } | Self::File { path } => path,
        }
    }

    /// The filesystem that it is, or is a mount of.
    pub fn filesystem(&self) -> Option<&FilesystemName> {
        match self {
            Self::Filesystem(name) | Self::Mount { of: name, .. } => Some(name),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FilesystemName {
    /// Its `MAJOR:MINOR`.
    pub filesystem: Printable,
    pub fs_type: Printable,
    pub source: Printable,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FailedUnmount {
    pub path: Printable,
    pub count: u32,
    pub first: Actor,
    pub last: Actor,
    /// The pod or allocation that cannot end until it is unmounted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Arc<Workload>>,
    /// What is in its way, in brief.
    pub holders: Vec<HolderSummary>,
    /// The same in full, unless the report is on that very mount.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_by: Vec<Holder>,
    /// How many more `held_by` leaves out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub omitted: usize,
}

/// Something that is broken, whoever holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    #[serde(deserialize_with = "sentence")]
    pub summary: String,
    /// The device that has it. For a duplicate UUID, that of the filesystem which is mounted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<Printable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filesystem: Option<Printable>,
    /// Where the node has that mounted, or the path of a storm.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<Printable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<Printable>,
    /// How many mounts a storm has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mounts: Option<usize>,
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

impl Report {
    /// The subject's name.
    pub fn name(&self) -> &Printable {
        self.subject.name()
    }

    /// Whether `why` exits 0: a device is free, or nothing is in the way of another subject and
    /// nothing is broken.
    pub fn is_clear(&self) -> bool {
        let is_idle = |mount: &Holder| {
            let has_obstacle = matches!(&mount.kind, Kind::Mount(it) if it.obstacle.is_some());
            mount.cause != Some(Cause::NodeMount) || mount.held_by.is_empty() && !has_obstacle
        };
        let is_mounted_and_idle = |holder: &Holder| {
            matches!(&holder.kind, Kind::Filesystem(it) if it.on_node)
                && holder.held_by.iter().all(is_idle)
        };
        match self.subject {
            Subject::Device { .. } => self.state == State::Free,
            _ if !self.faults.is_empty() => false,
            Subject::Filesystem(_) => {
                self.state < State::Leaked && self.holders.iter().all(is_mounted_and_idle)
            }
            _ => self.state == State::Free,
        }
    }

    /// Whether nothing was found in the way of a path, and something may have been missed.
    pub fn cannot_tell(&self) -> bool {
        self.state == State::Free
            && self.basis == Basis::Inferred
            && !self.complete
            && !matches!(self.subject, Subject::Device { .. })
    }

    /// Whether it was mounted where the node never saw it.
    pub fn is_trapped(&self) -> bool {
        self.all_holders()
            .any(|holder| holder.cause == Some(Cause::TrappedMount))
    }

    pub fn all_holders(&self) -> impl Iterator<Item = &Holder> {
        self.holders.iter().flat_map(Holder::walk)
    }

    /// How many of those that hold it are left out, at least. A namespace's members are one.
    pub fn omitted_holders(&self) -> usize {
        let lists = self
            .all_holders()
            .filter(|it| !matches!(it.kind, Kind::Namespace(_)));
        lists
            .map(|it| it.omitted)
            .fold(self.omitted, usize::saturating_add)
    }
}

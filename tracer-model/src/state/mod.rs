//! What one agent leaves for the next.
//!
//! Everything that a [`State`] reaches is part of the [stored format](file). A field that is added
//! needs a default, and one that is renamed needs an alias.

pub mod file;
mod marks;
mod recognition;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use self::marks::{DirectoryMark, FileMark, FilesystemMark, Marks, MountMark};
use crate::census::NodeNamespace;
use crate::episode::EpisodeLog;
use crate::history::History;
use crate::report::FaultKind;
use crate::snapshot::stored::entries;
use crate::{BootTime, DeviceKey, ObjectId, Printable, Volume};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct State {
    pub episodes: EpisodeLog,
    pub live: Live,
}

/// What concerns the kernel's objects, and so is good for one boot.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Live {
    pub history: History,
    /// For each id in `history` and `leaks`, how to know that object again.
    pub marks: Marks,
    /// kubelet's namespace stays the node while kubelet is stopped.
    pub node: Vec<NodeNamespace>,
    #[serde(with = "entries")]
    pub volumes: BTreeMap<DeviceKey, Volume>,
    /// For each volume whose name could not be read, the paths to try again.
    #[serde(default, with = "entries")]
    pub unread_volumes: BTreeMap<DeviceKey, Vec<Printable>>,
    #[serde(with = "entries")]
    pub leaks: BTreeMap<DeviceKey, Leak>,
    /// The same for the volumes that are on no device.
    #[serde(default)]
    pub filesystem_leaks: Vec<Leak>,
    /// Those that were being exported.
    #[serde(default)]
    pub faults: BTreeSet<FaultLabels>,
    /// By its serial, since when each namespace has put a volume at risk.
    #[serde(with = "entries")]
    pub risks: BTreeMap<u64, BootTime>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leak {
    pub since: BootTime,
    /// Those on the device's stack. It is the same leak while one of them lives.
    pub filesystems: Vec<ObjectId>,
}

/// A fault, and what has it. A name that does not apply is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FaultLabels {
    pub kind: FaultKind,
    pub device: Printable,
    pub sysfs_name: Printable,
    pub filesystem: Printable,
    pub fs_type: Printable,
}

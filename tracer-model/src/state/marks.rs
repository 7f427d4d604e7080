//! How a kernel object is known again by another process.
//!
//! Its address must not be written down, and would prove little: the next object of its kind
//! usually gets the same one. So each is described by numbers that the kernel shows anyway.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::census::Via;
use crate::snapshot::stored::entries;
use crate::{DeviceKey, DeviceNumber, MountId, ObjectId, Pid};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Marks {
    pub devices: BTreeSet<DeviceKey>,
    /// By serial.
    pub namespaces: BTreeSet<u64>,
    #[serde(with = "entries")]
    pub filesystems: BTreeMap<ObjectId, FilesystemMark>,
    #[serde(with = "entries")]
    pub mounts: BTreeMap<ObjectId, MountMark>,
    #[serde(with = "entries")]
    pub directories: BTreeMap<ObjectId, DirectoryMark>,
    /// One for each reference to an open device.
    pub files: BTreeSet<(ObjectId, FileMark)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FilesystemMark {
    pub device: DeviceNumber,
    /// Zero if it has none. Only its mounts then show that it is the same.
    pub generation: u64,
    pub on_node: bool,
    /// Some of its mounts, or all.
    pub mounts: Vec<ObjectId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MountMark {
    /// Its namespace's serial, and count of changes. Both are zero if it is in none.
    pub namespace: u64,
    pub changes: u64,
    pub id: MountId,
    /// The id that is never reused, from Linux 6.8.
    pub unique_id: Option<u64>,
    pub filesystem: DeviceNumber,
    pub mountpoint: DirectoryMark,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DirectoryMark {
    pub filesystem: DeviceNumber,
    pub inode: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileMark {
    Task { of: DeviceKey, pid: Pid, via: Via },
    Loop { of: DeviceKey, by: DeviceKey },
}

impl MountMark {
    /// Whether `now` is this mount, or one just like it that has taken its place and its id.
    pub(super) fn is_like(&self, now: &Self) -> bool {
        *self
            == Self {
                changes: self.changes,
                ..*now
            }
    }

    pub(super) fn is_surely(&self, now: &Self) -> bool {
        self.is_like(now) && (self.unique_id.is_some() || self.changes == now.changes)
    }
}

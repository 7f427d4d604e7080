//! A filesystem in a census, and how it has failed.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::{Age, Health, Task};
use crate::snapshot::stored::is_default;
use crate::{DeviceInfo, DeviceNumber, ObjectId, Printable};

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
    /// Whether a path that leads through one of its mounts cannot be looked up.
    pub fn stops_look_ups(self) -> bool {
        self != Self::ShutDown
    }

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

//! A block device in a census, and whether I/O gets through to it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::snapshot::stored::is_default;
use crate::{DeviceInfo, DeviceKey, ObjectId, Printable};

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

//! What a question is about.

use serde::{Deserialize, Serialize};

use crate::census::Location;
use crate::{DeviceKey, MountId, ObjectId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// Who holds this block device?
    Device(DeviceKey),
    /// What keeps this superblock alive?
    Filesystem(ObjectId),
    /// What stops the unmount of this mount of the filesystem?
    Mount { filesystem: ObjectId, id: MountId },
    /// What is mounted at or below this directory, in any namespace?
    Directory(Location),
    /// Who uses this file?
    File(Location),
}

impl Subject {
    pub fn device(self) -> Option<DeviceKey> {
        match self {
            Self::Device(key) => Some(key),
            _ => None,
        }
    }

    pub fn filesystem(self) -> Option<ObjectId> {
        match self {
            Self::Filesystem(filesystem) | Self::Mount { filesystem, .. } => Some(filesystem),
            _ => None,
        }
    }

    pub fn location(self) -> Option<Location> {
        match self {
            Self::Directory(location) | Self::File(location) => Some(location),
            _ => None,
        }
    }
}

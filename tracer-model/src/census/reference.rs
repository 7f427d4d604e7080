//! Who refers to what, and how.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{KernelUser, Task};
use crate::snapshot::stored::is_default;
use crate::{DeviceKey, ObjectId};

/// Something that can be held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Device(DeviceKey),
    Filesystem(ObjectId),
    Mount(ObjectId),
    Namespace(ObjectId),
    /// The FUSE connection of this filesystem.
    Connection(ObjectId),
    /// The file of this dentry, by any of its names.
    File(ObjectId),
}

/// One reference to a [`Target`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reference {
    pub referrer: Referrer,
    /// What has the reference: a `struct file`, a working or root directory, or a socket. Those who
    /// share it count once.
    pub file: ObjectId,
    /// The file or directory that is referred to, if any.
    pub path: Option<Location>,
    /// Whether the file is open for writing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub writes: bool,
    /// How many further references of the same process it stands for, which were only counted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more: u32,
}

impl Reference {
    pub fn new(referrer: Referrer, file: ObjectId, path: Option<Location>) -> Self {
        Self {
            referrer,
            file,
            path,
            writes: false,
            more: 0,
        }
    }

    /// One that is to no file.
    pub fn by(referrer: Referrer) -> Self {
        Self::new(referrer, ObjectId::NULL, None)
    }

    pub fn is_kernels(&self) -> bool {
        matches!(self.referrer, Referrer::Kernel(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Location {
    pub mount: ObjectId,
    pub dentry: ObjectId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Referrer {
    Task(Arc<Task>, Via),
    Loop(DeviceKey),
    SwapFile,
    /// The overlay filesystem of which a mount is a layer.
    Overlay(ObjectId),
    /// A bind of a namespace's file.
    Bind(ObjectId),
    Kernel(Arc<KernelUser>),
}

/// How a task refers to something. The numbers are file descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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
    /// Asleep in a system call on the mount.
    Waiting,
    /// A FUSE daemon's end of the connection.
    Serving(Option<u32>),
}

impl Via {
    pub fn fd(self) -> Option<u32> {
        match self {
            Self::Fd(fd) => Some(fd),
            Self::Socket(fd) | Self::InFlight(fd) | Self::IoUring(fd) | Self::Serving(fd) => fd,
            _ => None,
        }
    }
}

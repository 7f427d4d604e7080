//! The records in the ring buffers.
//!
//! Each is a [`Header`] and then the body that its kind names. The agent reads them as these same
//! structures. Deriving `IntoBytes` proves that one has no implicit padding.

#[cfg(feature = "zerocopy")]
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The values of [`Header::kind`].
pub mod kind {
    /// [`Mount`](super::Mount), of which only the filesystem and device are set: it is new.
    pub const CREATED: u32 = 1;
    /// [`Mount`](super::Mount): a mount, or a tree of them, was attached.
    pub const MOUNTED: u32 = 2;
    /// [`Mount`](super::Mount)
    pub const UNMOUNTED: u32 = 3;
    /// [`Mount`](super::Mount), of which only the filesystem and device are set.
    pub const RELEASED: u32 = 4;
    /// [`Namespace`](super::Namespace)
    pub const NAMESPACE_COPIED: u32 = 5;
    /// No body.
    pub const NAMESPACE_ENDED: u32 = 6;
    /// [`Command`](super::Command)
    pub const COMMAND_STARTED: u32 = 7;
    /// An `i64`: the status, as `wait` reports it.
    pub const COMMAND_ENDED: u32 = 8;
    /// [`Removal`](super::Removal)
    pub const REMOVAL: u32 = 9;
    /// [`Device`](super::Device)
    pub const DEVICE_ADDED: u32 = 10;
    /// [`Device`](super::Device)
    pub const DEVICE_GONE: u32 = 11;
    /// [`Device`](super::Device)
    pub const OPENED: u32 = 12;
    /// [`Device`](super::Device)
    pub const CLOSED: u32 = 13;
    /// [`Device`](super::Device): an exclusive claim, also by the kernel itself.
    pub const CLAIMED: u32 = 14;
    /// [`Place`](super::Place), for the next mount or unmount of the same thread.
    pub const PLACE: u32 = 15;
    /// [`Refused`](super::Refused): a device could not be mounted.
    pub const MOUNT_REFUSED: u32 = 16;
    /// [`Cgroups`](super::Cgroups), for the next command or removal of the same thread.
    pub const CGROUPS: u32 = 17;
}

/// The counter of all records that were lost.
pub const LOST_ALL: u32 = 0;
/// The counter of those whose device could not be noted.
pub const LOST_ANYWHERE: u32 = 1;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Record<Body> {
    pub header: Header,
    pub body: Body,
}

/// What happened when, and who did it.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "zerocopy", derive(FromBytes, Immutable, IntoBytes))]
pub struct Header {
    pub kind: u32,
    pub pid: u32,
    pub tid: u32,
    /// The low half of the cgroup v2 id, which tells a reused `cgroups` address from the original.
    pub cgroup_id: u32,
    /// Nanoseconds of `CLOCK_BOOTTIME`.
    pub time: u64,
    /// The task's `css_set`. It outlives a short command, as the task's `/proc` entry does not.
    pub cgroups: u64,
    pub command: [u8; 16],
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
#[cfg_attr(feature = "zerocopy", derive(FromBytes, Immutable, IntoBytes))]
pub struct Mount {
    pub filesystem: u64,
    pub mount: u64,
    /// `s_dev`, or zero for a filesystem whose life the probes do not follow.
    pub device: u32,
    pub id: u32,
    pub namespace: u32,
    /// The peer group of the parent mount, which decides how far the event propagates.
    pub parent_group: u32,
    /// The flags of an unmount, or the namespace's size after a mount.
    pub detail: u32,
    pub result: i32,
}

#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "zerocopy", derive(FromBytes, Immutable, IntoBytes))]
pub struct Namespace {
    pub serial: u64,
    pub inode: u32,
    pub parent: u32,
    pub mounts: u32,
    pub result: i32,
}

/// Added to the flags of a failed unmount whose caller has `CAP_SYS_ADMIN` on the node.
pub const PRIVILEGED: u32 = 1 << 31;
/// Added to the flags of an unmount of a filesystem that is on no block device.
pub const NO_DEVICE: u32 = 1 << 30;

/// How many ancestors of a command are listed, to tell a wrapper from the command that it runs.
pub const ANCESTORS: usize = 6;
/// Nearly every command line fits the short record.
pub const SHORT_ARGUMENTS: usize = 256;
pub const LONG_ARGUMENTS: usize = 16384;

#[repr(C)]
#[cfg_attr(feature = "zerocopy", derive(FromBytes))]
pub struct Command<const N: usize> {
    /// The `vfsmount` and `dentry` of the root directory, and then of the working directory.
    pub directories: [[u64; 2]; 2],
    pub ancestors: [u32; ANCESTORS],
    /// Nonzero if an interpreter runs it, and so heads its arguments.
    pub script: u32,
    /// The length of the whole command line, which may exceed `N`.
    pub length: u32,
    pub arguments: [u8; N],
}

#[repr(C)]
#[cfg_attr(feature = "zerocopy", derive(FromBytes, Immutable, IntoBytes))]
pub struct Removal {
    /// `dm_ioctl.flags`
    pub flags: u32,
    pub result: i32,
    pub name: [u8; 128],
}

#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "zerocopy", derive(FromBytes, Immutable, IntoBytes))]
pub struct Device {
    /// The `struct file` of an open or close.
    pub file: u64,
    pub device: u64,
}

pub const CGROUP_DEPTH: usize = 12;
pub const CGROUP_PATH: usize = 512;
pub const CGROUP_NAME: usize = 256;

/// A task's place in cgroup v2, and in the first hierarchy of v1, which is systemd's.
pub type Cgroups = [CgroupPath; 2];

#[repr(C)]
#[cfg_attr(feature = "zerocopy", derive(FromBytes, Immutable, IntoBytes))]
pub struct CgroupPath {
    /// Of `names`. The path is whole only if this is at most [`CGROUP_PATH`], and not zero.
    pub length: u64,
    /// From the last name to the first, each ended by a NUL.
    pub names: [u8; CGROUP_PATH + CGROUP_NAME],
}

pub const PLACE_DEPTH: usize = 40;
pub const PLACE_NAME: usize = 80;

#[repr(C)]
#[cfg_attr(feature = "zerocopy", derive(FromBytes, Immutable, IntoBytes))]
pub struct Place {
    /// `s_id`, which names the device also where `s_dev` does not, as for btrfs.
    pub device: [u8; 32],
    /// Nonzero if the walk reached the namespace's root.
    pub whole: u64,
    /// The path from its last name to its first, with an empty name at each mount crossed.
    pub names: [[u8; PLACE_NAME]; PLACE_DEPTH],
}

#[repr(C)]
#[cfg_attr(feature = "zerocopy", derive(FromBytes, Immutable, IntoBytes))]
pub struct Refused {
    pub result: i64,
    pub source: [u8; 256],
}

//! Device-mapper's ioctl interface, which is part of the kernel's ABI.
//!
//! Each item is named in <https://github.com/torvalds/linux/blob/v6.12/include/uapi/linux/dm-ioctl.h>.

#[cfg(feature = "zerocopy")]
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `DM_STATUS_TABLE_FLAG`: return the table, not the status.
pub const STATUS_TABLE: u32 = 1 << 4;
/// `DM_BUFFER_FULL_FLAG`: the answer did not fit.
pub const BUFFER_FULL: u32 = 1 << 8;
/// `DM_NOFLUSH_FLAG`: start no I/O to answer.
pub const NO_FLUSH: u32 = 1 << 11;
/// `DM_DEFERRED_REMOVE`: remove a busy map when it is last closed.
pub const DEFERRED_REMOVE: u32 = 1 << 17;

/// `struct dm_ioctl`, which starts every request and answer.
#[repr(C)]
#[cfg_attr(feature = "zerocopy", derive(FromBytes, Immutable, IntoBytes))]
pub struct Ioctl {
    pub version: [u32; 3],
    /// The size of the whole buffer, this structure included.
    pub data_size: u32,
    pub data_start: u32,
    pub target_count: u32,
    pub open_count: i32,
    pub flags: u32,
    pub event_nr: u32,
    pub padding: u32,
    pub dev: u64,
    pub name: [u8; 128],
    pub uuid: [u8; 129],
    pub data: [u8; 7],
}

/// `struct dm_target_spec`. The target's parameters follow it, as a string.
#[repr(C)]
#[cfg_attr(feature = "zerocopy", derive(FromBytes, Immutable, IntoBytes))]
pub struct TargetSpec {
    pub sector_start: u64,
    pub length: u64,
    pub status: i32,
    pub next: u32,
    pub target_type: [u8; 16],
}

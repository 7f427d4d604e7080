//! Filesystems by their `s_magic`:
//! <https://github.com/torvalds/linux/blob/v6.12/include/uapi/linux/magic.h>.

pub const FUSE: u32 = 0x6573_5546;
pub const NFS: u32 = 0x6969;
pub const ZFS: u32 = 0x2fc1_2fc1;

/// Whether it waits for a server or a daemon: after FUSE and NFS come CIFS, SMB2, `CephFS`, 9P,
/// `BeeGFS`, Lustre and GPFS.
#[must_use]
pub fn is_remote(magic: u32) -> bool {
    matches!(
        magic,
        FUSE | NFS
            | 0xff53_4d42
            | 0xfe53_4d42
            | 0x00c3_6400
            | 0x0102_1997
            | 0x1983_0326
            | 0x0bd0_0bd0
            | 0x4750_4653
    )
}

/// Whether it stores data although it has no block device. The probes follow these as they do
/// those that have one.
#[must_use]
pub fn is_storage(magic: u32) -> bool {
    is_remote(magic) || magic == ZFS
}

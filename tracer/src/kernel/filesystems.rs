//! What a mounted filesystem has in memory: its identity, its state, and what it has yet to write.

use super::{Address, Kernel, Pointer};

/// An xarray's nodes have 64 slots. A slot with these low bits holds a node, or if it is as small
/// as an index, names the sibling that has the entry. See
/// <https://github.com/torvalds/linux/blob/v6.12/include/linux/xarray.h>.
const SLOTS: u64 = 64;
const INTERNAL: u64 = 2;
const MAX_DEPTH: usize = 11;
// <https://github.com/torvalds/linux/blob/v6.12/fs/ext4/ext4.h>
const EXT4_FLAGS_SHUTDOWN: u64 = 1 << 1;
// <https://github.com/torvalds/linux/blob/v6.12/fs/xfs/xfs_mount.h>
const XFS_OPSTATE_SHUTDOWN: u64 = 1 << 2;
const XFS_FEAT_NOUUID: u64 = 1 << 63;

impl Kernel {
    /// Whether a filesystem that a census found has ended since. Its memory then says nothing more.
    pub fn has_ended(&self, superblock: Address) -> bool {
        let active = self.row(superblock, [self.layout.superblock_active]);
        active.is_some_and(|[count]| count.u32() == 0)
    }

    pub fn filesystem_uuid(&self, superblock: Address) -> Option<[u8; 16]> {
        self.uuid_at(superblock.member(self.layout.superblock_uuid?))
    }

    /// The id by which the kernel knows a btrfs filesystem. `None` without BTF for its module.
    pub fn btrfs_uuid(&self, superblock: Address) -> Option<[u8; 16]> {
        let btrfs = self.modules.btrfs();
        let devices = self.pointer(superblock, &[self.layout.superblock_info, btrfs.devices?])?;
        self.uuid_at(devices.member(btrfs.id?))
    }

    /// `None`, as for the next two, without BTF for its module.
    pub fn is_ext4_shut_down(&self, superblock: Address) -> Option<bool> {
        self.has_flag(superblock, self.modules.ext4().flags?, EXT4_FLAGS_SHUTDOWN)
    }

    pub fn is_xfs_shut_down(&self, superblock: Address) -> Option<bool> {
        self.has_flag(superblock, self.modules.xfs().state?, XFS_OPSTATE_SHUTDOWN)
    }

    /// Whether it was mounted with `nouuid`, so that it keeps no other from being mounted.
    pub fn xfs_ignores_uuid(&self, superblock: Address) -> Option<bool> {
        self.has_flag(superblock, self.modules.xfs().features?, XFS_FEAT_NOUUID)
    }

    /// What a FUSE filesystem shares with its daemon's descriptor. Where there is no BTF for the
    /// module, that is the first member of both: <https://github.com/torvalds/linux/blob/v5.10/fs/fuse/fuse_i.h>.
    pub fn fuse_connection(&self, superblock: Address) -> Option<Address> {
        let fuse = self.modules.fuse();
        let way = [self.layout.superblock_info, fuse.connection.unwrap_or(0)];
        self.pointer(self.pointer(superblock, &way)?, fuse.channel.as_slice())
    }

    /// What a request to the daemon of this FUSE filesystem points to.
    pub fn fuse_owners(&self, superblock: Address) -> Vec<Address> {
        let info = self.pointer(superblock, &[self.layout.superblock_info]);
        info.into_iter()
            .chain(self.fuse_connection(superblock))
            .collect()
    }

    /// `None` without BTF for the module.
    pub fn is_fuse_connected(&self, superblock: Address) -> Option<bool> {
        let [connected] = self.row(
            self.fuse_connection(superblock)?,
            [self.modules.fuse().connected?],
        )?;
        Some(connected.u32() != 0)
    }

    fn has_flag(&self, superblock: Address, member: u32, flag: u64) -> Option<bool> {
        let [flags] = self.row(
            self.pointer(superblock, &[self.layout.superblock_info])?,
            [member],
        )?;
        Some(flags.0 & flag != 0)
    }

    fn uuid_at(&self, address: Address) -> Option<[u8; 16]> {
        let words = self.array(address, 2);
        let bytes: Vec<_> = words.iter().flat_map(|word| word.0.to_ne_bytes()).collect();
        bytes.try_into().ok().filter(|uuid| *uuid != [0; 16])
    }

    /// Whether the page cache of the filesystem's device has yet to write the page at `offset`.
    pub fn is_dirty_on_device(&self, superblock: Address, offset: u64) -> Option<bool> {
        let (layout, members) = (&self.layout, self.layout.groups.page_cache.get()?);
        let index = offset / rustix::param::page_size() as u64;
        let bdev = self.pointer(superblock, &[layout.superblock_bdev])?;
        let cache = bdev.member(layout.bdev_inode + layout.inode_data);
        let [mut entry] = self.row(cache, [members.cache_head])?;
        for depth in 0..MAX_DEPTH {
            if entry.0 & 3 != INTERNAL {
                // Its slot has the mark. A cache of one page has no node to say either way.
                return (depth > 0).then_some(true);
            }
            let node = Address(entry.0 - INTERNAL);
            // The first of a node's marks is the page cache's for dirty entries.
            let [shift, dirty] = self.row(node, [members.node_shift, members.node_marks])?;
            let mut slot = index.checked_shr(shift.u8().into())?;
            if depth == 0 && slot >= SLOTS {
                return Some(false);
            }
            let slots = self.array(node.member(members.node_slots), SLOTS.try_into().ok()?);
            let at = |slot| slots.get(usize::try_from(slot % SLOTS).ok()?).copied();
            entry = at(slot)?;
            if entry.0 & 3 == INTERNAL && entry.0 >> 2 < SLOTS {
                slot = entry.0 >> 2;
                entry = at(slot)?;
            }
            if dirty.0 >> (slot % SLOTS) & 1 == 0 {
                return Some(false);
            }
        }
        None
    }
}

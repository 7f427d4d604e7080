//! What a mounted filesystem has in memory, to be held against what its disk has.

use super::btf::Btf;
use super::layout::Types;
use super::{Address, Kernel, Pointer};

/// An xarray's nodes have 64 slots. A slot with these low bits holds a node, or if it is as small
/// as an index, names the sibling that has the entry. See
/// <https://github.com/torvalds/linux/blob/v6.12/include/linux/xarray.h>.
const SLOTS: u64 = 64;
const INTERNAL: u64 = 2;
const MAX_DEPTH: usize = 11;
const PAGE: u64 = 4096;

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
        let members = self.btrfs.get_or_init(|| {
            let kernel = Btf::of_kernel().ok()?;
            let btrfs = kernel.with_module("btrfs");
            (btrfs.offset("btrfs_fs_info.fs_devices")).zip(btrfs.offset("btrfs_fs_devices.fsid"))
        });
        let (devices, id) = (*members)?;
        let devices = self.pointer(superblock, &[self.layout.superblock_info, devices])?;
        self.uuid_at(devices.member(id))
    }

    fn uuid_at(&self, address: Address) -> Option<[u8; 16]> {
        let words = self.array(address, 2);
        let bytes: Vec<_> = words.iter().flat_map(|word| word.0.to_ne_bytes()).collect();
        bytes.try_into().ok().filter(|uuid| *uuid != [0; 16])
    }

    /// Whether the page cache of the filesystem's device has yet to write the page at `offset`.
    pub fn is_dirty_on_device(&self, superblock: Address, offset: u64) -> Option<bool> {
        let (layout, index) = (&self.layout, offset / PAGE);
        let bdev = self.pointer(superblock, &[layout.superblock_bdev])?;
        let cache = bdev.member(layout.bdev_inode + layout.inode_data);
        let [mut entry] = self.row(cache, [layout.cache_head?])?;
        for depth in 0..MAX_DEPTH {
            if entry.0 & 3 != INTERNAL {
                // Its slot has the mark. A cache of one page has no node to say either way.
                return (depth > 0).then_some(true);
            }
            let node = Address(entry.0 - INTERNAL);
            // The first of a node's marks is the page cache's for dirty entries.
            let [shift, dirty] = self.row(node, [layout.node_shift?, layout.node_marks?])?;
            let mut slot = index.checked_shr(shift.u8().into())?;
            if depth == 0 && slot >= SLOTS {
                return Some(false);
            }
            let slots = self.array(node.member(layout.node_slots?), SLOTS.try_into().ok()?);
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

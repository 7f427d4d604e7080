//! The kernel's own view of each block device: its open count, and the filesystems on it.

use std::collections::BTreeMap;
use std::sync::Arc;

use tracer_model::{DeviceInfo, DeviceKey, DeviceNumber, printable};

use super::Sysfs;
use super::superblocks::{Superblocks, btrfs_id, magic};
use crate::kernel::{Address, Kernel, ListChanged, Pointer, Word};

// <https://github.com/torvalds/linux/blob/v6.12/include/linux/fs.h>
const S_SWAPFILE: u32 = 1 << 8;

#[derive(Clone, Debug)]
pub(super) struct Bdev {
    pub info: Arc<DeviceInfo>,
    pub address: Address,
    pub open_count: u32,
    pub disk: Address,
    /// Whoever has it for exclusive use.
    pub holder: Address,
    /// Every file that has the device open points here, whichever node it was opened by.
    pub mapping: Address,
    pub is_swap: bool,
    pub filesystems: Vec<Address>,
    /// For a loop device, the devices that its file is, or is on.
    pub behind: Vec<Arc<DeviceInfo>>,
}

pub(super) type Bdevs = BTreeMap<DeviceKey, Bdev>;

pub(super) fn is_swap(inode_flags: u32) -> bool {
    inode_flags & S_SWAPFILE != 0
}

/// Each device that has been opened, and each that has gone from under a filesystem. The
/// numbers of the open ones that sysfs does not list go to `unlisted`.
pub(super) fn all(
    kernel: &Kernel,
    sysfs: &Sysfs,
    superblocks: &Superblocks,
    unlisted: &mut Vec<DeviceNumber>,
) -> Result<Bdevs, ListChanged> {
    let layout = &kernel.layout;
    let owner = superblocks.of_kind(magic::BDEV).next().ok_or(ListChanged)?;
    let inodes = kernel.list(owner.member(layout.superblock_inodes), layout.inode_link)?;
    let addresses: Vec<_> = inodes
        .iter()
        .map(|inode| inode.container(layout.bdev_inode))
        .collect();
    let inode = layout.bdev_inode;
    let members = [
        layout.bdev_device,
        layout.bdev_openers,
        layout.bdev_disk,
        layout.bdev_holder,
        inode + layout.inode_hashed,
        inode + layout.inode_flags,
    ];
    let on_devices: BTreeMap<_, _> = superblocks
        .on_devices()
        .map(|found| (found.bdev, found))
        .collect();

    let mut bdevs = Bdevs::new();
    for (&address, row) in addresses.iter().zip(kernel.rows(&addresses, members)) {
        let Some([number, open_count, disk, holder, hashed, flags]) = row else {
            // A device is never called free because it could not be read.
            return Err(ListChanged);
        };
        let number = DeviceNumber::from_kernel(number.u32());
        let filesystem = on_devices
            .get(&address)
            .filter(|found| found.device == number);
        // Removing a disk unhashes its inode, and its number may then go to another.
        let info = if hashed.address() == Address::NULL {
            filesystem.map(|found| detached(kernel, number, found.address))
        } else {
            sysfs.by_number(number).cloned()
        };
        let Some(info) = info else {
            if hashed.address() != Address::NULL && open_count.u32() > 0 {
                unlisted.push(number);
            }
            continue;
        };
        bdevs.insert(
            info.key,
            Bdev {
                info,
                address,
                open_count: open_count.u32(),
                disk: disk.address(),
                holder: holder.address(),
                mapping: address.member(inode + layout.inode_data),
                is_swap: is_swap(flags.u32()),
                behind: Vec::new(),
                filesystems: filesystem.map(|found| found.address).into_iter().collect(),
            },
        );
    }
    add_extra_devices(kernel, superblocks, &mut bdevs);
    add_btrfs_members(kernel, sysfs, superblocks, &mut bdevs);
    Ok(bdevs)
}

fn detached(kernel: &Kernel, number: DeviceNumber, filesystem: Address) -> Arc<DeviceInfo> {
    let name = printable(kernel.string(filesystem.member(kernel.layout.superblock_name), 32));
    let key = DeviceKey {
        number,
        generation: 0,
    };
    Arc::new(DeviceInfo {
        key,
        sysfs_name: name.clone(),
        name,
        ..DeviceInfo::default()
    })
}

/// Journals, logs and further data devices. A filesystem claims them in the name of its
/// superblock, of its private data (XFS before 6.6), or of its type (f2fs and erofs, likewise).
fn add_extra_devices(kernel: &Kernel, superblocks: &Superblocks, bdevs: &mut Bdevs) {
    let layout = &kernel.layout;
    let filesystems: Vec<_> = superblocks
        .on_devices()
        .map(|found| found.address)
        .collect();
    let mut claimants: BTreeMap<Address, Vec<Address>> = BTreeMap::new();
    for (&filesystem, row) in filesystems.iter().zip(kernel.rows(
        &filesystems,
        [layout.superblock_info, layout.superblock_type],
    )) {
        for name in row
            .into_iter()
            .flatten()
            .map(Word::address)
            .chain([filesystem])
        {
            claimants.entry(name).or_default().push(filesystem);
        }
    }
    for bdev in bdevs
        .values_mut()
        .filter(|bdev| bdev.filesystems.is_empty() && bdev.holder.is_plausible())
    {
        if let Some(&[only]) = claimants.get(&bdev.holder).map(Vec::as_slice) {
            bdev.filesystems.push(only);
        }
    }
}

fn add_btrfs_members(kernel: &Kernel, sysfs: &Sysfs, superblocks: &Superblocks, bdevs: &mut Bdevs) {
    for filesystem in superblocks.of_kind(magic::BTRFS) {
        let members = btrfs_id(kernel, filesystem).map(|id| sysfs.btrfs_members(&id));
        for member in members.unwrap_or_default() {
            if let Some(bdev) = bdevs.get_mut(&member.key) {
                bdev.filesystems.push(filesystem);
            }
        }
    }
}

impl Bdev {
    /// Older kernels open a swap device a second time, and claim it in the swap area's name.
    pub fn swap_opens(&self, kernel: &Kernel) -> u32 {
        if !self.is_swap {
            return 0;
        }
        let claimed = kernel
            .layout
            .swap_bdev
            .and_then(|member| kernel.pointer(self.holder, &[member]));
        if claimed == Some(self.address) { 2 } else { 1 }
    }
}

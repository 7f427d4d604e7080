//! Every live filesystem.

use rustc_hash::FxHashMap;
use tracer_model::DeviceNumber;
use uuid::Uuid;

use crate::kernel::{Address, Kernel, ListChanged, Pointer, Word};

/// Filesystems by their `s_magic`:
/// <https://github.com/torvalds/linux/blob/v6.12/include/uapi/linux/magic.h>.
pub(super) mod magic {
    pub const ANON_INODE: u32 = 0x0904_1934;
    pub const BDEV: u32 = 0x6264_6576;
    pub const BTRFS: u32 = 0x9123_683e;
    pub const NSFS: u32 = 0x6e73_6673;
    pub const OVERLAY: u32 = 0x794c_7630;
    pub const PROC: u32 = 0x9fa0;
    pub const SOCKET: u32 = 0x534f_434b;
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Superblock {
    pub address: Address,
    pub magic: u32,
    pub device: DeviceNumber,
    pub bdev: Address,
}

#[derive(Default)]
pub(super) struct Superblocks {
    all: Vec<Superblock>,
    index: FxHashMap<Address, usize>,
}

impl Superblocks {
    /// The list's head is a static variable, but the list is a ring, so any member will do as a
    /// start. The head then reads as one garbled superblock, which nothing points back to.
    pub fn read(kernel: &Kernel, member: Address) -> Result<Self, ListChanged> {
        let layout = &kernel.layout;
        let mut addresses = kernel.list(
            member.member(layout.superblock_link),
            layout.superblock_link,
        )?;
        addresses.push(member);
        let rows = kernel.rows(
            &addresses,
            [
                layout.superblock_magic,
                layout.superblock_device,
                layout.superblock_bdev,
            ],
        );
        let all = addresses
            .into_iter()
            .zip(rows)
            .filter_map(|(address, row)| {
                let [magic, device, bdev] = row?;
                let device = DeviceNumber::from_kernel(device.u32());
                Some(Superblock {
                    address,
                    magic: magic.u32(),
                    device,
                    bdev: bdev.address(),
                })
            });
        let all: Vec<_> = all.collect();
        let index = all
            .iter()
            .enumerate()
            .map(|(index, found)| (found.address, index))
            .collect();
        Ok(Self { all, index })
    }

    pub fn get(&self, address: Address) -> Option<&Superblock> {
        self.all.get(*self.index.get(&address)?)
    }

    pub fn of_kind(&self, magic: u32) -> impl Iterator<Item = Address> {
        self.all
            .iter()
            .filter(move |found| found.magic == magic)
            .map(|found| found.address)
    }

    pub fn on_devices(&self) -> impl Iterator<Item = &Superblock> {
        self.all
            .iter()
            .filter(|found| found.bdev.is_plausible() && found.magic != magic::BTRFS)
    }
}

/// Every mount of the filesystem, wherever it is: a mount leaves this list only when it is freed.
pub(super) fn mounts_of(kernel: &Kernel, superblock: Address) -> Result<Vec<Address>, ListChanged> {
    let layout = &kernel.layout;
    let head = superblock.member(layout.superblock_mounts);
    if layout.mount_instance.is_some() {
        return kernel.list(head, layout.mount_superblock_link);
    }
    kernel.chain(head, layout.mount_superblock_link, |mount| {
        kernel.pointer(mount, &[layout.mount_superblock]) == Some(superblock)
    })
}

/// The id under which sysfs lists a btrfs filesystem's devices.
///
/// btrfs is a module, which may have no BTF. Its private data points to a copy of the on-disk
/// superblock, and that format is fixed: the id at byte 32, and a signature at byte 64.
pub(super) fn btrfs_id(kernel: &Kernel, superblock: Address) -> Option<String> {
    let info = kernel.pointer(superblock, &[kernel.layout.superblock_info])?;
    let pointers = kernel.array(info, 512).into_iter().map(Word::address);
    let mut id = None;
    kernel.ranges(
        pointers.filter(|pointer| pointer.is_plausible()),
        72,
        |_, bytes| {
            if id.is_none() && bytes.ends_with(b"_BHRfS_M") {
                id = Uuid::from_slice(&bytes[32..48]).ok();
            }
        },
    );
    id.map(|id| id.to_string())
}

//! Every live filesystem.

use rustc_hash::FxHashMap;
use tracer_model::{DeviceNumber, Printable, printable};
use uuid::Uuid;

use super::Sysfs;
use crate::kernel::{Address, Kernel, ListChanged, Pointer, Word};

/// Filesystems by their `s_magic`:
/// <https://github.com/torvalds/linux/blob/v6.12/include/uapi/linux/magic.h>.
pub(super) mod magic {
    pub use tracer_ebpf::magic::*;

    pub const ANON_INODE: u32 = 0x0904_1934;
    pub const BDEV: u32 = 0x6264_6576;
    pub const BINFMT_MISC: u32 = 0x4249_4e4d;
    pub const BTRFS: u32 = 0x9123_683e;
    pub const EXT4: u32 = 0xef53;
    pub const F2FS: u32 = 0xf2f5_2010;
    pub const NSFS: u32 = 0x6e73_6673;
    pub const OVERLAY: u32 = 0x794c_7630;
    pub const PROC: u32 = 0x9fa0;
    pub const SOCKET: u32 = 0x534f_434b;
    pub const SYSFS: u32 = 0x6265_6572;
    pub const TMPFS: u32 = 0x0102_1994;
    pub const XFS: u32 = 0x5846_5342;
    /// Those that keep nothing of their own. After the named ones come devpts, mqueue, both cgroup
    /// filesystems and autofs.
    pub const PSEUDO: [u32; 10] = [
        BINFMT_MISC,
        NSFS,
        OVERLAY,
        PROC,
        SYSFS,
        0x1cd1,
        0x1980_0202,
        0x0027_e0eb,
        0x6367_7270,
        0x0187,
    ];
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
        let addresses = kernel.ring(member, layout.superblock_link)?;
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

    /// Its place on the list, to which each new one is appended. The count starts from that of the
    /// block devices' inodes, which is older than any filesystem on a device and any container.
    pub fn place(&self, address: Address) -> Option<u32> {
        let start = self.index.get(&self.of_kind(magic::BDEV).next()?)?;
        let place = (self.index.get(&address)? + self.all.len() - start) % self.all.len();
        place.try_into().ok()
    }

    pub fn magic_of(&self, address: Address) -> u32 {
        self.get(address).map_or(0, |found| found.magic)
    }

    pub fn all(&self) -> &[Superblock] {
        &self.all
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

/// The name by which the kernel's threads and sysfs know a filesystem: that of its first device.
pub(super) fn name_of(kernel: &Kernel, superblock: Address) -> String {
    let name = kernel.string(superblock.member(kernel.layout.superblock_name), 32);
    String::from_utf8_lossy(&name).into_owned()
}

/// As `mountinfo` has it, such as `ext4` or `fuse.sshfs`.
pub(super) fn type_of(kernel: &Kernel, superblock: Address) -> Printable {
    let layout = &kernel.layout;
    let name = kernel.pointer(superblock, &[layout.superblock_type, layout.fs_type_name]);
    let subtype = layout
        .superblock_subtype
        .and_then(|it| kernel.pointer(superblock, &[it]));
    let parts = name
        .into_iter()
        .chain(subtype)
        .map(|part| kernel.string(part, 32));
    printable(parts.collect::<Vec<_>>().join(&b'.'))
}

/// What a mount was made from.
pub(super) fn source_of(kernel: &Kernel, mount: Address) -> Printable {
    let source = kernel.pointer(mount, &[kernel.layout.mount_source]);
    printable(
        source
            .map(|source| kernel.string(source, 512))
            .unwrap_or_default(),
    )
}

impl Superblock {
    pub fn is_remote(&self) -> bool {
        magic::is_remote(self.magic)
    }

    pub fn is_on_device(&self) -> bool {
        self.bdev.is_plausible() || self.magic == magic::BTRFS
    }

    /// What tells it from the next filesystem on the same device. Zero if nothing does.
    pub fn generation(&self, kernel: &Kernel, sysfs: &Sysfs) -> u64 {
        let name = || Some(name_of(kernel, self.address));
        let (kind, name) = match self.magic {
            magic::EXT4 => ("ext4", name()),
            magic::XFS => ("xfs", name()),
            magic::F2FS => ("f2fs", name()),
            magic::BTRFS => ("btrfs", btrfs_id(kernel, self.address)),
            _ => return 0,
        };
        let name = name.filter(|name| !name.is_empty());
        name.and_then(|name| sysfs.filesystem_inode(kind, &name))
            .unwrap_or(0)
    }
}

/// The id under which sysfs lists a btrfs filesystem's devices. A clone that is mounted beside its
/// source has one of the kernel's making. Otherwise it is the one at byte 32 of the superblock.
pub(super) fn btrfs_id(kernel: &Kernel, superblock: Address) -> Option<String> {
    let on_disk = || {
        btrfs_superblocks(kernel, superblock)
            .first()?
            .get(32..48)?
            .try_into()
            .ok()
    };
    let id = kernel.btrfs_uuid(superblock).or_else(on_disk)?;
    Some(Uuid::from_bytes(id).to_string())
}

/// The first bytes of each copy that the kernel has of a btrfs filesystem's on-disk superblock.
///
/// btrfs is a module, which may have no BTF. Then any word of its private data may point to a copy.
/// Their format is fixed, with a signature at byte 64.
pub fn btrfs_superblocks(kernel: &Kernel, superblock: Address) -> Vec<Vec<u8>> {
    let info = kernel.pointer(superblock, &[kernel.layout.superblock_info]);
    let types = kernel.modules.btrfs();
    let words = info.and_then(
        |info| match types.superblock.zip(types.superblock_to_write) {
            Some(members) => kernel.row(info, members.into()).map(<[Word; 2]>::into),
            None => Some(kernel.array(info, 512)),
        },
    );
    let words = words.unwrap_or_default();
    let pointers = words.into_iter().map(Word::address);
    let mut copies = Vec::new();
    kernel.ranges(
        pointers.filter(|pointer| pointer.is_plausible()),
        104,
        |_, bytes| {
            if bytes.get(64..72) == Some(b"_BHRfS_M") {
                copies.push(bytes.to_vec());
            }
        },
    );
    copies
}

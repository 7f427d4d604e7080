//! One filesystem: its mounts, and how far through its life it is.

use tracer_model::census::{Filesystem, Health};
use tracer_model::{Gap, printable};

use super::context::Context;
use super::health;
use super::superblocks::mounts_of;
use crate::kernel::Address;

// <https://github.com/torvalds/linux/blob/v6.12/include/linux/fs.h>
const SB_RDONLY: u64 = 1;
const SB_BORN: u64 = 1 << 29;
/// The low bits of a semaphore's owner are flags:
/// <https://github.com/torvalds/linux/blob/v6.12/kernel/locking/rwsem.c>.
const OWNER_FLAGS: u64 = 7;

impl Context<'_> {
    pub(super) fn read_filesystem(&mut self, address: Address) -> Option<Filesystem> {
        let (kernel, layout) = (self.kernel, &self.kernel.layout);
        let members = [
            layout.superblock_flags,
            layout.superblock_active,
            layout.superblock_frozen,
            layout.superblock_locker,
        ];
        let [flags, active, frozen, locker] = kernel.row(address, members)?;
        let mut mounts = kernel.or_gap(mounts_of(kernel, address), Gap::FilesystemMounts);
        self.load_mounts(&mounts);
        let table = &self.census.mounts;
        mounts.retain(|&mount| {
            table
                .get(mount)
                .is_some_and(|found| found.filesystem == address)
        });

        let (dying, unborn) = (active.u32() == 0, flags.0 & SB_BORN == 0);
        let locker = Address(locker.0 & !OWNER_FLAGS);
        let worker = self
            .tasks
            .iter()
            .find(|task| (dying || unborn) && task.id == locker);
        let name = kernel.pointer(address, &[layout.superblock_type, layout.fs_type_name]);
        let superblock = self.superblocks.get(address);
        Some(Filesystem {
            fs_type: name
                .map(|name| printable(kernel.string(name, 32)))
                .unwrap_or_default(),
            device: superblock.map(|found| found.device).unwrap_or_default(),
            generation: superblock.map_or(0, |found| found.generation(kernel, self.sources.sysfs)),
            health: self.health_of_others(address),
            mounts,
            read_only: flags.0 & SB_RDONLY != 0,
            frozen: frozen.u16() != 0,
            dying,
            unborn: unborn && !dying,
            worker: worker.cloned(),
            ..Filesystem::default()
        })
    }

    /// Of a filesystem that has more than one device. That of a lone device is the device's own.
    fn health_of_others(&self, filesystem: Address) -> Health {
        let Context { sources, bdevs, .. } = self;
        let devices = || {
            bdevs
                .values()
                .filter(|bdev| bdev.filesystems.contains(&filesystem))
        };
        let each = devices()
            .filter(|_| devices().nth(1).is_some())
            .map(|bdev| health::of(sources, bdevs, &bdev.info, 0));
        Health::worst(&each.collect::<Vec<_>>()).clone()
    }
}

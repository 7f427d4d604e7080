//! One filesystem: its mounts, and how far through its life it is.

use std::sync::Arc;

use tracer_model::Gap;
use tracer_model::census::{Filesystem, Health, Task};

use super::context::Context;
use super::health;
use super::superblocks::{mounts_of, source_of, type_of};
use crate::kernel::{Address, Pointer};

// <https://github.com/torvalds/linux/blob/v6.12/include/linux/fs.h>
const SB_RDONLY: u64 = 1;
const SB_BORN: u64 = 1 << 29;
// <https://github.com/torvalds/linux/blob/v6.12/kernel/locking/rwsem.c>
/// The low bits of a semaphore's owner are flags.
const OWNER_FLAGS: u64 = 7;
const RWSEM_WAITING_FOR_WRITE: u32 = 0;
// <https://github.com/torvalds/linux/blob/v6.12/include/linux/rwbase_rt.h>
const WRITER_BIAS: u32 = 1 << 30;

impl Context<'_> {
    pub(super) fn read_filesystem(&mut self, address: Address) -> Option<Filesystem> {
        let (kernel, layout) = (self.kernel, &self.kernel.layout);
        let members = [
            layout.superblock_flags,
            layout.superblock_active,
            layout.superblock_frozen,
        ];
        let [flags, active, frozen] = kernel.row(address, members)?;
        let mut mounts = kernel.or_gap(mounts_of(kernel, address), Gap::FilesystemMounts);
        self.load_mounts(&mounts);
        let table = &self.census.mounts;
        mounts.retain(|&mount| {
            table
                .get(mount)
                .is_some_and(|found| found.filesystem == address)
        });

        let (unborn, frozen) = (flags.0 & SB_BORN == 0, frozen.u16() != 0);
        // The last reference is dropped under the lock, which a stuck write may keep for good. See
        // `deactivate_super` in <https://github.com/torvalds/linux/blob/v6.12/fs/super.c>.
        let is_next = active.u32() == 1 && mounts.is_empty() && !(unborn || frozen);
        let waiting = is_next.then(|| self.waiting_to_lock(address));
        let waiting = waiting.flatten().unwrap_or_default();
        let dying = active.u32() == 0 || !waiting.is_empty();
        let worker = match waiting[..] {
            [] if dying || unborn => self.locker(address),
            [only] => Some(only),
            // A new mount waits in the same way, so of several none is known to be the unmount.
            _ => None,
        };
        let superblock = self.superblocks.get(address);
        let on_node = self.census.node.mounts_of(address).first();
        let oldest = mounts
            .iter()
            .min_by_key(|&&it| self.census.mounts.get(it).map(|found| found.serial));
        Some(Filesystem {
            fs_type: type_of(kernel, address),
            source: on_node
                .or(oldest)
                .filter(|_| !self.is_first_pass)
                .map(|&mount| source_of(kernel, mount))
                .unwrap_or_default(),
            device: superblock.map(|found| found.device).unwrap_or_default(),
            generation: superblock
                .filter(|_| !self.is_first_pass)
                .map_or(0, |found| found.generation(kernel, self.sources.sysfs)),
            health: self.health_of_others(address),
            mounts,
            read_only: flags.0 & SB_RDONLY != 0,
            frozen,
            dying,
            unborn: unborn && !dying,
            worker: worker.cloned(),
            ..Filesystem::default()
        })
    }

    fn task(&self, address: Address) -> Option<&Arc<Task>> {
        self.tasks.iter().find(|task| task.id == address)
    }

    fn locker(&self, filesystem: Address) -> Option<&Arc<Task>> {
        let members = self.kernel.needs(&self.kernel.layout.groups.unmounter)?;
        let owner = self
            .kernel
            .pointer(filesystem, &[members.superblock_locker])?;
        self.task(Address(owner.0 & !OWNER_FLAGS))
    }

    /// The tasks that wait to have a filesystem's lock to themselves. Where they cannot be read,
    /// the filesystem is still reported, as unexplained.
    fn waiting_to_lock(&self, filesystem: Address) -> Option<Vec<&Arc<Task>>> {
        let (kernel, layout) = (self.kernel, &self.kernel.layout);
        if let Some(member) = layout.superblock_readers {
            // A writer takes the mutex, and then waits for the readers.
            let [readers] = kernel.row(filesystem, [member])?;
            let waits = (1..WRITER_BIAS).contains(&readers.u32());
            return Some(Vec::from_iter(
                waits.then(|| self.locker(filesystem)).flatten(),
            ));
        }
        let link = layout.waiter_link?;
        let head = filesystem.member(layout.superblock_waiter?);
        let first = kernel.pointer(head, &[0])?;
        let mut ring = kernel.ring(first.container(link), link).ok()?;
        ring.retain(|waiter| waiter.member(link) != head);
        let rows = kernel.rows(&ring, [layout.waiter_task?, layout.waiter_type?]);
        let writers = rows
            .into_iter()
            .flatten()
            .filter(|[_, kind]| kind.u32() == RWSEM_WAITING_FOR_WRITE);
        writers.map(|[task, _]| self.task(task.address())).collect()
    }

    /// Of a filesystem that has more than one device. That of a lone device is the device's own.
    fn health_of_others(&self, filesystem: Address) -> Health {
        let Context { sources, bdevs, .. } = self;
        let devices = || self.devices_of(filesystem);
        let each = devices()
            .filter(|_| !self.is_first_pass && devices().nth(1).is_some())
            .map(|bdev| health::of(sources, bdevs, &bdev.info, 0));
        Health::worst(&each.collect::<Vec<_>>()).clone()
    }
}

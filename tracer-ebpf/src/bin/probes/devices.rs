//! Block devices: when they come and go, and who opens them.
//!
//! The hooked functions are in:
//! - <https://github.com/torvalds/linux/blob/v6.12/block/genhd.c>: `device_add_disk`, `del_gendisk`
//! - <https://github.com/torvalds/linux/blob/v6.12/block/fops.c>: `blkdev_open`, `blkdev_release`
//! - <https://github.com/torvalds/linux/blob/v6.12/block/bdev.c>: `bd_prepare_to_claim`

use aya_ebpf::maps::RingBuf;
use tracer_ebpf::record::{Device, kind};

use crate::calls::{Arguments, int, on_entry, on_exit};
use crate::memory::{field, setting};
use crate::output::{ACTIVITY, REMOVALS, send_on};

#[inline(always)]
fn send_device(ring: &RingBuf, kind: u32, device: u32, file: u64) {
    send_on(
        ring,
        kind,
        device,
        Device {
            file,
            device: device.into(),
        },
    );
}

/// `MKDEV` in <https://github.com/torvalds/linux/blob/v6.12/include/linux/kdev_t.h>.
fn number_of(disk: u64) -> u32 {
    field::<u32>(disk, setting!(disk_major)) << 20 | field::<u32>(disk, setting!(disk_minor))
}

on_entry!(DiskAdded => add; disk_added, disk_added_kprobe);
on_exit!(DiskGone => delete; disk_gone_1[1]; disk_gone_kprobe, disk_gone_kretprobe);
on_exit!(Opened => open; opened_2[2]; opened_kprobe, opened_kretprobe);
on_exit!(Closed => close; closed_2[2]; closed_kprobe, closed_kretprobe);
on_exit!(Claimed => claim; claimed_2[2], claimed_3[3]; claimed_kprobe, claimed_kretprobe);

/// `device_add_disk(parent, disk, …)`
#[inline(always)]
fn add(call: &impl Arguments) {
    send_device(&REMOVALS, kind::DEVICE_ADDED, number_of(call.pointer(1)), 0);
}

/// `del_gendisk(disk)`
#[inline(always)]
fn delete(call: &impl Arguments, _: impl Fn() -> u64) {
    send_device(&REMOVALS, kind::DEVICE_GONE, number_of(call.pointer(0)), 0);
}

/// `blkdev_open(inode, file)`
#[inline(always)]
fn open(call: &impl Arguments, result: impl Fn() -> u64) {
    if int(result()) == 0 {
        let device = field(call.pointer(0), setting!(inode_rdev));
        send_device(&ACTIVITY, kind::OPENED, device, call.pointer(1));
    }
}

/// `blkdev_release(inode, file)`, once `blkdev_close`. The device is held until it returns.
#[inline(always)]
fn close(call: &impl Arguments, _: impl Fn() -> u64) {
    let device = field(call.pointer(0), setting!(inode_rdev));
    send_device(&ACTIVITY, kind::CLOSED, device, call.pointer(1));
}

/// `bd_prepare_to_claim(bdev, …)`. A refused claim holds nothing.
#[inline(always)]
fn claim(call: &impl Arguments, result: impl Fn() -> u64) {
    if int(result()) == 0 {
        let device = field(call.pointer(0), setting!(bdev_device));
        send_device(&ACTIVITY, kind::CLAIMED, device, 0);
    }
}

//! Block devices: when they come and go, and who opens them.
//!
//! The hooked functions are in:
//! - <https://github.com/torvalds/linux/blob/v6.12/block/genhd.c>: `device_add_disk`, `del_gendisk`
//! - <https://github.com/torvalds/linux/blob/v6.12/block/fops.c>: `blkdev_open`, `blkdev_release`
//! - <https://github.com/torvalds/linux/blob/v6.12/block/bdev.c>: `bd_prepare_to_claim`

use aya_ebpf::macros::{fentry, fexit};
use aya_ebpf::maps::RingBuf;
use aya_ebpf::programs::{FEntryContext, FExitContext};
use tracer_ebpf::record::{Device, kind};

use crate::memory::{field, pointer, setting};
use crate::output::{ACTIVITY, REMOVALS, send_on};

#[expect(
    clippy::inline_always,
    reason = "the verifier must see which ring is meant"
)]
#[inline(always)]
fn send_device(ring: &RingBuf, kind: u32, device: u32, file: u64) -> u32 {
    send_on(
        ring,
        kind,
        device,
        Device {
            file,
            device: device.into(),
        },
    );
    0
}

/// `MKDEV` in <https://github.com/torvalds/linux/blob/v6.12/include/linux/kdev_t.h>.
fn number_of(disk: u64) -> u32 {
    field::<u32>(disk, setting!(disk_major)) << 20 | field::<u32>(disk, setting!(disk_minor))
}

/// `device_add_disk(parent, disk, …)`
#[fentry]
fn disk_added(context: FEntryContext) -> u32 {
    send_device(
        &REMOVALS,
        kind::DEVICE_ADDED,
        number_of(pointer(&context, 1)),
        0,
    )
}

/// `del_gendisk(disk)`
#[fexit]
fn disk_gone(context: FExitContext) -> u32 {
    send_device(
        &REMOVALS,
        kind::DEVICE_GONE,
        number_of(pointer(&context, 0)),
        0,
    )
}

/// `blkdev_open(inode, file)`
#[fexit]
fn opened(context: FExitContext) -> u32 {
    if context.arg::<i32>(2) != 0 {
        return 0;
    }
    let device = field(pointer(&context, 0), setting!(inode_rdev));
    send_device(&ACTIVITY, kind::OPENED, device, pointer(&context, 1))
}

/// `blkdev_release(inode, file)`, once `blkdev_close`. The device is held until it returns.
#[fexit]
fn closed(context: FExitContext) -> u32 {
    let device = field(pointer(&context, 0), setting!(inode_rdev));
    send_device(&ACTIVITY, kind::CLOSED, device, pointer(&context, 1))
}

/// `bd_prepare_to_claim(bdev, …)`, with its result, since a refused claim holds nothing.
fn claimed(bdev: u64, result: i32) -> u32 {
    if result != 0 {
        return 0;
    }
    send_device(
        &ACTIVITY,
        kind::CLAIMED,
        field(bdev, setting!(bdev_device)),
        0,
    )
}

#[fexit]
fn claimed_2(context: FExitContext) -> u32 {
    claimed(pointer(&context, 0), context.arg(2))
}

#[fexit]
fn claimed_3(context: FExitContext) -> u32 {
    claimed(pointer(&context, 0), context.arg(3))
}

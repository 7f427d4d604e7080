//! Removals that reach device-mapper. These are kprobes, since dm is usually a module.

use core::mem::offset_of;

use aya_ebpf::EbpfContext as _;
use aya_ebpf::macros::{kprobe, kretprobe, map};
use aya_ebpf::maps::LruHashMap;
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use tracer_ebpf::dm::Ioctl;
use tracer_ebpf::hook::HookId;
use tracer_ebpf::record::{Removal, kind};

use crate::calls::fired;
use crate::cgroups::send_cgroups;
use crate::memory::{field, string};
use crate::output::{REMOVALS, count_lost, send_with};

const IOCTL_FLAGS: u32 = offset_of!(Ioctl, flags) as u32;
const IOCTL_NAME: u64 = offset_of!(Ioctl, name) as u64;

/// The `dm_ioctl` of each thread in `dev_remove`. One for an unknown device is never taken out.
#[map]
static REMOVING: LruHashMap<u32, u64> = LruHashMap::with_max_entries(4096, 0);

/// `dev_remove(file, dm_ioctl, size)`. It sleeps, so a kretprobe on it would miss calls.
#[kprobe]
fn removal_asked(context: ProbeContext) -> u32 {
    fired(HookId::RemovalAsked);
    let request: u64 = context.arg(1).unwrap_or_default();
    if REMOVING.insert(context.pid(), request, 0).is_err() {
        count_lost();
    }
    0
}

/// `dm_hash_remove_all(…)`, the other caller of `dm_lock_for_deletion`: no request is its own.
#[kprobe]
fn sweep_started(context: ProbeContext) -> u32 {
    fired(HookId::SweepStarted);
    // Usually there is no entry, and that is the state that is wanted.
    let _ = REMOVING.remove(context.pid());
    0
}

/// `dm_lock_for_deletion(…)`. By now the kernel has written the device's name into the request.
/// See `dev_remove` and `__find_device_hash_cell` in
/// <https://github.com/torvalds/linux/blob/v6.12/drivers/md/dm-ioctl.c>.
#[kretprobe]
fn removal_decided(context: RetProbeContext) -> u32 {
    fired(HookId::RemovalDecided);
    // SAFETY: only this thread touches its entry.
    if let Some(&request) = unsafe { REMOVING.get(context.pid()) } {
        // This fails only if the entry has just been evicted.
        let _ = REMOVING.remove(context.pid());
        let result = context.ret();
        send_cgroups();
        send_with(&REMOVALS, kind::REMOVAL, |body: &mut Removal| {
            body.flags = field(request, IOCTL_FLAGS);
            body.result = result;
            string(&mut body.name, request.wrapping_add(IOCTL_NAME));
        });
    }
    0
}

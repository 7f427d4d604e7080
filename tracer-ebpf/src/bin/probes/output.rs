//! Sending records to the agent, and counting those that did not fit.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::bindings::BPF_RB_AVAIL_DATA;
use aya_ebpf::helpers::generated::{
    bpf_get_current_cgroup_id, bpf_get_current_comm, bpf_ktime_get_boot_ns,
};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{HashMap, PerCpuArray, RingBuf};
use tracer_ebpf::record::{LOST_ALL, LOST_ANYWHERE, Record};

use crate::memory::{current_task, field, setting};

const RING_BYTES: u32 = 512 << 10;

/// Mounts, namespaces and opens, which can come in storms.
#[map]
pub static ACTIVITY: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

/// Removals and the lives of devices. Only a privileged task causes these, so no storm of mounts
/// crowds them out.
#[map]
pub static REMOVALS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

/// By [`LOST_ALL`] and [`LOST_ANYWHERE`].
#[map]
static LOST: PerCpuArray<u64> = PerCpuArray::with_max_entries(2, 0);

/// The set of each lost record's kind and device. The agent empties it.
#[map]
static LOST_ON: HashMap<[u32; 2], u8> = HashMap::with_max_entries(1024, 0);

fn count(index: u32) {
    if let Some(lost) = LOST.get_ptr_mut(index) {
        // Atomic, since a program that is preempted here would later write an old count back.
        // SAFETY: the pointer is to this CPU's own counter, which is aligned.
        unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(lost, 1) };
    }
}

/// For a record that says nothing of any device's history.
pub fn count_lost() {
    count(LOST_ALL);
}

/// For a record that may have been of any device.
pub fn count_lost_anywhere() {
    count(LOST_ANYWHERE);
    count_lost();
}

/// The count comes last, since it is what makes the agent look at the rest.
#[inline(never)]
pub fn count_lost_on(kind: u32, device: u32) {
    if device != 0 && LOST_ON.insert([kind, device], 0, 0).is_err() {
        count(LOST_ANYWHERE);
    }
    count_lost();
}

/// Whether [`ACTIVITY`] is less than half full. A large record that can be done without must not
/// crowd out history.
pub fn has_room_to_spare() -> bool {
    ACTIVITY.query(BPF_RB_AVAIL_DATA.into()) < u64::from(RING_BYTES / 2)
}

/// The same for [`REMOVALS`], of which more is kept free: each of its records is needed.
pub fn removals_have_room_to_spare() -> bool {
    REMOVALS.query(BPF_RB_AVAIL_DATA.into()) < u64::from(RING_BYTES / 4)
}

/// Sends a record whose body `fill` writes in place: the stack has room for 512 bytes only.
#[inline(always)]
pub fn send_with<Body: 'static>(ring: &RingBuf, kind: u32, fill: impl FnOnce(&mut Body)) {
    if !fits(ring, kind, fill) {
        count_lost();
    }
}

/// Sends a record that is part of a device's history. Zero is no device.
#[inline(always)]
pub fn send_on<Body: 'static>(ring: &RingBuf, kind: u32, device: u32, body: Body) {
    if !fits(ring, kind, |place| *place = body) {
        count_lost_on(kind, device);
    }
}

#[inline(always)]
fn fits<Body: 'static>(ring: &RingBuf, kind: u32, fill: impl FnOnce(&mut Body)) -> bool {
    let Some(mut entry) = ring.reserve::<Record<Body>>(0) else {
        return false;
    };
    // SAFETY: a record is all integers, and ring memory always holds some value.
    let Record { header, body } = unsafe { entry.assume_init_mut() };
    header.kind = kind;
    (header.pid, header.tid) = crate::pids::current();
    header.cgroups = field(current_task(), setting!(task_cgroups));
    // SAFETY: these helpers cannot fail, and the last is given the true size of its destination.
    unsafe {
        header.time = bpf_ktime_get_boot_ns();
        header.cgroup_id = bpf_get_current_cgroup_id() as u32;
        bpf_get_current_comm(header.command.as_mut_ptr().cast(), 16);
    }
    fill(body);
    entry.submit(0);
    true
}

#[inline(always)]
pub fn send<Body: 'static>(ring: &RingBuf, kind: u32, body: Body) {
    send_with(ring, kind, |place| *place = body);
}

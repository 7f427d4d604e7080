//! Sending records to the agent, and counting those that did not fit.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::{
    bpf_get_current_cgroup_id, bpf_get_current_comm, bpf_ktime_get_boot_ns,
};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{PerCpuArray, RingBuf};
use tracer_ebpf::record::Record;

use crate::memory::{current_task, field, setting};

/// Mounts, namespaces and opens, which can come in storms.
#[map]
pub static ACTIVITY: RingBuf = RingBuf::with_byte_size(512 << 10, 0);

/// Removals and the lives of devices. Only a privileged task causes these, so no storm of mounts
/// crowds them out.
#[map]
pub static REMOVALS: RingBuf = RingBuf::with_byte_size(512 << 10, 0);

#[map]
static LOST: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

pub fn count_lost() {
    if let Some(lost) = LOST.get_ptr_mut(0) {
        // Atomic, since a program that is preempted here would later write an old count back.
        // SAFETY: the pointer is to this CPU's own counter, which is aligned.
        unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(lost, 1) };
    }
}

/// Sends a record whose body `fill` writes in place: the stack has room for 512 bytes only.
#[expect(
    clippy::inline_always,
    reason = "older verifiers lose a reservation across a call"
)]
#[inline(always)]
pub fn send_with<Body: 'static>(ring: &RingBuf, kind: u32, fill: impl FnOnce(&mut Body)) {
    let Some(mut entry) = ring.reserve::<Record<Body>>(0) else {
        return count_lost();
    };
    // SAFETY: a record is all integers, and ring memory always holds some value.
    let Record { header, body } = unsafe { entry.assume_init_mut() };
    let ids = bpf_get_current_pid_tgid();
    header.kind = kind;
    header.pid = (ids >> 32) as u32;
    header.tid = ids as u32;
    header.cgroups = field(current_task(), setting!(task_cgroups));
    // SAFETY: these helpers cannot fail, and the last is given the true size of its destination.
    unsafe {
        header.time = bpf_ktime_get_boot_ns();
        header.cgroup_id = bpf_get_current_cgroup_id() as u32;
        bpf_get_current_comm(header.command.as_mut_ptr().cast(), 16);
    }
    fill(body);
    entry.submit(0);
}

#[expect(clippy::inline_always, reason = "as for `send_with`")]
#[inline(always)]
pub fn send<Body: 'static>(ring: &RingBuf, kind: u32, body: Body) {
    send_with(ring, kind, |place| *place = body);
}

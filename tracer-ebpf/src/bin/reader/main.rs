//! Copies kernel memory for the census. See `tracer_ebpf::reader`.

#![no_std]
#![no_main]
#![expect(
    clippy::needless_pass_by_value,
    reason = "aya's macros hand each program its context by value"
)]

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::helpers::generated::{
    bpf_get_current_task, bpf_get_smp_processor_id, bpf_jiffies64, bpf_probe_read_kernel,
};
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{Array, PerCpuArray};
use aya_ebpf::programs::RawTracePointContext;
use tracer_ebpf::reader::{BATCH, CURRENT_TASK, FAULT, FOLLOW, GATHER, PROCESSOR, SLOT, Window};

#[path = "../../runtime.rs"]
mod runtime;

#[map]
static WINDOW: Array<Window> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Only its address is of use: it shows where a processor has its per-CPU data.
#[map]
static PER_CPU: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

#[raw_tracepoint]
fn read_memory(context: RawTracePointContext) {
    let Some(window) = WINDOW.get_ptr_mut(0) else {
        return;
    };
    // SAFETY: the map's value is a `Window`, and its only other user waits for this run to end.
    let window = unsafe { &mut *window };
    let (operation, a, b, c) = (
        context.arg(0),
        context.arg(1),
        context.arg(2),
        context.arg(3),
    );
    // Loaded here, since the verifier refuses a context pointer that a branch has offset.
    let [a, b, c]: [u64; 3] = core::hint::black_box([a, b, c]);
    window.result = match operation {
        GATHER => gather(window, a, b),
        FOLLOW => follow(window, a, b, c),
        CURRENT_TASK => {
            // SAFETY: the helper takes no arguments and cannot fail.
            window.addresses[0] = unsafe { bpf_get_current_task() };
            0
        }
        PROCESSOR => {
            // SAFETY: the helpers take no arguments and cannot fail.
            let (number, jiffies) = unsafe { (bpf_get_smp_processor_id(), bpf_jiffies64()) };
            window.addresses[0] = number.into();
            window.addresses[1] = PER_CPU.get_ptr(0).map_or(0, |value| value as u64);
            window.addresses[2] = jiffies;
            0
        }
        _ => FAULT,
    };
}

fn gather(window: &mut Window, count: u64, length: u64) -> u32 {
    // A mask is the one bound that every verifier follows; it leaves 1..=SLOT as it is.
    let length = (length.wrapping_sub(1) & (SLOT as u64 - 1)) + 1;
    for index in 0..BATCH {
        if index as u64 == count {
            break;
        }
        let slot = window.slots[index].as_mut_ptr().cast();
        let source = window.addresses[index] as *const _;
        #[expect(clippy::cast_possible_truncation, reason = "at most SLOT")]
        // SAFETY: the slot has room for `length` bytes, and the helper survives a bad source.
        let error = unsafe { bpf_probe_read_kernel(slot, length as u32, source) };
        window.errors[index] = error;
    }
    0
}

#[expect(clippy::cast_possible_truncation, reason = "at most BATCH")]
fn follow(window: &mut Window, start: u64, offset: u64, stop: u64) -> u32 {
    let mut node = start;
    for index in 0..BATCH {
        let next = &raw mut window.addresses[index];
        let source = node.wrapping_add(offset) as *const _;
        // SAFETY: `next` has room for a pointer, and the helper survives a bad source.
        if unsafe { bpf_probe_read_kernel(next.cast(), 8, source) } != 0 {
            return index as u32 | FAULT;
        }
        node = window.addresses[index];
        if node == stop || node == 0 {
            return index as u32 + 1;
        }
    }
    BATCH as u32
}

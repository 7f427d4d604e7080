//! The unmounts under way, by thread. By the time that the result is known, the mount has left its
//! parent and its namespace.
//!
//! A hash map's insertion and removal would be much of what the probes add to an unmount. So a
//! thread takes a slot of an array, and the map serves only those whose slot is another's.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use tracer_ebpf::record::Mount;

use crate::pids::thread;

const SLOT_COUNT: u32 = 256;

#[repr(C)]
struct Slot {
    /// How many threads have it, or are trying for it.
    claims: u32,
    /// The one that has it, or zero.
    thread: u32,
    record: Mount,
}

#[map]
static UNMOUNT_SLOTS: Array<Slot> = Array::with_max_entries(SLOT_COUNT, 0);

#[map]
static UNMOUNTING: HashMap<u32, Mount> = HashMap::with_max_entries(2048, 0);

/// Linux 5.10 has no atomic operation but this, and that returns nothing.
///
/// # Safety
///
/// `word` must be in a map.
#[inline(always)]
unsafe fn add(word: *mut u32, amount: u32) {
    // SAFETY: a map's value is aligned, and outlives the program.
    unsafe { atomic_xadd::<u32, u32, { AtomicOrdering::Relaxed }>(word, amount) };
}

/// Returns whether there was room.
#[inline(always)]
pub fn begin(record: &Mount) -> bool {
    let thread = thread();
    if let Some(slot) = UNMOUNT_SLOTS.get_ptr_mut(thread % SLOT_COUNT) {
        // SAFETY: the slot is in a map. Of the threads that claim it, at most one sees no other
        // claim, and only that one writes the record.
        unsafe {
            let (claims, owner) = (&raw mut (*slot).claims, &raw mut (*slot).thread);
            // It still has the slot if the kernel skipped the end of its last unmount.
            if owner.read_volatile() != thread {
                add(claims, 1);
                if claims.read_volatile() != 1 {
                    add(claims, u32::MAX);
                    return UNMOUNTING.insert(thread, record, 0).is_ok();
                }
                add(owner, thread);
            }
            (*slot).record = *record;
        }
    }
    true
}

/// What this thread has begun with, if anything.
#[inline(always)]
pub fn end() -> Option<Mount> {
    let thread = thread();
    let slot = UNMOUNT_SLOTS.get_ptr_mut(thread % SLOT_COUNT)?;
    // SAFETY: the slot is in a map, and only this thread touches a slot or an entry that it has.
    unsafe {
        if (&raw const (*slot).thread).read_volatile() == thread {
            let record = (&raw const (*slot).record).read_volatile();
            add(&raw mut (*slot).thread, thread.wrapping_neg());
            add(&raw mut (*slot).claims, u32::MAX);
            return Some(record);
        }
        let record = *UNMOUNTING.get(thread)?;
        // The entry is there, and only this thread removes it.
        let _ = UNMOUNTING.remove(thread);
        Some(record)
    }
}

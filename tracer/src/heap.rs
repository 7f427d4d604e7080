//! Keeping this process's heap small.

/// Has all threads share one heap, since [`trim`] cannot shrink any other.
pub fn share() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Keeps the kernel from filling the holes that [`trim`] leaves, to make huge pages. That
/// doubles the heap of an idle agent within minutes. Nor has a command any use for two megabytes of
/// zeros on each thread's stack.
pub fn refuse_huge_pages() {
    // A refusal costs only memory.
    let _ = rustix::thread::disable_transparent_huge_pages(true);
}

/// Gives freed memory back to the system: parsing BTF, or a large census, leaves megabytes.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions, and touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}

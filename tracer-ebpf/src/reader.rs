//! The protocol of the memory reader: a program that is never attached, only run on request.
//!
//! A request is the program's arguments, the first of which is the operation. Lists of addresses
//! and the answers pass through one [`Window`] that both sides have mapped.

/// The most ranges or links that one run handles. The verifier goes through every turn of a loop,
/// so each command pays for this at its start.
pub const BATCH: usize = 64;
/// The longest range.
pub const SLOT: usize = 512;

/// `(count, length)`: copies `length` bytes from each of the first `count` addresses to its slot.
pub const GATHER: u64 = 0;
/// `(start, offset, stop)`: follows the pointer at `offset` in each node, listing the nodes after
/// `start` up to and including `stop` or null. Returns how many it listed.
pub const FOLLOW: u64 = 1;
/// Lists the address of the calling task.
pub const CURRENT_TASK: u64 = 2;
/// Lists the number of the processor that it runs on, where that one has its value of the map
/// `PER_CPU`, and the kernel's `jiffies`.
pub const PROCESSOR: u64 = 3;

/// Set in the result of [`FOLLOW`] when a pointer could not be read.
pub const FAULT: u32 = 1 << 31;

#[repr(C)]
pub struct Window {
    /// The operation's result.
    pub result: u32,
    pub addresses: [u64; BATCH],
    /// Zero for each range that was read.
    pub errors: [i64; BATCH],
    pub slots: [[u8; SLOT]; BATCH],
}

//! The hooks, and the calls that their kprobes keep track of.

/// A hook's index in the map `FIRED`, and its part of a key in the map `CALLS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum HookId {
    CommandStarted,
    CommandEnded,
    UnmountAsked,
    UnmountDone,
    UnmountNoted,
    UnmountReturned,
    NamespaceCopied,
    NamespacePut,
    RemovalAsked,
    RemovalDecided,
    SweepStarted,
    Attached,
    Grafted,
    MoveAsked,
    MoveDone,
    TreeGot,
    Released,
    DiskAdded,
    DiskGone,
    Opened,
    Closed,
    Claimed,
}

impl HookId {
    pub const COUNT: u32 = Self::Claimed as u32 + 1;
}

/// The key of a call that has begun: its hook and its thread.
pub type CallKey = [u32; 2];

/// A call's first two arguments, and when it began. A kretprobe no longer has the arguments.
pub type Call = [u64; 3];
pub const BEGAN: usize = 2;

/// The latest call, and the one that it is inside, or else zeros.
pub type Calls = [Call; 2];

//! One body for each hook, whether it is attached by fentry and fexit or by kprobes.

use aya_ebpf::EbpfContext as _;
use aya_ebpf::helpers::generated::bpf_ktime_get_boot_ns;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, LruHashMap};
use aya_ebpf::programs::{FEntryContext, FExitContext, ProbeContext, RetProbeContext};
use tracer_ebpf::hook::{Call, CallKey, Calls, HookId};

use crate::memory::{Direct, Probed, Read, field, setting};

/// Nonzero for each hook that has run, if `doctor` asks.
#[map]
static FIRED: Array<u32> = Array::with_max_entries(HookId::COUNT, 0);

/// The calls whose kretprobe has yet to run. The kernel follows only so many at once, and the agent
/// knows a missed return by the entry that it leaves here.
#[map]
static CALLS: LruHashMap<CallKey, Calls> = LruHashMap::with_max_entries(1024, 0);

pub fn fired(hook: HookId) {
    if setting!(proving) != 0
        && let Some(mark) = FIRED.get_ptr_mut(hook as u32)
    {
        // SAFETY: the pointer is to an aligned word of the map.
        unsafe { *mark = 1 };
    }
}

/// The first two arguments of the hooked function.
pub trait Arguments {
    /// The quickest way to read what [`Self::value`] points to.
    type Read: Read;

    fn value(&self, index: usize) -> u64;

    /// A pointer as a plain number, with which any arithmetic is allowed.
    fn pointer(&self, index: usize) -> u64 {
        self.value(index)
    }
}

macro_rules! of_trampolines {
    ($($context:ty),*) => {$(
        impl Arguments for $context {
            type Read = Direct;

            #[inline(always)]
            fn value(&self, index: usize) -> u64 {
                self.arg(index)
            }

            /// Loaded directly it would be a typed pointer to the verifier, which then forbids
            /// leaving the structure, as the step from a `vfsmount` to its `mount` must.
            #[inline(always)]
            fn pointer(&self, index: usize) -> u64 {
                field(self.as_ptr() as u64, index as u32 * 8)
            }
        }
    )*};
}
of_trampolines!(FEntryContext, FExitContext);

impl Arguments for Call {
    type Read = Probed;

    fn value(&self, index: usize) -> u64 {
        self.get(index).copied().unwrap_or_default()
    }
}

#[inline(always)]
pub fn registers(context: &ProbeContext) -> Call {
    let argument = |index| context.arg(index).unwrap_or_default();
    // SAFETY: the helper takes no arguments and cannot fail.
    [argument(0), argument(1), unsafe { bpf_ktime_get_boot_ns() }]
}

/// A function can call itself, as `vfs_get_tree` does for btrfs and NFS.
#[inline(always)]
pub fn begin(hook: HookId, context: &ProbeContext) {
    let key = [hook as u32, context.pid()];
    // SAFETY: only this thread touches its entry.
    let outer = unsafe { CALLS.get(key) }.map_or([0; 3], |calls| calls[0]);
    // The map makes room by itself.
    let _ = CALLS.insert(key, [registers(context), outer], 0);
}

/// `None` for a call that began before the kprobe was attached.
#[inline(always)]
pub fn end(hook: HookId, context: &RetProbeContext) -> Option<Call> {
    let key = [hook as u32, context.pid()];
    // SAFETY: only this thread touches its entry.
    let calls = unsafe { &mut *CALLS.get_ptr_mut(key)? };
    let [call, outer] = *calls;
    if outer[tracer_ebpf::hook::BEGAN] == 0 {
        // This fails only if the entry has just been evicted.
        let _ = CALLS.remove(key);
    } else {
        *calls = [outer, [0; 3]];
    }
    Some(call)
}

/// The programs that run `body(arguments)` as a function begins.
macro_rules! on_entry {
    ($hook:ident => $body:ident; $fentry:ident, $kprobe:ident) => {
        #[aya_ebpf::macros::fentry]
        fn $fentry(context: aya_ebpf::programs::FEntryContext) -> u32 {
            $crate::calls::fired(tracer_ebpf::hook::HookId::$hook);
            $body(&context);
            0
        }

        #[aya_ebpf::macros::kprobe]
        fn $kprobe(context: aya_ebpf::programs::ProbeContext) -> u32 {
            $crate::calls::fired(tracer_ebpf::hook::HookId::$hook);
            $body(&$crate::calls::registers(&context));
            0
        }
    };
}
pub(crate) use on_entry;

/// The programs that run `body(arguments, result)` as a function returns. To fexit the result
/// follows the arguments, so each number of those has a program of its own.
macro_rules! on_exit {
    ($hook:ident => $body:ident; $($fexit:ident[$count:literal]),+; $kprobe:ident, $kretprobe:ident) => {
        $(
            #[aya_ebpf::macros::fexit]
            fn $fexit(context: aya_ebpf::programs::FExitContext) -> u32 {
                $crate::calls::fired(tracer_ebpf::hook::HookId::$hook);
                $body(&context, || $crate::calls::result::<$count>(&context));
                0
            }
        )+

        #[aya_ebpf::macros::kprobe]
        fn $kprobe(context: aya_ebpf::programs::ProbeContext) -> u32 {
            $crate::calls::begin(tracer_ebpf::hook::HookId::$hook, &context);
            0
        }

        #[aya_ebpf::macros::kretprobe]
        fn $kretprobe(context: aya_ebpf::programs::RetProbeContext) -> u32 {
            if let Some(call) = $crate::calls::end(tracer_ebpf::hook::HookId::$hook, &context) {
                $crate::calls::fired(tracer_ebpf::hook::HookId::$hook);
                let result: u64 = context.ret();
                $body(&call, || result);
            }
            0
        }
    };
}
pub(crate) use on_exit;

#[inline(always)]
pub fn result<const COUNT: usize>(context: &FExitContext) -> u64 {
    context.value(COUNT)
}

/// An `int` in a register.
pub fn int(value: u64) -> i32 {
    (value as u32).cast_signed()
}

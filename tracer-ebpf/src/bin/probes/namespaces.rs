//! The start and end of mount namespaces: one record each, however many mounts they have.
//!
//! Both hooked functions are in <https://github.com/torvalds/linux/blob/v6.12/fs/namespace.c>.

use aya_ebpf::macros::{fentry, fexit};
use aya_ebpf::programs::{FEntryContext, FExitContext};
use tracer_ebpf::record::{Namespace, kind};

use crate::memory::{field, pointer, setting};
use crate::output::{ACTIVITY, send};

/// `CLONE_NEWNS` in <https://github.com/torvalds/linux/blob/v6.12/include/uapi/linux/sched.h>.
const CLONE_NEWNS: u64 = 0x2_0000;
/// Pointers from here up are error numbers.
/// See `IS_ERR_VALUE` in <https://github.com/torvalds/linux/blob/v6.12/include/linux/err.h>.
const FIRST_ERROR: u64 = u64::MAX - 4094;

/// `copy_mnt_ns(flags, parent, user_ns, fs)`, which also runs for other kinds of namespace.
#[fexit]
fn namespace_copied(context: FExitContext) -> u32 {
    if context.arg::<u64>(0) & CLONE_NEWNS != 0 {
        let copy = pointer(&context, 4);
        let record = Namespace {
            serial: field(copy, setting!(namespace_serial)),
            inode: field(copy, setting!(namespace_inode)),
            parent: field(pointer(&context, 1), setting!(namespace_inode)),
            mounts: field(copy, setting!(namespace_mounts)),
            result: if copy >= FIRST_ERROR {
                (copy as u32).cast_signed()
            } else {
                0
            },
        };
        send(&ACTIVITY, kind::NAMESPACE_COPIED, record);
    }
    0
}

/// `put_mnt_ns(namespace)`. The count can race, so this only prompts an earlier census.
#[fentry]
fn namespace_put(context: FEntryContext) -> u32 {
    if field::<u32>(pointer(&context, 0), setting!(namespace_references)) == 1 {
        send(&ACTIVITY, kind::NAMESPACE_ENDED, ());
    }
    0
}

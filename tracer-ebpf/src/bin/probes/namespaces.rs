//! The start and end of mount namespaces: one record each, however many mounts they have.
//!
//! Both hooked functions are in <https://github.com/torvalds/linux/blob/v6.12/fs/namespace.c>.

use tracer_ebpf::record::{Namespace, kind};

use crate::calls::{Arguments, int, on_entry, on_exit};
use crate::memory::{field, setting};
use crate::output::{ACTIVITY, send};

/// `CLONE_NEWNS` in <https://github.com/torvalds/linux/blob/v6.12/include/uapi/linux/sched.h>.
const CLONE_NEWNS: u64 = 0x2_0000;
/// Pointers from here up are error numbers.
/// See `IS_ERR_VALUE` in <https://github.com/torvalds/linux/blob/v6.12/include/linux/err.h>.
const FIRST_ERROR: u64 = u64::MAX - 4094;

on_exit!(NamespaceCopied => copied; namespace_copied_4[4]; namespace_copied_kprobe, namespace_copied_kretprobe);
on_entry!(NamespacePut => put; namespace_put, namespace_put_kprobe);

/// `copy_mnt_ns(flags, parent, user_ns, fs)`, which also runs for other kinds of namespace.
#[inline(always)]
fn copied(call: &impl Arguments, result: impl Fn() -> u64) {
    if call.value(0) & CLONE_NEWNS != 0 {
        // Through memory, which makes it a plain number to the verifier.
        let copy: u64 = field(core::ptr::from_ref(&result()) as u64, 0);
        let record = Namespace {
            serial: field(copy, setting!(namespace_serial)),
            inode: field(copy, setting!(namespace_inode)),
            parent: field(call.pointer(1), setting!(namespace_inode)),
            mounts: field(copy, setting!(namespace_mounts)),
            result: if copy >= FIRST_ERROR { int(copy) } else { 0 },
        };
        send(&ACTIVITY, kind::NAMESPACE_COPIED, record);
    }
}

/// `put_mnt_ns(namespace)`. The count can race, so this only prompts an earlier census.
#[inline(always)]
fn put(call: &impl Arguments) {
    if field::<u32>(call.pointer(0), setting!(namespace_references)) == 1 {
        send(&ACTIVITY, kind::NAMESPACE_ENDED, ());
    }
}

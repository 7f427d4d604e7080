//! Reading the kernel's structures at the offsets that the agent found in BTF.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::{
    bpf_get_current_task, bpf_probe_read_kernel, bpf_probe_read_kernel_str,
};
use tracer_ebpf::settings::Settings;

#[unsafe(no_mangle)]
// SAFETY: `Settings` is all integers, for which zero is a value.
pub static SETTINGS: Settings = unsafe { core::mem::zeroed() };

/// One field of [`SETTINGS`].
macro_rules! setting {
    ($name:ident) => {
        $crate::memory::patched(&$crate::memory::SETTINGS.$name)
    };
}
pub(crate) use setting;

/// The value that the loader wrote, not the zero that the compiler saw.
#[expect(
    clippy::trivially_copy_pass_by_ref,
    reason = "it is the place that must be read"
)]
pub fn patched(setting: &u32) -> u32 {
    // SAFETY: a reference is valid and aligned.
    unsafe { core::ptr::read_volatile(setting) }
}

/// A type for which every bit pattern is a value.
pub trait Plain: Copy {}
impl Plain for u32 {}
impl Plain for i32 {}
impl Plain for u64 {}
impl Plain for [u64; 2] {}

/// The field at `offset` in the structure at `base`, or zero if there is none.
pub fn field<T: Plain>(base: u64, offset: u32) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    let source = base.wrapping_add(offset.into()) as *const _;
    // SAFETY: the helper fills the whole destination, with zeros on a fault, and `T` is plain.
    unsafe {
        bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, source);
        value.assume_init()
    }
}

/// A way to read a field.
pub trait Read {
    fn field<T: Plain>(base: u64, offset: u32) -> T;
}

/// Through a helper, from any address.
pub struct Probed;

impl Read for Probed {
    fn field<T: Plain>(base: u64, offset: u32) -> T {
        field(base, offset)
    }
}

/// With one instruction where the helper takes a hundred. The verifier allows it only from an
/// argument of an fentry or fexit program, or from a pointer that was read in this way.
pub struct Direct;

impl Read for Direct {
    fn field<T: Plain>(base: u64, offset: u32) -> T {
        // SAFETY: the verifier checks the load against BTF, and the kernel turns a fault into zero.
        unsafe { core::ptr::read_volatile(base.wrapping_add(offset.into()) as *const T) }
    }
}

/// Copies the string at `source`, cut to fit and ended by a NUL. Returns its length with the NUL,
/// or an error number as a length above 60,000.
pub fn string<const N: usize>(destination: &mut [u8; N], source: u64) -> u16 {
    // SAFETY: the destination has room for `N` bytes, and the helper survives a bad source.
    unsafe {
        bpf_probe_read_kernel_str(
            destination.as_mut_ptr().cast(),
            N as u32,
            source as *const _,
        )
        .cast_unsigned() as u16
    }
}

pub fn current_task() -> u64 {
    // SAFETY: the helper takes no arguments and cannot fail.
    unsafe { bpf_get_current_task() }
}

//! The few `bpf(2)` commands that aya does not offer on their own. Each request is the start of a
//! member of `union bpf_attr` in <https://github.com/torvalds/linux/blob/v6.12/include/uapi/linux/bpf.h>.

use std::ffi::CStr;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use aya_obj::generated::{bpf_cmd, bpf_insn, bpf_prog_info, bpf_prog_type};

/// # Safety
///
/// `request` must have the layout that `command` expects, and what it points to must be valid for
/// the access that the command makes.
unsafe fn bpf<T>(command: bpf_cmd, request: &mut T) -> io::Result<RawFd> {
    let (command, request) = (command as libc::c_long, std::ptr::from_mut(request));
    // SAFETY: the kernel takes the rest of the union for zero, and the caller vouches for this part.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, request, size_of::<T>()) };
    (result.try_into().ok())
        .filter(|&it| it >= 0)
        .ok_or_else(io::Error::last_os_error)
}

fn address<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

pub(super) fn load_raw_tracepoint(
    name: &str,
    instructions: &[bpf_insn],
    license: &CStr,
) -> io::Result<OwnedFd> {
    #[repr(C)]
    struct Request {
        prog_type: u32,
        insn_cnt: u32,
        insns: u64,
        license: u64,
        log_version_and_flags: [u64; 3],
        prog_name: [u8; 16],
    }

    let mut request = Request {
        prog_type: bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT as u32,
        insn_cnt: instructions.len().try_into().map_err(io::Error::other)?,
        insns: address(instructions.as_ptr()),
        license: address(license.as_ptr()),
        log_version_and_flags: [0; 3],
        prog_name: [0; 16],
    };
    for (slot, byte) in request.prog_name[..15].iter_mut().zip(name.bytes()) {
        *slot = byte;
    }
    loop {
        // SAFETY: the kernel only reads the instructions and the licence, which outlive the call.
        match unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, &mut request) } {
            // The verifier gives up when a signal is pending.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            // SAFETY: the result is a new descriptor, which nothing else owns.
            loaded => return loaded.map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }),
        }
    }
}

/// Runs a raw tracepoint's program once, in this thread.
pub(super) fn run(program: BorrowedFd, arguments: &[u64; 4]) -> io::Result<()> {
    #[repr(C)]
    struct Request {
        prog_fd: RawFd,
        retval: u32,
        data_and_repeats: [u64; 4],
        ctx_size_in: u32,
        ctx_size_out: u32,
        ctx_in: u64,
    }

    let mut request = Request {
        prog_fd: program.as_raw_fd(),
        retval: 0,
        data_and_repeats: [0; 4],
        ctx_size_in: 4 * u64::BITS / 8,
        ctx_size_out: 0,
        ctx_in: address(arguments),
    };
    // SAFETY: the kernel reads `arguments`, and writes only to `request`.
    unsafe { bpf(bpf_cmd::BPF_PROG_TEST_RUN, &mut request) }.map(drop)
}

/// aya keeps this member of `bpf_prog_info` private. A kernel that lacks it leaves it zero. See
/// `bpf_prog_get_info_by_fd` in
/// <https://github.com/torvalds/linux/blob/v6.12/kernel/bpf/syscall.c>.
pub(super) fn recursion_misses(program: BorrowedFd) -> io::Result<u64> {
    #[repr(C)]
    struct Request {
        bpf_fd: RawFd,
        info_len: u32,
        info: u64,
    }

    // SAFETY: it is all integers, for which zero is a value.
    let mut info: bpf_prog_info = unsafe { std::mem::zeroed() };
    // No further than is needed: a kernel insists on zero in any bytes that it does not know.
    let length = offset_of!(bpf_prog_info, recursion_misses) + size_of::<u64>();
    let mut request = Request {
        bpf_fd: program.as_raw_fd(),
        info_len: length.try_into().map_err(io::Error::other)?,
        info: address(&raw mut info),
    };
    // SAFETY: the kernel writes only to `request` and `info`, within the sizes that it is given.
    // Every length in `info` is zero, so it follows none of the pointers there.
    unsafe { bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut request) }?;
    Ok(info.recursion_misses)
}

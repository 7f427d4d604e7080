//! Scenarios load modules and remove disks as root. They must never start on somebody's machine.

use std::{fs, process};

/// Runs before `main` in every program that uses this crate, so that no scenario can forget it.
#[used]
// SAFETY: the C library calls each pointer in this section as a C function, which this is.
#[unsafe(link_section = ".init_array")]
static GUARD: extern "C" fn() = refuse_outside_the_guest;

extern "C" fn refuse_outside_the_guest() {
    // A scenario may start a helper in a chroot that has no /proc.
    let Ok(kernel_arguments) = fs::read_to_string("/proc/cmdline") else {
        return;
    };
    let in_guest = kernel_arguments.contains("busymount.guest");
    if !in_guest && !std::env::args_os().any(|argument| argument == "--list") {
        eprintln!("scenarios run only in a guest: use `cargo xtask test`");
        process::exit(2);
    }
}

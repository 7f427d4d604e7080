//! The `BUSYMOUNT_*` variables, as templates and environment files leave them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// Unsets those that are empty, and takes the white space from around the others.
///
/// # Safety
///
/// The process must have no other thread.
pub unsafe fn tidy() {
    for (name, value) in std::env::vars_os() {
        if !name.as_bytes().starts_with(b"BUSYMOUNT_") {
            continue;
        }
        // SAFETY: there is no other thread to read the environment.
        unsafe {
            match value.as_bytes().trim_ascii() {
                [] => std::env::remove_var(name),
                trimmed => std::env::set_var(name, OsStr::from_bytes(trimmed)),
            }
        }
    }
}

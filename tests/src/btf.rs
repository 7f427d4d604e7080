//! Launchers for a program that finds another BTF than the kernel's.

use std::fs;

use crate::{Scratch, quote};

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

/// For a program that sees the mounts which `setup` makes.
pub fn after(setup: &str) -> String {
    let script = quote(&format!(r#"{setup}; exec "$@""#));
    format!("unshare --mount --propagation slave sh -ec {script} -")
}

pub fn with(contents: &[u8]) -> String {
    let file = Scratch::new().write("btf", contents);
    after(&format!("mount --bind {file} {PATH}"))
}

/// With no function or member of these names, as if it were inlined or renamed.
pub fn without(names: &[&str]) -> String {
    with(&renamed(names))
}

/// The same, and with no BTF for any module.
pub fn without_modules_or(names: &[&str]) -> String {
    let file = Scratch::new().write("btf", renamed(names));
    after(&format!(
        "mount -t tmpfs none /sys/kernel/btf; ln -s {file} {PATH}"
    ))
}

fn renamed(names: &[&str]) -> Vec<u8> {
    let mut btf = fs::read(PATH).unwrap();
    for name in names {
        let string = format!("\0{name}\0");
        let mut windows = btf.windows(string.len());
        if let Some(found) = windows.rposition(|it| it == string.as_bytes()) {
            btf[found + 1] = b'_';
        }
    }
    btf
}

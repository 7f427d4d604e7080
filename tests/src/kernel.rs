//! What the guest's kernel can show.

use std::fs;

/// Whether a module's types are in BTF, which takes Linux 5.11.
pub fn modules_have_types() -> bool {
    fs::read_dir("/sys/kernel/btf").unwrap().count() > 1
}

/// A command. `mountsnoop` finds its tracepoints in these filesystems.
pub const MOUNT_TRACEFS: &str = "mountpoint -q /sys/kernel/tracing || { mount -t tracefs none /sys/kernel/tracing; mount -t debugfs none /sys/kernel/debug; }";

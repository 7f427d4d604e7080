//! What the guest's kernel can show.

use std::fs;

/// Whether a module's types are in BTF, which takes Linux 5.11.
pub fn modules_have_types() -> bool {
    fs::read_dir("/sys/kernel/btf").unwrap().count() > 1
}

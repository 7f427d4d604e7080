//! The path of a mount, read while it is certain to exist.

use tracer_ebpf::record::{Place, kind};

use crate::memory::{field, setting, string};
use crate::output::{ACTIVITY, send_with};

/// Walks up as `__prepend_path` does in <https://github.com/torvalds/linux/blob/v6.12/fs/d_path.c>.
#[inline(never)]
pub fn send_place(mut mount: u64, filesystem: u64) {
    send_with(&ACTIVITY, kind::PLACE, |place: &mut Place| {
        string(
            &mut place.device,
            filesystem.wrapping_add(setting!(superblock_name).into()),
        );
        let mut dentry: u64 = field(mount, setting!(mount_root));
        for name in &mut place.names {
            if dentry == field(mount, setting!(mount_root)) {
                // The root mount is its own parent, so the walk idles there until the end.
                name[0] = 0;
                dentry = field(mount, setting!(mount_mountpoint));
                mount = field(mount, setting!(mount_parent));
            } else {
                string(name, field(dentry, setting!(dentry_name)));
                dentry = field(dentry, setting!(dentry_parent));
            }
        }
        place.whole = (mount == field(mount, setting!(mount_parent))).into();
    });
}

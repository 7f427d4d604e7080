//! The cgroups of whoever removes a device, read while they are certain to exist.
//!
//! A transient unit or a short container may be gone before the agent hears of it.

use tracer_ebpf::record::{CGROUP_DEPTH, CGROUP_NAME, CGROUP_PATH, CgroupPath, Cgroups, kind};

use crate::memory::{current_task, field, setting, string};
use crate::output::{REMOVALS, removals_have_room_to_spare, send_with};

/// A set's links are in the order in which their hierarchies were made: see `link_css_set` in
/// <https://github.com/torvalds/linux/blob/v6.12/kernel/cgroup/cgroup.c>.
#[inline(never)]
pub fn send_cgroups() {
    if setting!(cgroups_links) == 0 || !removals_have_room_to_spare() {
        return;
    }
    send_with(&REMOVALS, kind::CGROUPS, |paths: &mut Cgroups| {
        let set: u64 = field(current_task(), setting!(task_cgroups));
        let head = set.wrapping_add(setting!(cgroups_links).into());
        let mut link = head;
        for path in paths {
            link = field(link, 0);
            let owner = link.wrapping_sub(setting!(cgroup_link_link).into());
            let cgroup = field(owner, setting!(cgroup_link_cgroup));
            path.length = 0;
            if link != head {
                copy_path(path, field(cgroup, setting!(cgroup_node)));
            }
        }
    });
}

#[inline(always)]
fn copy_path(path: &mut CgroupPath, mut node: u64) {
    let mut length = 0;
    for _ in 0..=CGROUP_DEPTH {
        let parent = field(node, setting!(kernfs_parent));
        if parent == 0 {
            path.length = length as u64;
            return;
        }
        // The barrier keeps the mask, which is the bound that the verifier follows.
        let start = core::hint::black_box(length) & (CGROUP_PATH - 1);
        let Some(room) = path.names[start..].first_chunk_mut::<CGROUP_NAME>() else {
            return;
        };
        length += usize::from(string(room, field(node, setting!(kernfs_name))));
        node = parent;
    }
}

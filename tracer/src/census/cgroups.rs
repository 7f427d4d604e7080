//! A task's cgroups, read from the kernel: absolute in any cgroup namespace, and still there after
//! a short command has exited.

use std::sync::Arc;

use crate::kernel::{Address, Kernel};

const MAX_DEPTH: usize = 24;
const MAX_HIERARCHIES: usize = 20;

/// The path in each hierarchy, other than the root.
pub type Cgroups = Arc<[Vec<u8>]>;

/// The cgroups of the `css_set` at `set`; none if `id` shows that its memory has been reused.
pub fn cgroups_of(kernel: &Kernel, set: Address, id: Option<u32>) -> Cgroups {
    let layout = &kernel.layout;
    if let Some(id) = id {
        let unified = kernel.pointer(set, &[layout.cgroups_unified, layout.cgroup_node]);
        let found = unified.and_then(|node| kernel.row(node, [layout.kernfs_id]));
        if found.is_none_or(|[found]| found.u32() != id) {
            return Arc::default();
        }
    }
    let mut links = kernel
        .list(set.member(layout.cgroups_links), layout.cgroup_link_link)
        .unwrap_or_default();
    links.truncate(MAX_HIERARCHIES);
    let nodes = kernel.pointers(
        &kernel.pointers(&links, layout.cgroup_link_cgroup),
        layout.cgroup_node,
    );
    let mut paths: Vec<_> = nodes
        .into_iter()
        .filter_map(|node| path(kernel, node))
        .collect();
    paths.sort();
    paths.dedup();
    paths.into()
}

fn path(kernel: &Kernel, mut node: Address) -> Option<Vec<u8>> {
    let mut path = Vec::new();
    for _ in 0..MAX_DEPTH {
        let [parent, name] = kernel.row(
            node,
            [kernel.layout.kernfs_parent, kernel.layout.kernfs_name],
        )?;
        if parent.address() == Address::NULL {
            return Some(path).filter(|path: &Vec<u8>| !path.is_empty());
        }
        path = [b"/", &kernel.string(name.address(), 255)[..], &path].concat();
        node = parent.address();
    }
    None
}

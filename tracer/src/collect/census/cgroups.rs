//! A task's cgroups, read from the kernel: absolute in any cgroup namespace, and still there after
//! a short command has exited.

use std::sync::Arc;

use tracer_model::Pid;
use tracer_model::census::Task;
use tracer_model::history::Cgroups;

use crate::kernel::{Address, Kernel, Pointer};

const MAX_DEPTH: usize = 24;
const MAX_HIERARCHIES: usize = 20;

/// The cgroups of the `css_set` at `set`; none if `id` shows that its memory has been reused.
pub fn cgroups_of(kernel: &Kernel, set: Address, id: Option<u32>) -> Cgroups {
    let Some(layout) = kernel.needs(&kernel.layout.groups.cgroups) else {
        return Arc::default();
    };
    if let Some(id) = id {
        let unified = kernel.pointer(set, &[layout.cgroups_unified, layout.cgroup_node]);
        let found = unified.and_then(|node| kernel.row(node, [layout.kernfs_id]));
        if found.is_none_or(|[found]| found.u32() != id) {
            tracing::debug!("a task has no name: its cgroups were freed before they could be read");
            return Arc::default();
        }
    }
    // A set's links never change, so a failed walk means that it has been freed.
    let links = kernel.list(set.member(layout.cgroups_links), layout.cgroup_link_link);
    let mut links = links.unwrap_or_default();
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

/// Whether the task still has the `css_set` that the census found. If so, that has not been freed
/// in between, and what was read from it was not another workload's.
pub fn is_still_in_cgroups(kernel: &Kernel, task: &Task) -> bool {
    let layout = &kernel.layout;
    // A task loses its `struct pid` when it is reaped, and its set only after that: `release_task`
    // in <https://github.com/torvalds/linux/blob/v6.12/kernel/exit.c>.
    let row = kernel.row(
        task.id,
        [layout.task_tid, layout.task_cgroups, layout.task_pid],
    );
    row.is_some_and(|[tid, set, pid]| {
        kernel.as_on_node(&[task.id], vec![Pid(tid.u32())]) == [task.tid]
            && set.address() == task.cgroups
            && pid.address() != Address::NULL
    })
}

fn path(kernel: &Kernel, mut node: Address) -> Option<Vec<u8>> {
    let (layout, mut path) = (kernel.layout.groups.cgroups.get()?, Vec::new());
    for _ in 0..MAX_DEPTH {
        let [parent, name] = kernel.row(node, [layout.kernfs_parent, layout.kernfs_name])?;
        if parent.address() == Address::NULL {
            return Some(path).filter(|path: &Vec<u8>| !path.is_empty());
        }
        path = [b"/", &kernel.string(name.address(), 255)[..], &path].concat();
        node = parent.address();
    }
    None
}

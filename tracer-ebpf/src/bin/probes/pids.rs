//! Process ids as the node has them. `tracer/src/kernel/pids.rs` does the same for a census.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use tracer_ebpf::settings::OUTSIDE_NODE;

use crate::memory::{current_task, field, setting};

/// For a node that is a container.
#[inline(never)]
fn in_nested_node(task: u64) -> u32 {
    let ids: u64 = field(task, setting!(task_pid));
    let namespace = field(ids, setting!(pid_node_namespace));
    if field::<u32>(ids, setting!(pid_level)) >= setting!(node_level)
        && field::<u32>(namespace, setting!(pid_namespace_inode)) == setting!(node_inode)
    {
        return field(ids, setting!(pid_node_number));
    }
    match field(task, setting!(task_tid)) {
        0 => 0,
        outermost => OUTSIDE_NODE.wrapping_add(outermost),
    }
}

pub fn process_of(task: u64) -> u32 {
    if setting!(node_level) == 0 {
        field(task, setting!(task_tgid))
    } else {
        in_nested_node(field(task, setting!(task_leader)))
    }
}

/// The ids of this process and of this thread.
pub fn current() -> (u32, u32) {
    if setting!(node_level) == 0 {
        let ids = bpf_get_current_pid_tgid();
        ((ids >> 32) as u32, ids as u32)
    } else {
        (process_of(current_task()), in_nested_node(current_task()))
    }
}

/// This thread's id in the kernel, as the key of a map.
pub fn thread() -> u32 {
    bpf_get_current_pid_tgid() as u32
}

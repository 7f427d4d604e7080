//! Every thread on the node. One thread can have a namespace, directories or files of its own.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Task;
use crate::kernel::{Address, Kernel, ListChanged, Pid};
use crate::text::until_nul;

/// Processes oldest first, each followed by its other threads.
pub(super) fn all(kernel: &Kernel) -> Result<Vec<Arc<Task>>, ListChanged> {
    let layout = &kernel.layout;
    let own = kernel
        .current_task()
        .and_then(|task| kernel.pointer(task, &[layout.task_leader]));
    // The list is a ring, and this process is the one node that is sure to stay on it.
    let own = own.ok_or(ListChanged)?;
    let mut leaders = kernel.list(own.member(layout.task_link), layout.task_link)?;
    leaders.push(own);
    // The ring's real head is the idle task, with pid 0.
    let ids = kernel.rows(&leaders, [layout.task_tgid]);
    let idle = ids
        .iter()
        .position(|id| id.is_some_and(|[id]| id.u32() == 0));
    leaders.rotate_left(idle.unwrap_or(0));

    let signals = kernel.pointers(&leaders, layout.task_signal);
    let counts = kernel.rows(&signals, [layout.signal_thread_count]);
    let mut threads = Vec::with_capacity(leaders.len());
    for ((&leader, signal), count) in leaders.iter().zip(signals).zip(counts) {
        threads.push(leader);
        if count.is_some_and(|[count]| count.u32() > 1) {
            // A list that cannot be walked belongs to a process that has just exited.
            let others = kernel.list(
                signal.member(layout.signal_threads),
                layout.task_thread_link,
            );
            threads.extend(
                others
                    .unwrap_or_default()
                    .into_iter()
                    .filter(|&other| other != leader),
            );
        }
    }
    Ok(describe(kernel, &threads))
}

fn describe(kernel: &Kernel, threads: &[Address]) -> Vec<Arc<Task>> {
    let layout = &kernel.layout;
    let name = layout.task_command;
    let rows = kernel.rows(
        threads,
        [
            layout.task_tgid,
            layout.task_tid,
            name,
            name + 8,
            layout.task_cgroups,
        ],
    );
    let namespaces = kernel.pointers(
        &kernel.pointers(threads, layout.task_nsproxy),
        layout.nsproxy_namespace,
    );
    let tasks =
        threads
            .iter()
            .zip(rows)
            .zip(namespaces)
            .filter_map(|((&address, row), namespace)| {
                let [pid, tid, first, second, cgroups] = row?;
                let command = [first.0.to_le_bytes(), second.0.to_le_bytes()];
                Some(Task {
                    address,
                    pid: Pid(pid.u32()),
                    tid: Pid(tid.u32()),
                    command: until_nul(command.as_flattened()).to_vec(),
                    cgroups: cgroups.address(),
                    namespace,
                })
            });
    tasks
        .filter(|task| task.pid != Pid(0))
        .map(Arc::new)
        .collect()
}

/// Each structure that `member` points to, with the first thread of each process that has it.
pub(super) fn owners<'a>(
    kernel: &Kernel,
    tasks: &'a [Arc<Task>],
    member: u32,
) -> (Vec<&'a Arc<Task>>, Vec<Address>) {
    let addresses: Vec<_> = tasks.iter().map(|task| task.address).collect();
    let mut seen = FxHashSet::default();
    let owned = tasks.iter().zip(kernel.pointers(&addresses, member));
    owned
        .filter(|&(task, found)| found != Address::NULL && seen.insert((task.pid, found)))
        .unzip()
}

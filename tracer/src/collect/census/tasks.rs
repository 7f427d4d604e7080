//! Every thread on the node. One thread can have a namespace, directories or files of its own.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use tracer_model::census::Task;
use tracer_model::{Gap, Pid, printable, until_nul};

use crate::kernel::{Address, Kernel, ListChanged, Pointer};

/// Processes oldest first, each followed by its other threads.
pub(super) fn all(kernel: &Kernel) -> Result<Vec<Arc<Task>>, ListChanged> {
    let layout = &kernel.layout;
    let own = kernel
        .current_task()
        .and_then(|task| kernel.pointer(task, &[layout.task_leader]));
    // The list is a ring, and this process is the one node that is sure to stay on it.
    let own = own.ok_or(ListChanged)?;
    let mut leaders = describe(kernel, &kernel.ring(own, layout.task_link)?);
    // The ring's real head is the idle task, with pid 0.
    let idle = leaders.iter().position(|(task, _)| task.pid == Pid(0));
    leaders.rotate_left(idle.unwrap_or(0));

    let signals: Vec<_> = leaders.iter().map(|&(_, signal)| signal).collect();
    let counts = kernel.rows(&signals, [layout.signal_thread_count]);
    let mut tasks = Vec::with_capacity(leaders.len());
    for ((leader, signal), count) in leaders.into_iter().zip(counts) {
        let id = leader.id;
        tasks.push(leader);
        if count.is_some_and(|[count]| count.u32() > 1) {
            match kernel.list(
                signal.member(layout.signal_threads),
                layout.task_thread_link,
            ) {
                Ok(mut others) => {
                    others.retain(|&other| other != id);
                    tasks.extend(describe(kernel, &others).into_iter().map(|(task, _)| task));
                }
                Err(ListChanged) if has_exited(kernel, id, signal) => {}
                Err(ListChanged) => kernel.note(Gap::Threads),
            }
        }
    }
    tasks.retain(|task| task.pid != Pid(0));
    kernel.renumber(&mut tasks);
    Ok(tasks.into_iter().map(Arc::new).collect())
}

/// Whether the process has been reaped, or its memory is another's by now.
fn has_exited(kernel: &Kernel, leader: Address, signal: Address) -> bool {
    let row = kernel.row(leader, [kernel.layout.task_pid, kernel.layout.task_signal]);
    row.is_none_or(|[pid, own]| pid.address() == Address::NULL || own.address() != signal)
}

/// The processes that have not exited, or `None` if they cannot be listed.
pub fn running_processes(kernel: &Kernel) -> Option<FxHashSet<Pid>> {
    kernel.take_gaps();
    let tasks = kernel.or_gap(all(kernel), Gap::Processes);
    // A zombie has left its namespace.
    let running = tasks.iter().filter(|task| task.namespace != Address::NULL);
    kernel
        .take_gaps()
        .is_empty()
        .then(|| running.map(|task| task.pid).collect())
}

/// PID 1's host name. A pod has one of its own.
pub fn host_name(kernel: &Kernel) -> Option<Vec<u8>> {
    let (layout, names) = (&kernel.layout, kernel.layout.groups.host_name.get()?);
    // A snapshot that has no tasks has a gap already.
    let tasks = all(kernel).ok()?;
    let init = tasks.iter().find(|task| task.pid == Pid(1))?;
    let namespace = kernel.pointer(init.id, &[layout.task_nsproxy, names.nsproxy_uts])?;
    Some(kernel.string(namespace.member(names.uts_host_name), 64))
}

/// Each with its `signal_struct`, and with the kernel's own ids.
fn describe(kernel: &Kernel, threads: &[Address]) -> Vec<(Task, Address)> {
    let (layout, name) = (&kernel.layout, kernel.layout.task_command);
    let members = [
        layout.task_nsproxy,
        layout.task_tgid,
        layout.task_tid,
        name,
        name + 8,
        layout.task_cgroups,
        layout.task_signal,
    ];
    let rows = kernel.rows(threads, members);
    let proxies: Vec<_> = rows
        .iter()
        .map(|row| row.unwrap_or_default()[0].address())
        .collect();
    let namespaces = kernel.pointers(&proxies, layout.nsproxy_namespace);
    let all = threads.iter().zip(rows).zip(namespaces);
    let tasks = all.filter_map(|((&id, row), namespace)| {
        let [_, pid, tid, first, second, cgroups, signal] = row?;
        let command = [first.0.to_le_bytes(), second.0.to_le_bytes()];
        let task = Task {
            id,
            pid: Pid(pid.u32()),
            tid: Pid(tid.u32()),
            command: printable(until_nul(command.as_flattened())),
            cgroups: cgroups.address(),
            namespace,
        };
        Some((task, signal.address()))
    });
    tasks.collect()
}

/// Each structure that `member` points to, with the first thread of each process that has it.
pub(super) fn owners<'a>(
    kernel: &Kernel,
    tasks: &'a [Arc<Task>],
    member: u32,
) -> (Vec<&'a Arc<Task>>, Vec<Address>) {
    let addresses: Vec<_> = tasks.iter().map(|task| task.id).collect();
    let mut seen = FxHashSet::default();
    let owned = tasks.iter().zip(kernel.pointers(&addresses, member));
    owned
        .filter(|&(task, found)| found != Address::NULL && seen.insert((task.pid, found)))
        .unzip()
}

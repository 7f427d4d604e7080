//! Telling a real kubelet or Nomad agent from a process that only has its name.
//!
//! Its namespace counts as the node. A false one would hide every leak in that namespace.

use std::fs;
use std::time::{Duration, Instant};

use tracer_model::census::Task;
use tracer_model::{Gap, Pid, Workload};

use super::cgroups_of;
use crate::collect::identity;
use crate::deadline;
use crate::kernel::{Kernel, Nested};

/// Reading a command line waits for a lock that a task on a dead device may hold.
const PATIENCE: Duration = Duration::from_millis(200);

/// Each program's name. One that is a client too has the subcommands that make it the daemon.
const PROGRAMS: [(&str, &[&str]); 6] = [
    ("kubelet", &[]),
    ("kubelite", &[]),
    ("k3s-server", &[]),
    ("k3s-agent", &[]),
    ("k3s", &["server", "agent"]),
    ("nomad", &["agent"]),
];

fn subcommands(task: &Task) -> Option<&'static [&'static str]> {
    let program = PROGRAMS.iter().find(|(name, _)| task.command == *name);
    program.map(|&(_, subcommands)| subcommands)
}

pub(super) fn is_named_like_one(task: &Task) -> bool {
    task.pid == task.tid && subcommands(task).is_some()
}

/// Whether it makes a node of the container that it runs in. kind's nodes are also known by their
/// systemd, so that they stay nodes while kubelet restarts. k3d's end with their k3s.
fn makes_a_node(kernel: &Kernel, task: &Task) -> bool {
    let is_systemd = || {
        task.command == "systemd"
            && matches!(kernel.innermost_pids(&[task.id])[..], [Some((_, Pid(1)))])
            && !is_scheduled(&workload_of(kernel, task))
    };
    (is_named_like_one(task) || is_systemd()) && is_root(kernel, task)
}

fn workload_of(kernel: &Kernel, task: &Task) -> Workload {
    identity::ids_in(&cgroups_of(kernel, task.cgroups, None)).unwrap_or_default()
}

fn is_scheduled(workload: &Workload) -> bool {
    workload.is_pod() || workload.allocation.is_some()
}

/// This process's pid namespace, if that is a node's and not the kernel's first. That is what
/// `hostPID` gives under kind and k3d.
pub fn nested_node(kernel: &Kernel) -> Option<Nested> {
    let own = kernel.own_pid_namespace()?;
    let tasks = super::tasks::all(kernel).ok()?;
    (tasks.iter())
        .any(|task| makes_a_node(kernel, task) && kernel.pid_namespace_of(task.id) == Some(own))
        .then_some(own)
}

pub(super) fn is_genuine(kernel: &Kernel, task: &Task) -> bool {
    // Any container can run a program of that name.
    if !(is_root(kernel, task) && kernel.is_in_nodes_pid_namespace(task.id)) {
        return false;
    }
    // A plain container may be the node's own kubelet, as under RKE and Talos. A pod never is.
    let workload = workload_of(kernel, task);
    if is_scheduled(&workload) {
        return false;
    }
    let subcommands = subcommands(task).unwrap_or_default();
    if subcommands.is_empty() {
        return true;
    }
    if let Some(arguments) = command_line(kernel, task) {
        // k3s rewrites its arguments into one, with spaces.
        let mut words = arguments.split(|byte| b"\0 ".contains(byte));
        return words
            .nth(1)
            .is_some_and(|word| subcommands.iter().any(|name| name.as_bytes() == word));
    }
    let is_its_service = workload
        .unit
        .is_some_and(|unit| unit.starts_with(task.command.as_str()));
    if !is_its_service {
        kernel.note(Gap::NodeNamespaces);
    }
    is_its_service
}

/// Whether it runs another node, in a pid namespace of its own, as in kind.
pub(super) fn is_nested(kernel: &Kernel, task: &Task) -> bool {
    makes_a_node(kernel, task) && !kernel.is_in_nodes_pid_namespace(task.id)
}

fn command_line(kernel: &Kernel, task: &Task) -> Option<Vec<u8>> {
    // In another pid namespace, that number is another process.
    let path = kernel
        .shares_pids_with_node()
        .then(|| format!("/proc/{}/cmdline", task.pid))?;
    match deadline::before(Instant::now() + PATIENCE, move || fs::read(path)) {
        Ok(Ok(arguments)) => Some(arguments),
        // It has exited, and is nobody's kubelet.
        Ok(Err(error)) if error.kind() == std::io::ErrorKind::NotFound => Some(Vec::new()),
        failed => {
            tracing::debug!(pid = task.pid.0, "cannot read a command line: {failed:?}");
            None
        }
    }
}

/// Any user can run a program called `kubelet`.
fn is_root(kernel: &Kernel, task: &Task) -> bool {
    let layout = &kernel.layout;
    let is_zero = |path: &[u32], member| {
        let value = kernel
            .pointer(task.id, path)
            .and_then(|found| kernel.row(found, [member]));
        value.is_some_and(|[value]| value.u32() == 0)
    };
    is_zero(&[layout.task_cred], layout.cred_uid)
        && is_zero(
            &[layout.task_cred, layout.cred_user_namespace],
            layout.user_namespace_level,
        )
}

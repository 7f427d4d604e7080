//! Process ids. Those that busymount shows and uses are the node's, also where the node is itself a
//! container, as under kind and k3d.

use tracer_ebpf::settings::OUTSIDE_NODE;
use tracer_model::Pid;
use tracer_model::census::Task;

use super::{Address, Kernel, Pointer as _};

const _: () = assert!(OUTSIDE_NODE == Pid::OUTSIDE_NODE);

/// The pid namespace of a node that is a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Nested {
    pub(super) level: u32,
    pub(super) inode: u32,
    namespace: Address,
}

impl Nested {
    /// What the real PID 1 is called then.
    pub const HOST_INIT: Pid = Pid(OUTSIDE_NODE + 1);
}

impl Kernel {
    /// This process's pid namespace, unless that is the kernel's first.
    pub fn own_pid_namespace(&self) -> Option<Nested> {
        self.pid_namespace_of(self.current_task()?)
    }

    /// The same of any task.
    pub fn pid_namespace_of(&self, task: Address) -> Option<Nested> {
        let layout = &self.layout;
        let ids = self.pointer(task, &[layout.task_pid])?;
        let level = Some(self.row(ids, [layout.pid_level])?[0].u32()).filter(|&it| it != 0)?;
        let namespace =
            self.pointer(ids, &[self.upid(level).wrapping_add(layout.upid_namespace)])?;
        let [inode] = self.row(namespace, [layout.pid_namespace_inode])?;
        Some(Nested {
            level,
            inode: inode.u32(),
            namespace,
        })
    }

    /// Whether this process is in the node's own pid namespace.
    pub fn shares_pids_with_node(&self) -> bool {
        self.current_task()
            .is_some_and(|task| self.is_in_nodes_pid_namespace(task))
    }

    pub fn is_in_nodes_pid_namespace(&self, task: Address) -> bool {
        match self.nested {
            None => matches!(self.innermost_pids(&[task])[..], [Some((0, _))]),
            nested => self.pid_namespace_of(task) == nested,
        }
    }

    /// For each task, how deep its pid namespace is, and its process's id there.
    pub fn innermost_pids(&self, tasks: &[Address]) -> Vec<Option<(u32, Pid)>> {
        let layout = &self.layout;
        let ids = self.pointers(&self.pointers(tasks, layout.task_leader), layout.task_pid);
        let depths = self.rows(&ids, [layout.pid_level]);
        let depths: Vec<_> = depths
            .into_iter()
            .map(|row| row.map(|[depth]| depth.u32()))
            .collect();
        let innermost = ids
            .iter()
            .zip(&depths)
            .map(|(ids, depth)| ids.member(self.upid(depth.unwrap_or(0))));
        let pids = self.rows(&innermost.collect::<Vec<_>>(), [layout.upid_number]);
        depths
            .into_iter()
            .zip(pids)
            .map(|(depth, pid)| Some((depth?, Pid(pid?[0].u32()))))
            .collect()
    }

    /// Turns the kernel's own ids of these tasks into the node's.
    pub fn renumber(&self, tasks: &mut [Task]) {
        if self.nested.is_none() {
            return;
        }
        let threads: Vec<_> = tasks.iter().map(|task| task.id).collect();
        let leaders = self.pointers(&threads, self.layout.task_leader);
        let pids = self.as_on_node(&leaders, tasks.iter().map(|task| task.pid).collect());
        let tids = self.as_on_node(&threads, tasks.iter().map(|task| task.tid).collect());
        for (task, ids) in tasks.iter_mut().zip(pids.into_iter().zip(tids)) {
            (task.pid, task.tid) = ids;
        }
    }

    /// The node's id of each thread, given the kernel's own.
    pub fn as_on_node(&self, threads: &[Address], outermost: Vec<Pid>) -> Vec<Pid> {
        let Some(node) = self.nested else {
            return outermost;
        };
        let (layout, upid) = (&self.layout, self.upid(node.level));
        let members = [
            layout.pid_level,
            upid + layout.upid_namespace,
            upid + layout.upid_number,
        ];
        let rows = self.rows(&self.pointers(threads, layout.task_pid), members);
        let each = rows
            .into_iter()
            .zip(outermost)
            .map(|(row, outermost)| match row {
                Some([level, namespace, number])
                    if level.u32() >= node.level && namespace.address() == node.namespace =>
                {
                    Pid(number.u32())
                }
                _ => Pid(OUTSIDE_NODE.wrapping_add(outermost.0)),
            });
        each.collect()
    }

    /// Where a `struct pid` has its id of this level.
    pub(super) fn upid(&self, level: u32) -> u32 {
        let before = level.wrapping_mul(self.layout.upid_size);
        self.layout.pid_numbers.wrapping_add(before)
    }
}

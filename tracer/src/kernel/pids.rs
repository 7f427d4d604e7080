//! A task's ids in the pid namespaces that it is in.

use tracer_model::Pid;

use super::{Address, Kernel, Pointer as _};

impl Kernel {
    /// Whether this process is in the node's own pid namespace.
    pub fn shares_pids_with_node(&self) -> bool {
        let pids = self.innermost_pids(self.current_task().as_slice());
        matches!(pids[..], [Some((0, _))])
    }

    /// For each task, how deep its pid namespace is, and its process's id there.
    pub fn innermost_pids(&self, tasks: &[Address]) -> Vec<Option<(u32, Pid)>> {
        /// The size of `struct upid`, a number and a pointer:
        /// <https://github.com/torvalds/linux/blob/v6.12/include/linux/pid.h>.
        const UPID: u32 = 16;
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
            .map(|(ids, depth)| ids.member(depth.unwrap_or(0).wrapping_mul(UPID)));
        let pids = self.rows(&innermost.collect::<Vec<_>>(), [layout.pid_numbers]);
        depths
            .into_iter()
            .zip(pids)
            .map(|(depth, pid)| Some((depth?, Pid(pid?[0].u32()))))
            .collect()
    }
}

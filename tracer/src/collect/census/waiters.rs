//! The tasks that are asleep in a request to a filesystem's server or daemon.
//!
//! The kernel keeps no list of them. A sleeping task's stack still has what its system call is
//! working on, and for FUSE its place in the queue of the request.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;
use tracer_model::census::Task;

use super::context::Context;
use crate::kernel::{Address, Pointer, Word};

// <https://github.com/torvalds/linux/blob/v6.12/include/linux/sched.h>
const INTERRUPTIBLE: u32 = 1;
const UNINTERRUPTIBLE: u32 = 2;
const STOPPED: u32 = 4;
/// With `UNINTERRUPTIBLE`, a kernel thread that has nothing to do.
const NOLOAD: u32 = 0x400;
const STACK_SIZE: u64 = 16 << 10;
/// A wait's own frames are the innermost, and have this many bytes at most.
const INNERMOST: usize = 512;
/// How far after its queue a FUSE request has its mount or its channel.
const REQUEST_WORDS: usize = 8;
const MAX_SLEEPERS: usize = 4096;

pub(super) struct Sleeper {
    pub task: Arc<Task>,
    pub slept: Duration,
    /// Whether it is known to wait for the very FUSE connection.
    pub has_request: bool,
    /// What its stack has, without the flags that the kernel keeps in a file's low bits.
    pub stack: FxHashSet<Address>,
}

impl Context<'_> {
    pub(super) fn is_stopped(&self, task: &Task) -> bool {
        let state = self
            .kernel
            .layout
            .task_state
            .and_then(|it| self.kernel.row(task.id, [it]));
        state.is_some_and(|[state]| state.u32() & STOPPED != 0)
    }

    pub(super) fn has_stopped_task(&self) -> bool {
        let ids: Vec<_> = self.tasks.iter().map(|task| task.id).collect();
        let states = self
            .kernel
            .layout
            .task_state
            .map(|it| self.kernel.rows(&ids, [it]));
        (states.into_iter().flatten().flatten()).any(|[state]| state.u32() & STOPPED != 0)
    }

    /// The tasks that no ordinary signal would wake, and those with a FUSE request that points to
    /// any of `owners`. `None` on a kernel that does not show them.
    pub(super) fn sleepers(&self, owners: &[Address]) -> Option<Vec<Sleeper>> {
        let (kernel, layout) = (self.kernel, &self.kernel.layout);
        let ids: Vec<_> = self.tasks.iter().map(|task| task.id).collect();
        let sleep = layout.groups.sleepers.get()?;
        // With pages of 64 KiB, a stack is one.
        let stack_size = STACK_SIZE.max(rustix::param::page_size() as u64);
        let members = [
            layout.task_state?,
            sleep.task_stack,
            sleep.task_stack_pointer,
            sleep.task_last_ran,
        ];
        let rows = self.tasks.iter().zip(kernel.rows(&ids, members));
        let is_asleep = |state: Word| {
            state.u32() & (INTERRUPTIBLE | UNINTERRUPTIBLE) != 0 && state.u32() & NOLOAD == 0
        };
        let asleep: Vec<_> = rows
            .filter_map(|(task, row)| Some((task, row.filter(|row| is_asleep(row[0]))?)))
            .collect();
        let places: Vec<_> = asleep
            .iter()
            .map(|(task, row)| (task.id, row[2].address()))
            .collect();
        let requesting = self.requesting(&places, owners)?;
        // This task has been given a processor only just now.
        let [now] = kernel.row(kernel.current_task()?, [sleep.task_last_ran])?;
        let sleepers =
            asleep
                .into_iter()
                .filter_map(|(task, [state, bottom, pointer, last_ran])| {
                    let has_request = requesting.contains(&task.id);
                    let used = bottom.0.wrapping_add(stack_size).wrapping_sub(pointer.0);
                    if !(has_request || state.u32() & UNINTERRUPTIBLE != 0) || used > stack_size {
                        return None;
                    }
                    let words = kernel
                        .array(pointer.address(), usize::try_from(used / 8).ok()?)
                        .into_iter();
                    Some(Sleeper {
                        task: task.clone(),
                        slept: Duration::from_nanos(now.0.saturating_sub(last_ran.0)),
                        has_request,
                        stack: words.map(|word| Address(word.0 & !3)).collect(),
                    })
                });
        Some(sleepers.take(MAX_SLEEPERS).collect())
    }

    /// Of these tasks, each with its stack pointer, those that are on the queue of such a request.
    /// See `request_wait_answer` in <https://github.com/torvalds/linux/blob/v6.12/fs/fuse/dev.c>.
    fn requesting(
        &self,
        tasks: &[(Address, Address)],
        owners: &[Address],
    ) -> Option<FxHashSet<Address>> {
        let (kernel, sleep) = (self.kernel, self.kernel.layout.groups.sleepers.get()?);
        let to_link = sleep.wait_link.checked_sub(sleep.wait_task)?;
        let mut entries = Vec::new();
        let stacks = tasks
            .iter()
            .filter(|_| !owners.is_empty())
            .map(|&(_, pointer)| pointer);
        kernel.ranges(stacks, INNERMOST, |index, bytes| {
            let (task, pointer) = tasks[index];
            for offset in (0..).step_by(8).take(INNERMOST / 8) {
                let word = |offset: u32| Word::at(bytes, offset as usize).address();
                let (queue, back) = (word(offset + to_link), word(offset + to_link + 8));
                if word(offset) == task && queue == back && queue.is_plausible() {
                    entries.push((task, pointer.member(offset + to_link), queue));
                }
            }
        });
        entries.retain(|&(_, link, queue)| {
            let words: Vec<_> = kernel
                .array(queue, REQUEST_WORDS)
                .into_iter()
                .map(Word::address)
                .collect();
            // What an earlier wait has left on the stack is on no queue.
            words.first() == Some(&link) && words.iter().any(|word| owners.contains(word))
        });
        Some(entries.into_iter().map(|(task, ..)| task).collect())
    }
}

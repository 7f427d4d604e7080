//! The order in which a filesystem and the namespaces that have it were made.

use tracer_model::BootTime;
use tracer_model::census::{Age, Task};

use super::context::Context;
use super::mounts::LoadMounts;
use super::superblocks::{magic, name_of};
use crate::kernel::Address;

/// The length of a task's name.
const COMMAND: usize = 15;
/// How many mounts may be stacked on a namespace's `/`.
const MAX_ROOTS: usize = 8;

impl Context<'_> {
    pub(super) fn age_of_filesystem(&self, address: Address) -> Age {
        Age {
            superblock: self.superblocks.place(address),
            task: self.thread_of(address).and_then(|task| self.start_of(task)),
        }
    }

    pub(super) fn age_of_namespace(&mut self, address: Address, oldest: Option<&Task>) -> Age {
        Age {
            superblock: (self.own_proc(address)).and_then(|found| self.superblocks.place(found)),
            task: oldest.and_then(|task| self.start_of(task)),
        }
    }

    fn start_of(&self, task: &Task) -> Option<BootTime> {
        let [started] = self
            .kernel
            .row(task.id, [self.kernel.layout.task_started?])?;
        Some(BootTime(started.0))
    }

    /// The kernel thread that a filesystem starts when it is first mounted, for its journal.
    fn thread_of(&self, address: Address) -> Option<&Task> {
        let device = name_of(self.kernel, address);
        let (name, has_suffix) = match self.superblocks.get(address)?.magic {
            magic::EXT4 => (format!("jbd2/{device}-"), true),
            magic::XFS => (format!("xfsaild/{device}"), false),
            _ => return None,
        };
        let name = &name[..name.floor_char_boundary(COMMAND)];
        let mut threads = self.tasks.iter().filter(|task| {
            let rest = task.command.strip_prefix(name);
            let memory = || self.kernel.row(task.id, [self.kernel.layout.task_mm]);
            rest.is_some_and(|rest| has_suffix || rest.is_empty())
                && memory().is_some_and(|[mm]| mm.address() == Address::NULL)
        });
        // Long names are cut, and can then be those of two devices.
        threads
            .next()
            .filter(|_| threads.next().is_none())
            .map(|task| &**task)
    }

    /// The filesystem at a container's `/proc`. Each mount of proc is a new one, from Linux 5.8.
    fn own_proc(&mut self, namespace: Address) -> Option<Address> {
        let (table, node) = (&mut self.census.mounts, &self.census.node);
        let mut root = self.census.namespaces.get(&namespace)?.root;
        table.load(self.kernel, &[root]);
        for _ in 0..MAX_ROOTS {
            let top = table.get(root)?.root;
            if top == node.root {
                return None;
            }
            let children = table.load_children(self.kernel, &[root]);
            if let Some(&cover) = children.iter().find(|&&child| table.covers_parent(child)) {
                root = cover;
                continue;
            }
            let mut mounts = children.iter().filter_map(|&child| table.get(child));
            let proc = mounts.find(|mount| {
                let directory = table.dentries.get(&mount.mountpoint);
                directory.is_some_and(|found| found.parent == top && *found.name == *b"proc")
            });
            let filesystem = self.superblocks.get(proc?.filesystem)?;
            let is_own =
                filesystem.magic == magic::PROC && node.mounts_of(filesystem.address).is_empty();
            return is_own.then_some(filesystem.address);
        }
        None
    }
}

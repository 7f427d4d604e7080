//! Where a thread keeps its references: descriptors, directories, mappings and rings.

use std::sync::Arc;

use tracer_model::Gap;
use tracer_model::census::{Task, Via};

use super::mappings;
use super::scan::{BATCH, Held, Scan};
use crate::collect::census::tasks::owners;
use crate::kernel::{Address, Pointer, Word};

/// A descriptor table's size is always a multiple of this: `alloc_fdtable` in
/// <https://github.com/torvalds/linux/blob/v6.12/fs/file.c>.
const FDS_PER_READ: u32 = 64;
/// The largest `fs.nr_open` that a distribution sets.
const MAX_FDS: u32 = 1 << 30;
// `IO_RINGFD_REG_MAX`: <https://github.com/torvalds/linux/blob/v6.12/include/linux/io_uring_types.h>
const MAX_RINGS: usize = 16;

impl<'a> Scan<'a> {
    pub(super) fn directories(&mut self, tasks: &'a [Arc<Task>]) {
        let layout = &self.kernel.layout;
        let (tasks, structures) = owners(self.kernel, tasks, layout.task_fs);
        let rows = self.kernel.rows(
            &structures,
            [
                layout.fs_cwd,
                layout.fs_cwd + 8,
                layout.fs_root,
                layout.fs_root + 8,
            ],
        );
        for ((task, structure), row) in tasks.into_iter().zip(structures).zip(rows) {
            let Some([cwd_mount, cwd, root_mount, root]) = row else {
                continue;
            };
            for (via, member, path) in [
                (Via::Cwd, layout.fs_cwd, [cwd_mount, cwd]),
                (Via::Root, layout.fs_root, [root_mount, root]),
            ] {
                let file = structure.member(member);
                self.add_path(Held { task, via, file }, path);
            }
        }
    }

    pub(super) fn descriptors(&mut self, tasks: &'a [Arc<Task>]) {
        let (kernel, layout) = (self.kernel, &self.kernel.layout);
        let (tasks, structures) = owners(kernel, tasks, layout.task_files);
        let tables = kernel.rows(
            &kernel.pointers(&structures, layout.files_table),
            [layout.fd_table_files, layout.fd_table_size],
        );
        let mut pieces = tasks.into_iter().zip(tables).flat_map(|(task, table)| {
            let [array, size] = table.unwrap_or_default();
            // A table that was freed under the scan can claim any size.
            let sane = size.u32().is_multiple_of(FDS_PER_READ)
                && size.u32() <= MAX_FDS
                && array.address().is_plausible();
            let firsts = (0..if sane { size.u32() } else { 0 }).step_by(FDS_PER_READ as usize);
            firsts.map(move |first| {
                (
                    task,
                    first,
                    Address(array.0.wrapping_add(u64::from(first) * 8)),
                )
            })
        });
        loop {
            let batch: Vec<_> = pieces
                .by_ref()
                .take(BATCH / FDS_PER_READ as usize)
                .collect();
            if batch.is_empty() {
                return;
            }
            kernel.ranges(
                batch.iter().map(|piece| piece.2),
                FDS_PER_READ as usize * 8,
                |index, bytes| {
                    let (task, first, _) = batch[index];
                    for (fd, file) in (first..).zip(bytes.as_chunks().0) {
                        let file = Address(u64::from_le_bytes(*file));
                        if file != Address::NULL {
                            self.pending.push(Held {
                                task,
                                via: Via::Fd(fd),
                                file,
                            });
                        }
                    }
                },
            );
            self.read_if_many();
        }
    }

    pub(super) fn address_spaces(&mut self, tasks: &'a [Arc<Task>]) {
        let (tasks, spaces) = owners(self.kernel, tasks, self.kernel.layout.task_mm);
        for (tasks, spaces) in tasks.chunks(128).zip(spaces.chunks(128)) {
            let programs = self
                .kernel
                .pointers(spaces, self.kernel.layout.mm_executable);
            let held = tasks.iter().zip(&programs).map(|(task, &file)| Held {
                task,
                via: Via::Executable,
                file,
            });
            self.hold_all(held);
            let cut = mappings::each_file(self.kernel, spaces, &mut |files| {
                let files = files
                    .into_iter()
                    .filter(|&(index, file)| file != programs[index]);
                self.hold_all(files.map(|(index, file)| Held {
                    task: tasks[index],
                    via: Via::Mapping,
                    file,
                }));
            });
            // A process that has exited or run another program has no use for that address space.
            let still_has = |&index: &usize| {
                self.kernel
                    .pointer(tasks[index].id, &[self.kernel.layout.task_mm])
                    == Some(spaces[index])
            };
            if cut.iter().any(still_has) {
                self.kernel.note(Gap::Mappings);
            }
        }
    }

    /// A thread can register a ring with itself and close its descriptor.
    pub(super) fn registered_rings(&mut self, tasks: &'a [Arc<Task>]) {
        let layout = &self.kernel.layout;
        let (Some(member), Some(rings)) = (layout.task_io_uring, layout.registered_rings) else {
            return;
        };
        let (tasks, contexts) = owners(self.kernel, tasks, member);
        for (task, context) in tasks.into_iter().zip(contexts) {
            let files = self
                .kernel
                .array(context.member(rings), MAX_RINGS)
                .into_iter()
                .map(Word::address);
            self.hold_all(files.map(|file| Held {
                task,
                via: Via::IoUring(None),
                file,
            }));
        }
    }
}

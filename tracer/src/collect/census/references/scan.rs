//! Everything that the node's threads refer to. Nothing here calls into a filesystem.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_model::census::{Attachment, Location, Reference, Referrer, Target, Task, Via};
use tracer_model::{DeviceKey, Gap};

use super::{References, mappings};
use crate::collect::census::bdevs::Bdevs;
use crate::collect::census::mounts::attachment;
use crate::collect::census::superblocks::{Superblocks, magic};
use crate::collect::census::tasks::owners;
use crate::kernel::{Address, Kernel, Pointer, Word};

/// Such a file only names its inode, and has not opened the device:
/// <https://github.com/torvalds/linux/blob/v6.12/include/linux/fs.h>.
const FMODE_PATH: u32 = 0x4000;
const FMODE_WRITE: u32 = 2;
/// A descriptor table's size is always a multiple of this: `alloc_fdtable` in
/// <https://github.com/torvalds/linux/blob/v6.12/fs/file.c>.
const FDS_PER_READ: u32 = 64;
/// The largest `fs.nr_open` that a distribution sets.
const MAX_FDS: u32 = 1 << 30;
/// Files wait for their batch; this many are read at a time.
const BATCH: usize = 4096;
/// How deep files are followed inside one another, as in a socket sent over a socket.
const MAX_NESTING: usize = 16;
// `IO_RINGFD_REG_MAX`: <https://github.com/torvalds/linux/blob/v6.12/include/linux/io_uring_types.h>
const MAX_RINGS: usize = 16;

/// A file, and how a task has it.
#[derive(Clone, Copy)]
pub(super) struct Held<'a> {
    pub task: &'a Arc<Task>,
    pub via: Via,
    pub file: Address,
}

/// A file that may keep other things alive.
#[derive(Clone, Copy)]
pub(super) struct Carrier<'a> {
    pub held: Held<'a>,
    pub path: Location,
    pub private: Address,
}

#[derive(Clone, Copy)]
struct MountKind {
    magic: u32,
    attachment: Attachment,
}

pub(super) struct Scan<'a> {
    pub kernel: &'a Kernel,
    /// Any mount namespace, by which to recognise others.
    pub sample: Address,
    /// Files found but not yet read.
    pub pending: Vec<Held<'a>>,
    superblocks: &'a Superblocks,
    devices: FxHashMap<Address, DeviceKey>,
    /// The filesystems of each FUSE connection.
    connections: FxHashMap<Address, Vec<Address>>,
    kinds: FxHashMap<Address, MountKind>,
    /// The carriers that have been looked into, since sockets can carry each other.
    opened: FxHashSet<(Address, Address)>,
    index: References,
}

pub(in crate::collect::census) fn of_tasks(
    kernel: &Kernel,
    tasks: &[Arc<Task>],
    superblocks: &Superblocks,
    bdevs: &Bdevs,
    sample: Address,
) -> References {
    let mut connections: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for filesystem in superblocks.of_kind(magic::FUSE) {
        if let Some(connection) = kernel.fuse_connection(filesystem) {
            connections.entry(connection).or_default().push(filesystem);
        }
    }
    let mut scan = Scan {
        connections,
        kernel,
        sample,
        pending: Vec::new(),
        superblocks,
        devices: bdevs
            .iter()
            .map(|(&key, bdev)| (bdev.mapping, key))
            .collect(),
        kinds: FxHashMap::default(),
        opened: FxHashSet::default(),
        index: References::default(),
    };
    scan.descriptors(tasks);
    scan.directories(tasks);
    scan.address_spaces(tasks);
    scan.registered_rings(tasks);
    scan.read_pending();
    scan.index
}

impl<'a> Scan<'a> {
    pub fn add(&mut self, target: Target, held: Held, path: Option<Location>) {
        self.add_open(target, held, path, false);
    }

    fn add_open(&mut self, target: Target, held: Held, path: Option<Location>, writes: bool) {
        let found = Reference {
            writes,
            ..Reference::new(Referrer::Task(held.task.clone(), held.via), held.file, path)
        };
        self.index.entry(target).or_default().push(found);
    }

    /// Adds a reference to the `struct path` whose members these are.
    pub fn add_path(&mut self, held: Held, [vfsmount, dentry]: [Word; 2]) {
        let path = self.location(vfsmount, dentry);
        if vfsmount.address().is_plausible() {
            self.add(Target::Mount(path.mount), held, Some(path));
        }
    }

    fn location(&self, vfsmount: Word, dentry: Word) -> Location {
        let mount = vfsmount
            .address()
            .container(self.kernel.layout.mount_vfsmount);
        Location {
            mount,
            dentry: dentry.address(),
        }
    }

    fn directories(&mut self, tasks: &'a [Arc<Task>]) {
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

    fn descriptors(&mut self, tasks: &'a [Arc<Task>]) {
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
            let batch: Vec<_> = pieces.by_ref().take(BATCH / 16).collect();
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
            self.read_pending();
        }
    }

    fn address_spaces(&mut self, tasks: &'a [Arc<Task>]) {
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
            self.pending.extend(held);
            let mut cut = BTreeSet::new();
            let files = mappings::files(self.kernel, spaces, &mut cut);
            // A process that has exited or run another program has no use for that address space.
            let still_has = |&index: &usize| {
                self.kernel
                    .pointer(tasks[index].id, &[self.kernel.layout.task_mm])
                    == Some(spaces[index])
            };
            if cut.iter().any(still_has) {
                self.kernel.note(Gap::Mappings);
            }
            for (index, file) in files {
                if file != programs[index] {
                    self.pending.push(Held {
                        task: tasks[index],
                        via: Via::Mapping,
                        file,
                    });
                }
            }
            self.read_pending();
        }
    }

    /// A thread can register a ring with itself and close its descriptor.
    fn registered_rings(&mut self, tasks: &'a [Arc<Task>]) {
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
            self.pending.extend(files.map(|file| Held {
                task,
                via: Via::IoUring(None),
                file,
            }));
        }
    }

    fn read_pending(&mut self) {
        for _ in 0..MAX_NESTING {
            let mut files = std::mem::take(&mut self.pending);
            files.retain(|held| held.file.is_plausible());
            for batch in files.chunks(BATCH) {
                self.read_files(batch);
            }
        }
    }

    fn read_files(&mut self, files: &[Held<'a>]) {
        let layout = &self.kernel.layout;
        let addresses: Vec<_> = files.iter().map(|held| held.file).collect();
        let members = [
            layout.file_vfsmount,
            layout.file_dentry,
            layout.file_mapping,
            layout.file_mode,
            layout.file_private,
        ];
        let rows = self.kernel.rows(&addresses, members);
        self.learn_mounts(
            rows.iter()
                .flatten()
                .map(|row| self.location(row[0], row[1]).mount)
                .collect(),
        );

        let mut devices = Vec::new();
        let mut carriers: FxHashMap<u32, Vec<Carrier>> = FxHashMap::default();
        for (&held, row) in files.iter().zip(rows) {
            let Some([vfsmount, dentry, mapping, mode, private]) = row else {
                continue;
            };
            let path = self.location(vfsmount, dentry);
            let Some(&MountKind { magic, attachment }) = self.kinds.get(&path.mount) else {
                continue;
            };
            let opened = mode.u32() & FMODE_PATH == 0;
            if let Some(&device) = self.devices.get(&mapping.address()).filter(|_| opened) {
                self.add(Target::Device(device), held, Some(path));
            }
            let may_carry = magic == magic::NSFS
                || opened && matches!(magic, magic::SOCKET | magic::ANON_INODE | magic::PROC);
            if may_carry && self.opened.insert((held.task.id, held.file)) {
                let carrier = Carrier {
                    held,
                    path,
                    private: private.address(),
                };
                carriers.entry(magic).or_default().push(carrier);
            }
            if attachment != Attachment::Internal {
                let writes = mode.u32() & FMODE_WRITE != 0;
                self.add_open(Target::Mount(path.mount), held, Some(path), writes);
                if opened && !self.connections.is_empty() && private.address().is_plausible() {
                    devices.push((held, private.address()));
                }
            } else if held.via == Via::Mapping {
                self.add_overlay_path(held);
            }
        }
        for (magic, carriers) in carriers {
            self.look_into(magic, &carriers);
        }
        self.find_daemons(&devices);
    }

    /// The private data of an open `/dev/fuse` points to its connection.
    fn find_daemons(&mut self, files: &[(Held, Address)]) {
        if files.is_empty() {
            return;
        }
        let member = self.kernel.modules.fuse().device_connection.unwrap_or(0);
        let data: Vec<_> = files.iter().map(|&(_, data)| data).collect();
        for (&(held, _), connection) in files.iter().zip(self.kernel.pointers(&data, member)) {
            for filesystem in self
                .connections
                .get(&connection)
                .cloned()
                .unwrap_or_default()
            {
                let via = Via::Serving(held.via.fd());
                self.add(Target::Connection(filesystem), Held { via, ..held }, None);
            }
        }
    }

    /// Since 6.7 a mapping through an overlay names the layer, and has the overlay's path beside.
    fn add_overlay_path(&mut self, held: Held) {
        let layout = &self.kernel.layout;
        let path = layout
            .backing_file_path
            .and_then(|path| self.kernel.row(held.file, [path, path + 8]));
        let Some([vfsmount, dentry]) = path else {
            return;
        };
        let mount = self.location(vfsmount, dentry).mount;
        self.learn_mounts(vec![mount]);
        // An ordinary file has no such member, and what lies there is another's.
        if self
            .kinds
            .get(&mount)
            .is_some_and(|kind| kind.magic == magic::OVERLAY)
        {
            self.add_path(held, [vfsmount, dentry]);
        }
    }

    fn learn_mounts(&mut self, mut mounts: Vec<Address>) {
        let layout = &self.kernel.layout;
        mounts.dedup();
        mounts.retain(|mount| !self.kinds.contains_key(mount));
        mounts.sort_unstable();
        mounts.dedup();
        for (&mount, row) in mounts.iter().zip(
            self.kernel
                .rows(&mounts, [layout.mount_superblock, layout.mount_namespace]),
        ) {
            let Some([superblock, namespace]) = row else {
                continue;
            };
            if let Some(superblock) = self.superblocks.get(superblock.address()) {
                self.kinds.insert(
                    mount,
                    MountKind {
                        magic: superblock.magic,
                        attachment: attachment(namespace.address()),
                    },
                );
            }
        }
    }
}

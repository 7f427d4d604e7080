//! Everything that the node's threads refer to. Nothing here calls into a filesystem.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_model::census::{Attachment, Location, Target, Task, Via};
use tracer_model::{DeviceKey, Gap};

use super::References;
use super::index::{Index, Wanted};
use crate::collect::census::context::Context;
use crate::collect::census::mounts::attachment;
use crate::collect::census::superblocks::{Superblocks, magic};
use crate::kernel::{Address, Kernel, Pointer, Word};

/// Such a file only names its inode, and has not opened the device:
/// <https://github.com/torvalds/linux/blob/v6.12/include/linux/fs.h>.
const FMODE_PATH: u32 = 0x4000;
const FMODE_WRITE: u32 = 2;
/// Files wait for their batch; this many are read at a time.
pub(super) const BATCH: usize = 2048;
/// How deep files are followed inside one another, as in a socket sent over a socket.
const MAX_NESTING: usize = 16;

/// A file, and how a task has it.
#[derive(Clone, Copy)]
pub(super) struct Held<'a> {
    pub task: &'a Arc<Task>,
    pub via: Via,
    pub file: Address,
}

/// The same, once it is known what the file is.
#[derive(Clone, Copy)]
pub(super) struct Use<'a> {
    pub held: Held<'a>,
    pub path: Option<Location>,
    pub writes: bool,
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
    is_internal: bool,
    is_wanted: bool,
    has_wanted_file: bool,
}

impl MountKind {
    fn may_carry(self) -> bool {
        use magic::{ANON_INODE, NSFS, PROC, SOCKET};
        matches!(self.magic, NSFS | SOCKET | ANON_INODE | PROC)
    }

    /// Whether a file of such a mount is worth a closer look, unless devices are looked for.
    fn matters(self, via: Via) -> bool {
        self.is_wanted
            || self.has_wanted_file
            || self.may_carry()
            || self.is_internal && via == Via::Mapping
    }
}

pub(super) struct Scan<'a> {
    pub kernel: &'a Kernel,
    /// Any mount namespace, by which to recognise others.
    pub sample: Address,
    /// Files found but not yet read.
    pub pending: Vec<Held<'a>>,
    /// How many files the pending ones are inside of.
    nesting: usize,
    wanted: &'a Wanted,
    superblocks: &'a Superblocks,
    devices: FxHashMap<Address, DeviceKey>,
    /// The filesystems of each FUSE connection.
    connections: FxHashMap<Address, Vec<Address>>,
    kinds: FxHashMap<Address, Option<MountKind>>,
    /// The carriers that have lately been looked into, since sockets can carry each other.
    opened: FxHashSet<(Address, Address)>,
    /// Those on the filesystem of the wanted file, until their inodes have been read.
    candidates: Vec<Use<'a>>,
    index: Index,
}

pub(in crate::collect::census) fn of_tasks(
    context: &Context,
    tasks: &[Arc<Task>],
    wanted: &Wanted,
) -> References {
    let (kernel, superblocks) = (context.kernel, &context.superblocks);
    let mut connections: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for filesystem in superblocks.of_kind(magic::FUSE) {
        if let Some(connection) = kernel.fuse_connection(filesystem) {
            connections.entry(connection).or_default().push(filesystem);
        }
    }
    let devices = context.bdevs.iter().filter(|_| wanted.devices);
    let mut scan = Scan {
        connections,
        kernel,
        sample: context.init_namespace,
        pending: Vec::new(),
        nesting: 0,
        wanted,
        superblocks,
        devices: devices.map(|(&key, bdev)| (bdev.mapping, key)).collect(),
        kinds: FxHashMap::default(),
        opened: FxHashSet::default(),
        candidates: Vec::new(),
        index: Index::default(),
    };
    scan.descriptors(tasks);
    scan.read_pending();
    scan.directories(tasks);
    scan.address_spaces(tasks);
    scan.registered_rings(tasks);
    scan.read_pending();
    if scan.index.is_cut {
        kernel.note(Gap::TooManyUsers);
    }
    scan.index.references
}

impl<'a> Scan<'a> {
    pub fn add(&mut self, target: Target, held: Held, path: Option<Location>) {
        let writes = false;
        self.index.add(target, Use { held, path, writes });
    }

    /// Adds a reference to the `struct path` whose members these are.
    pub fn add_path(&mut self, held: Held<'a>, [vfsmount, dentry]: [Word; 2]) {
        self.add_to_mount(held, self.location(vfsmount, dentry), false);
    }

    fn add_to_mount(&mut self, held: Held<'a>, at: Location, writes: bool) {
        let Some(kind) = self.kind_of(at.mount) else {
            return;
        };
        let path = Some(at);
        if kind.is_wanted {
            self.index
                .add(Target::Mount(at.mount), Use { held, path, writes });
        }
        if kind.has_wanted_file {
            self.candidates.push(Use { held, path, writes });
        }
    }

    fn location(&self, vfsmount: Word, dentry: Word) -> Location {
        Location {
            mount: self.mount_of(vfsmount.address()),
            dentry: dentry.address(),
        }
    }

    fn mount_of(&self, vfsmount: Address) -> Address {
        vfsmount.container(self.kernel.layout.mount_vfsmount)
    }

    pub fn hold_all(&mut self, files: impl IntoIterator<Item = Held<'a>>) {
        for held in files {
            self.pending.push(held);
            self.read_if_many();
        }
    }

    pub fn read_if_many(&mut self) {
        if self.pending.len() >= BATCH {
            self.read_pending();
        }
    }

    /// And then the files that those carry.
    fn read_pending(&mut self) {
        let nesting = self.nesting;
        if nesting == 0 && self.opened.len() > BATCH {
            self.opened.clear();
        }
        while !self.pending.is_empty() {
            let mut files = std::mem::replace(&mut self.pending, Vec::with_capacity(2 * BATCH));
            self.nesting += 1;
            files.retain(|held| held.file.is_plausible() && self.nesting <= MAX_NESTING);
            self.keep_those_that_matter(&mut files);
            self.read_files(&files);
        }
        self.nesting = nesting;
        self.pick_wanted_file();
    }

    /// Nearly every file is ruled out by its mount. A device's node can be on any.
    fn keep_those_that_matter(&mut self, files: &mut Vec<Held<'a>>) {
        if self.wanted.devices || !self.connections.is_empty() {
            return;
        }
        let addresses: Vec<_> = files.iter().map(|held| held.file).collect();
        let vfsmounts = self
            .kernel
            .pointers(&addresses, self.kernel.layout.file_vfsmount);
        let (mut vfsmounts, mut last) = (vfsmounts.into_iter(), (Address::NULL, None));
        files.retain(|held| {
            if let Some(vfsmount) = vfsmounts.next().filter(|&it| it != last.0) {
                last = (vfsmount, self.kind_of(self.mount_of(vfsmount)));
            }
            last.1.is_some_and(|kind| kind.matters(held.via))
        });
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
        let mut devices = Vec::new();
        let mut carriers: FxHashMap<u32, Vec<Carrier>> = FxHashMap::default();
        for (&held, row) in files.iter().zip(self.kernel.rows(&addresses, members)) {
            let Some([vfsmount, dentry, mapping, mode, private]) = row else {
                continue;
            };
            let path = self.location(vfsmount, dentry);
            let Some(kind) = self.kind_of(path.mount) else {
                continue;
            };
            let opened = mode.u32() & FMODE_PATH == 0;
            if let Some(&device) = self.devices.get(&mapping.address()).filter(|_| opened) {
                self.add(Target::Device(device), held, Some(path));
            }
            let may_carry = kind.magic == magic::NSFS || opened && kind.may_carry();
            if may_carry && self.opened.insert((held.task.id, held.file)) {
                let carrier = Carrier {
                    held,
                    path,
                    private: private.address(),
                };
                carriers.entry(kind.magic).or_default().push(carrier);
            }
            if !kind.is_internal {
                self.add_to_mount(held, path, mode.u32() & FMODE_WRITE != 0);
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

    fn pick_wanted_file(&mut self) {
        let (Some(file), uses) = (self.wanted.file, std::mem::take(&mut self.candidates)) else {
            return;
        };
        let dentries = uses.iter().filter_map(|it| Some(it.path?.dentry));
        let member = self.kernel.layout.dentry_inode;
        let inodes = self.kernel.pointers(&dentries.collect::<Vec<_>>(), member);
        for (found, _) in uses.into_iter().zip(inodes).filter(|it| it.1 == file.inode) {
            self.index.add(Target::File(file.dentry), found);
        }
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
    fn add_overlay_path(&mut self, held: Held<'a>) {
        let layout = &self.kernel.layout;
        let path = layout
            .backing_file_path
            .and_then(|path| self.kernel.row(held.file, [path, path + 8]));
        let Some([vfsmount, dentry]) = path else {
            return;
        };
        // An ordinary file has no such member, and what lies there is another's.
        let kind = self.kind_of(self.mount_of(vfsmount.address()));
        if kind.is_some_and(|kind| kind.magic == magic::OVERLAY) {
            self.add_path(held, [vfsmount, dentry]);
        }
    }

    /// `None` for what is no mount.
    fn kind_of(&mut self, mount: Address) -> Option<MountKind> {
        let (kernel, wanted) = (self.kernel, self.wanted);
        let read = || {
            let members = [
                kernel.layout.mount_superblock,
                kernel.layout.mount_namespace,
            ];
            let [filesystem, namespace] = kernel.row(mount, members)?.map(Word::address);
            Some(MountKind {
                magic: self.superblocks.get(filesystem)?.magic,
                is_internal: attachment(namespace) == Attachment::Internal,
                is_wanted: wanted.has_mount(mount, filesystem),
                has_wanted_file: wanted.file.is_some_and(|it| it.filesystem == filesystem),
            })
        };
        let kind = mount.is_plausible().then(|| self.kinds.entry(mount));
        *kind?.or_insert_with(read)
    }
}

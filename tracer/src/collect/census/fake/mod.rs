//! A node for tests: one map with a filesystem on it, staged as kubelet would, in fake memory.

mod life;
mod memory;

use std::fs;
use std::sync::MutexGuard;
use std::time::{Duration, Instant};

pub use life::Directory;
pub use memory::Pages;
use tracer_model::census::{Census, Device};
use tracer_model::plan::Held;
use tracer_model::{DeviceNumber, Subject};

use super::superblocks::magic;
use super::{NodeChoice, NodeSummary, RiskPrefilter, Scope, Sources, Sysfs};
use crate::collect::{Collector, NodeSettings};
use crate::kernel::layout::Layout;
use crate::kernel::{Address, Kernel, Pointer};

pub const NUMBER: DeviceNumber = DeviceNumber {
    major: 253,
    minor: 3,
};
pub const STAGING: &str = "/var/lib/kubelet/plugins/kubernetes.io/csi/pv/pvc-1/globalmount";
const PACKED_NUMBER: u64 = 253 << 20 | 3;
const SB_BORN: u64 = 1 << 29;

/// A namespace, its root mount, and its mount of the volume.
#[derive(Clone, Copy, Debug, Default)]
pub struct Space {
    pub address: Address,
    pub root: Address,
    pub volume: Address,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Propagation {
    Private,
    Slave,
}

pub struct FakeNode {
    pub layout: Layout,
    pub own: Space,
    /// The superblock on the map.
    pub filesystem: Address,
    pub bdev: Address,
    memory: memory::Shared,
    sysfs: tempfile::TempDir,
    root_filesystem: Address,
    /// The root directories of the two filesystems, and the one that the volume is mounted on.
    directories: [Address; 3],
    /// `/data`, and the root of a container with its own `data`.
    other_directories: [Address; 3],
    ids: u64,
}

impl FakeNode {
    pub fn new() -> Self {
        Self::with(memory::layout())
    }

    fn with(layout: Layout) -> Self {
        let mut node = Self {
            layout,
            own: Space::default(),
            filesystem: Address::NULL,
            bdev: Address::NULL,
            memory: memory::Shared::default(),
            sysfs: tempfile::tempdir().unwrap(),
            root_filesystem: Address::NULL,
            directories: [Address::NULL; 3],
            other_directories: [Address::NULL; 3],
            ids: 0,
        };
        node.root_filesystem = node.superblock(0xef53);
        node.filesystem = node.superblock(0xef53);
        node.add_device();
        node.pages().set(
            node.root_filesystem,
            &[(node.layout.superblock_device, 8 << 20)],
        );
        let root = node.dentry(None, "/");
        let staging = STAGING
            .split('/')
            .skip(1)
            .fold(root, |parent, name| node.dentry(Some(parent), name));
        node.directories = [root, node.dentry(None, "/"), staging];
        let container = node.dentry(Some(root), "container");
        node.other_directories = [
            node.dentry(Some(root), "data"),
            container,
            node.dentry(Some(container), "data"),
        ];
        node.own = node.namespace(&[(node.layout.mount_group, 1)]);
        node.task(0, "swapper", Address::NULL);
        node.task(1, "init", node.own.address);
        node
    }

    /// With a private copy in the namespace of pid 70, and no mount on the node.
    pub fn leaked() -> Self {
        let mut node = Self::new();
        node.copy(70, Propagation::Private);
        node.unmount(node.own.volume, false);
        node
    }

    pub fn pages(&self) -> MutexGuard<'_, Pages> {
        self.memory.0.lock().unwrap()
    }

    fn make(&self, members: &[(u32, u64)], lists: &[u32]) -> Address {
        let mut pages = self.pages();
        let address = pages.allocate();
        pages.set(address, members);
        for &list in lists {
            pages.empty_list(address.member(list));
        }
        address
    }

    fn superblock(&self, magic: u32) -> Address {
        let (layout, name) = (&self.layout, self.pages().string("ext4"));
        let kind = self.make(&[(layout.fs_type_name, name.0)], &[]);
        let members = [
            (layout.superblock_magic, magic.into()),
            (layout.superblock_type, kind.0),
            (layout.superblock_active, 1),
            (layout.superblock_flags, SB_BORN),
        ];
        let address = self.make(
            &members,
            &[
                layout.superblock_link,
                layout.superblock_mounts,
                layout.superblock_inodes,
            ],
        );
        if self.root_filesystem != Address::NULL {
            self.pages().append(
                self.root_filesystem.member(layout.superblock_link),
                address.member(layout.superblock_link),
            );
        }
        address
    }

    fn add_device(&mut self) {
        let (layout, owner) = (&self.layout, self.superblock(magic::BDEV));
        let members = [
            (layout.bdev_device, PACKED_NUMBER),
            (layout.bdev_openers, 1),
            (layout.bdev_inode + layout.inode_hashed, owner.0),
        ];
        self.bdev = self.make(&members, &[]);
        let mut pages = self.pages();
        pages.append(
            owner.member(layout.superblock_inodes),
            self.bdev.member(layout.bdev_inode + layout.inode_link),
        );
        pages.set(
            self.filesystem,
            &[
                (layout.superblock_bdev, self.bdev.0),
                (layout.superblock_device, PACKED_NUMBER),
            ],
        );
        pages.put(self.filesystem.member(layout.superblock_name), b"dm-3");
        let directory = self.in_sysfs();
        fs::create_dir_all(directory.join("dm")).unwrap();
        fs::create_dir_all(self.filesystem_in_sysfs()).unwrap();
        fs::write(directory.join("dev"), format!("{NUMBER}\n")).unwrap();
        fs::write(directory.join("dm/name"), "data\n").unwrap();
    }

    fn dentry(&self, parent: Option<Address>, name: &str) -> Address {
        let (layout, text) = (&self.layout, self.pages().string(name));
        let inode = self.make(&[(layout.inode_number, text.0 & 0xffff_ffff)], &[]);
        let address = self.make(
            &[
                (layout.dentry_inode, inode.0),
                (layout.dentry_superblock, self.root_filesystem.0),
                (layout.dentry_name, text.0),
                (layout.dentry_name_length, name.len() as u64),
                (layout.dentry_hashed, text.0),
            ],
            &[],
        );
        self.pages().set(
            address,
            &[(layout.dentry_parent, parent.unwrap_or(address).0)],
        );
        address
    }

    fn mount(
        &mut self,
        filesystem: Address,
        root: Address,
        namespace: Address,
        on: Option<(Address, Address)>,
    ) -> Address {
        self.ids += 1;
        let layout = &self.layout;
        let members = [
            (layout.mount_serial, self.ids << 32),
            (layout.mount_id, self.ids),
            (layout.mount_superblock, filesystem.0),
            (layout.mount_root, root.0),
            (layout.mount_namespace, namespace.0),
        ];
        let address = self.make(&members, &[layout.mount_children, layout.mount_child_link]);
        let (parent, mountpoint) = on.unwrap_or((address, root));
        let mut pages = self.pages();
        pages.set(
            address,
            &[
                (layout.mount_parent, parent.0),
                (layout.mount_mountpoint, mountpoint.0),
            ],
        );
        pages.append(
            filesystem.member(layout.superblock_mounts),
            address.member(layout.mount_superblock_link),
        );
        if on.is_some() {
            pages.append(
                parent.member(layout.mount_children),
                address.member(layout.mount_child_link),
            );
        }
        address
    }

    /// With the volume staged.
    fn namespace(&mut self, of_root: &[(u32, u64)]) -> Space {
        let space = self.empty_namespace(self.directories[0], of_root);
        Space {
            volume: self.copy_volume(space, Directory::Staging),
            ..space
        }
    }

    fn empty_namespace(&mut self, top: Address, of_root: &[(u32, u64)]) -> Space {
        let layout = self.layout.clone();
        let address = self.make(
            &[
                (layout.namespace_serial, self.ids + 1),
                (layout.namespace_inode, 4_026_531_841 + self.ids),
                (layout.namespace_mounts, 2),
            ],
            &[],
        );
        let root = self.mount(self.root_filesystem, top, address, None);
        self.pages().set(root, of_root);
        self.pages()
            .set(address, &[(layout.namespace_root, root.0)]);
        Space {
            address,
            root,
            volume: Address::NULL,
        }
    }

    /// A process that works in its namespace's root directory.
    pub fn task(&self, pid: u32, command: &str, namespace: Address) -> Address {
        let layout = &self.layout;
        let root = self
            .pages()
            .get(namespace.member(layout.namespace_root))
            .unwrap_or_default()
            .member(layout.mount_vfsmount);
        let directory = self.directories[0];
        let fs = self.make(
            &[
                (layout.fs_root, root.0),
                (layout.fs_root + 8, directory.0),
                (layout.fs_cwd, root.0),
                (layout.fs_cwd + 8, directory.0),
            ],
            &[],
        );
        let ids = self.make(&[(layout.pid_numbers, pid.into())], &[]);
        let proxy = self.make(&[(layout.nsproxy_namespace, namespace.0)], &[]);
        let task = self.make(
            &[
                (layout.task_tgid, pid.into()),
                (layout.task_tid, pid.into()),
                (layout.task_nsproxy, proxy.0),
                (layout.task_fs, fs.0),
            ],
            &[layout.task_link],
        );
        let mut pages = self.pages();
        pages.set(
            task,
            &[(layout.task_leader, task.0), (layout.task_pid, ids.0)],
        );
        pages.put(task.member(layout.task_command), command.as_bytes());
        match pages.current_task {
            Address::NULL => pages.current_task = task,
            first => pages.append(
                first.member(layout.task_link),
                task.member(layout.task_link),
            ),
        }
        task
    }

    /// A namespace with a copy of the node's mounts, and one process.
    pub fn copy(&mut self, pid: u32, propagation: Propagation) -> Space {
        let master = if propagation == Propagation::Slave {
            self.own.root.0
        } else {
            0
        };
        let space = self.namespace(&[(self.layout.mount_master, master)]);
        self.task(pid, "holder", space.address);
        space
    }

    /// Mounts something else on a directory of this mount of the volume.
    pub fn mount_below(&mut self, space: Space) {
        let directory = self.dentry(Some(self.directories[1]), "below");
        self.mount(
            self.root_filesystem,
            self.directories[0],
            space.address,
            Some((space.volume, directory)),
        );
    }

    /// Gives every census a gap: the node's root has children that cannot be listed.
    pub fn mount_circle(&mut self) {
        let on = Some((self.own.root, self.directories[2]));
        let [first, _] = [(); 2].map(|()| {
            self.mount(
                self.root_filesystem,
                self.directories[0],
                self.own.address,
                on,
            )
        });
        let link = first.member(self.layout.mount_child_link);
        self.pages().set(link, &[(0, link.0)]);
    }

    /// Chains these mounts on the record of their directory, by which an unmount's copies are found.
    pub fn chain_on_mountpoint(&self, mounts: &[Address]) {
        let (layout, mut pages) = (&self.layout, self.pages());
        let record = pages.allocate();
        let neighbours = layout.groups.neighbours.get().unwrap();
        let mut last = record.member(neighbours.mountpoint_mounts);
        for &mount in mounts {
            let link = mount.member(neighbours.mount_mountpoint_link);
            pages.set(mount, &[(neighbours.mount_mountpoint_record, record.0)]);
            pages.set(last, &[(0, link.0)]);
            last = link;
        }
    }

    /// Takes the mount out of its namespace. Unless it is `in_use`, it is freed too.
    pub fn unmount(&self, mount: Address, in_use: bool) {
        let (layout, mut pages) = (&self.layout, self.pages());
        pages.unlink(mount.member(layout.mount_child_link));
        pages.set(
            mount,
            &[
                (layout.mount_namespace, 0),
                (layout.mount_parent, mount.0),
                (layout.mount_mountpoint, self.directories[1].0),
            ],
        );
        if !in_use {
            pages.unlink(mount.member(layout.mount_superblock_link));
        }
    }

    /// Gives the task one open file, at fd 3: the volume's root by `mount`, or else the device.
    /// Returns the descriptor's slot.
    pub fn open(&self, task: Address, mount: Option<Address>) -> Address {
        let layout = &self.layout;
        let mapping = if mount.is_some() {
            0
        } else {
            self.bdev.member(layout.bdev_inode + layout.inode_data).0
        };
        let vfsmount = mount.unwrap_or(self.own.root).member(layout.mount_vfsmount);
        let file = self.make(
            &[
                (layout.file_vfsmount, vfsmount.0),
                (layout.file_dentry, self.directories[1].0),
                (layout.file_mapping, mapping),
            ],
            &[],
        );
        let slots = self.make(&[(3 * 8, file.0)], &[]);
        let table = self.make(
            &[(layout.fd_table_files, slots.0), (layout.fd_table_size, 64)],
            &[],
        );
        let files = self.make(&[(layout.files_table, table.0)], &[]);
        self.pages().set(task, &[(layout.task_files, files.0)]);
        slots.member(3 * 8)
    }

    pub fn set_open_count(&self, count: u32) {
        self.pages()
            .set(self.bdev, &[(self.layout.bdev_openers, count.into())]);
    }

    fn kernel(&self) -> Kernel {
        Kernel::new(Box::new(self.memory.clone()), self.layout.clone())
    }

    pub fn collector(&self) -> Collector {
        let (sysfs, root) = (Sysfs::new(self.sysfs.path()), self.sysfs.path().into());
        Collector::new(self.kernel(), sysfs, root, NodeSettings::default())
    }

    fn with_sources<T>(&self, look: impl FnOnce(&Sources) -> T) -> T {
        let mut sysfs = Sysfs::new(self.sysfs.path());
        sysfs.refresh();
        look(&Sources {
            kernel: &self.kernel(),
            sysfs: &sysfs,
            node: NodeChoice::default(),
            root: self.sysfs.path(),
        })
    }

    /// The map's directory in sysfs.
    pub fn in_sysfs(&self) -> std::path::PathBuf {
        self.sysfs.path().join("class/block/dm-3")
    }

    /// Ends the filesystem, and with it the map's one open.
    pub fn end_filesystem(&self) {
        self.pages()
            .unlink(self.filesystem.member(self.layout.superblock_link));
        self.set_open_count(0);
        // It is kept, so that the next gets another inode, as in sysfs.
        let aside = self.sysfs.path().join(format!("ended-{}", self.ids));
        fs::rename(self.filesystem_in_sysfs(), aside).unwrap();
    }

    pub fn end_task(&self, task: Address) {
        self.pages().unlink(task.member(self.layout.task_link));
        self.pages().set(task, &[(self.layout.task_pid, 0)]);
    }

    pub fn census(&self) -> Census {
        self.with_sources(|sources| {
            let subjects = [Subject::Device(
                sources.sysfs.by_number(NUMBER).unwrap().key,
            )];
            // Doubt is given up after a few passes, which keeps the damaged cases quick.
            let deadline = Instant::now() + Duration::from_millis(5);
            super::take(sources, &subjects, Scope::Holders, deadline)
        })
    }

    pub fn passes_the_prefilter(&self) -> bool {
        self.with_sources(|sources| {
            let (summary, mut prefilter) = (
                NodeSummary::take(sources, false),
                RiskPrefilter::new(sources.kernel),
            );
            (summary.devices.values()).all(|device| prefilter.clears(&device.mounts))
        })
    }
}

pub fn device(census: &Census) -> &Device {
    census
        .devices
        .values()
        .next()
        .expect("the census should have the map")
}

/// The map, as a plan takes it.
pub fn held(census: &Census) -> Held<'_> {
    Held::of(census, Subject::Device(device(census).info.key)).unwrap()
}

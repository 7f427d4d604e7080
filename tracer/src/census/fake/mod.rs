//! A node for tests: one map with a filesystem on it, staged as kubelet would, in fake memory.

mod memory;

use std::fs;
use std::sync::MutexGuard;
use std::time::{Duration, Instant};

pub use memory::Pages;

use super::superblocks::magic;
use super::{Catalog, Census, Device, NodeChoice, Scope, Screen, Sources, Survey};
use crate::kernel::layout::Layout;
use crate::kernel::{Address, DeviceNumber, Kernel};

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
    pub at: Layout,
    pub own: Space,
    /// The superblock on the map.
    pub filesystem: Address,
    pub bdev: Address,
    memory: memory::Shared,
    sysfs: tempfile::TempDir,
    root_filesystem: Address,
    /// The root directories of the two filesystems, and the one that the volume is mounted on.
    directories: [Address; 3],
    ids: u64,
}

impl FakeNode {
    pub fn new() -> Self {
        let mut node = Self {
            at: memory::layout(),
            own: Space::default(),
            filesystem: Address::NULL,
            bdev: Address::NULL,
            memory: memory::Shared::default(),
            sysfs: tempfile::tempdir().unwrap(),
            root_filesystem: Address::NULL,
            directories: [Address::NULL; 3],
            ids: 0,
        };
        node.root_filesystem = node.superblock(0xef53);
        node.filesystem = node.superblock(0xef53);
        node.add_device();
        let root = node.dentry(None, "/");
        let staging = STAGING
            .split('/')
            .skip(1)
            .fold(root, |parent, name| node.dentry(Some(parent), name));
        node.directories = [root, node.dentry(None, "/"), staging];
        node.own = node.namespace(&[(node.at.mount_group, 1)]);
        node.task(0, "swapper", Address::NULL);
        node.task(1, "init", node.own.address);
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
        let (at, name) = (&self.at, self.pages().string("ext4"));
        let kind = self.make(&[(at.fs_type_name, name.0)], &[]);
        let members = [
            (at.superblock_magic, magic.into()),
            (at.superblock_type, kind.0),
            (at.superblock_active, 1),
            (at.superblock_flags, SB_BORN),
        ];
        let address = self.make(
            &members,
            &[
                at.superblock_link,
                at.superblock_mounts,
                at.superblock_inodes,
            ],
        );
        if self.root_filesystem != Address::NULL {
            self.pages().append(
                self.root_filesystem.member(at.superblock_link),
                address.member(at.superblock_link),
            );
        }
        address
    }

    fn add_device(&mut self) {
        let (at, owner) = (&self.at, self.superblock(magic::BDEV));
        let members = [
            (at.bdev_device, PACKED_NUMBER),
            (at.bdev_openers, 1),
            (at.bdev_inode + at.inode_hashed, owner.0),
        ];
        self.bdev = self.make(&members, &[]);
        let mut pages = self.pages();
        pages.append(
            owner.member(at.superblock_inodes),
            self.bdev.member(at.bdev_inode + at.inode_link),
        );
        pages.set(
            self.filesystem,
            &[
                (at.superblock_bdev, self.bdev.0),
                (at.superblock_device, PACKED_NUMBER),
            ],
        );
        let directory = self.sysfs.path().join("class/block/dm-3");
        fs::create_dir_all(directory.join("dm")).unwrap();
        fs::write(directory.join("dev"), format!("{NUMBER}\n")).unwrap();
        fs::write(directory.join("dm/name"), "data\n").unwrap();
    }

    fn dentry(&self, parent: Option<Address>, name: &str) -> Address {
        let (at, text) = (&self.at, self.pages().string(name));
        let address = self.make(
            &[
                (at.dentry_name, text.0),
                (at.dentry_name_length, name.len() as u64),
                (at.dentry_hashed, text.0),
            ],
            &[],
        );
        self.pages()
            .set(address, &[(at.dentry_parent, parent.unwrap_or(address).0)]);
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
        let at = &self.at;
        let members = [
            (at.mount_id, self.ids),
            (at.mount_serial, self.ids << 32),
            (at.mount_superblock, filesystem.0),
            (at.mount_root, root.0),
            (at.mount_namespace, namespace.0),
        ];
        let address = self.make(&members, &[at.mount_children, at.mount_child_link]);
        let (parent, mountpoint) = on.unwrap_or((address, root));
        let mut pages = self.pages();
        pages.set(
            address,
            &[
                (at.mount_parent, parent.0),
                (at.mount_mountpoint, mountpoint.0),
            ],
        );
        pages.append(
            filesystem.member(at.superblock_mounts),
            address.member(at.mount_superblock_link),
        );
        if on.is_some() {
            pages.append(
                parent.member(at.mount_children),
                address.member(at.mount_child_link),
            );
        }
        address
    }

    fn namespace(&mut self, of_root: &[(u32, u64)]) -> Space {
        let (at, [root, volume_root, staging]) = (self.at.clone(), self.directories);
        let address = self.make(
            &[
                (at.namespace_serial, self.ids + 1),
                (at.namespace_inode, 4_026_531_841 + self.ids),
                (at.namespace_mounts, 2),
            ],
            &[],
        );
        let root = self.mount(self.root_filesystem, root, address, None);
        self.pages().set(root, of_root);
        self.pages().set(address, &[(at.namespace_root, root.0)]);
        Space {
            address,
            root,
            volume: self.mount(self.filesystem, volume_root, address, Some((root, staging))),
        }
    }

    /// A process that works in its namespace's root directory.
    pub fn task(&self, pid: u32, command: &str, namespace: Address) -> Address {
        let at = &self.at;
        let root = self
            .pages()
            .get(namespace.member(at.namespace_root))
            .unwrap_or_default()
            .member(at.mount_vfsmount);
        let directory = self.directories[0];
        let fs = self.make(
            &[
                (at.fs_root, root.0),
                (at.fs_root + 8, directory.0),
                (at.fs_cwd, root.0),
                (at.fs_cwd + 8, directory.0),
            ],
            &[],
        );
        let proxy = self.make(&[(at.nsproxy_namespace, namespace.0)], &[]);
        let task = self.make(
            &[
                (at.task_tgid, pid.into()),
                (at.task_tid, pid.into()),
                (at.task_nsproxy, proxy.0),
                (at.task_fs, fs.0),
            ],
            &[at.task_link],
        );
        let mut pages = self.pages();
        pages.set(task, &[(at.task_leader, task.0)]);
        pages.put(task.member(at.task_command), command.as_bytes());
        match pages.current_task {
            Address::NULL => pages.current_task = task,
            first => pages.append(first.member(at.task_link), task.member(at.task_link)),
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
        let space = self.namespace(&[(self.at.mount_master, master)]);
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

    /// Takes the mount out of its namespace. Unless it is `in_use`, it is freed too.
    pub fn unmount(&self, mount: Address, in_use: bool) {
        let (at, mut pages) = (&self.at, self.pages());
        pages.unlink(mount.member(at.mount_child_link));
        pages.set(
            mount,
            &[
                (at.mount_namespace, 0),
                (at.mount_parent, mount.0),
                (at.mount_mountpoint, self.directories[1].0),
            ],
        );
        if !in_use {
            pages.unlink(mount.member(at.mount_superblock_link));
        }
    }

    /// Gives the task one open file, at fd 3: the volume's root by `mount`, or else the device.
    /// Returns the descriptor's slot.
    pub fn open(&self, task: Address, mount: Option<Address>) -> Address {
        let at = &self.at;
        let mapping = if mount.is_some() {
            0
        } else {
            self.bdev.member(at.bdev_inode + at.inode_data).0
        };
        let vfsmount = mount.unwrap_or(self.own.root).member(at.mount_vfsmount);
        let file = self.make(
            &[
                (at.file_vfsmount, vfsmount.0),
                (at.file_dentry, self.directories[1].0),
                (at.file_mapping, mapping),
            ],
            &[],
        );
        let slots = self.make(&[(3 * 8, file.0)], &[]);
        let table = self.make(&[(at.fd_table_files, slots.0), (at.fd_table_size, 64)], &[]);
        let files = self.make(&[(at.files_table, table.0)], &[]);
        self.pages().set(task, &[(at.task_files, files.0)]);
        slots.member(3 * 8)
    }

    pub fn set_open_count(&self, count: u32) {
        self.pages()
            .set(self.bdev, &[(self.at.bdev_openers, count.into())]);
    }

    fn with_sources<T>(&self, look: impl FnOnce(&Sources) -> T) -> T {
        let kernel = Kernel::new(Box::new(self.memory.clone()), self.at.clone());
        let mut catalog = Catalog::new(self.sysfs.path());
        catalog.refresh().unwrap();
        look(&Sources {
            kernel: &kernel,
            catalog: &catalog,
            node: &NodeChoice::default(),
        })
    }

    pub fn census(&self) -> Census {
        self.with_sources(|sources| {
            let subjects = [sources.catalog.by_number(NUMBER).unwrap().key];
            // Doubt is given up after a few passes, which keeps the damaged cases quick.
            let deadline = Instant::now() + Duration::from_millis(5);
            Census::take(sources, &subjects, Scope::Holders, deadline)
        })
    }

    pub fn passes_the_screen(&self) -> bool {
        self.with_sources(|sources| {
            let (survey, mut screen) = (Survey::take(sources), Screen::new(sources.kernel));
            (survey.devices.values()).all(|device| screen.clears(&device.mounts))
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

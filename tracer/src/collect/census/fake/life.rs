//! What workloads do to a fake node, one step at a time.

use std::fs;
use std::path::PathBuf;

use tracer_model::{MountId, NamespaceInode};

use super::{FakeNode, NUMBER, STAGING, Space, memory};
use crate::kernel::event::{Mount, Namespace};
use crate::kernel::{Address, Pointer};

/// Where the volume is mounted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Directory {
    Staging,
    /// `/data`, which is no volume directory.
    Plain,
    /// `/data` in a container.
    InContainer,
}

impl Directory {
    pub fn path(self) -> &'static str {
        match self {
            Self::Staging => STAGING,
            Self::Plain | Self::InContainer => "/data",
        }
    }
}

impl FakeNode {
    /// With nothing on the map. Without `unique_ids` it is like a kernel before 6.8.
    pub fn unmounted(unique_ids: bool) -> Self {
        let mut layout = memory::layout();
        if !unique_ids {
            layout.mount_serial = layout.mount_id;
        }
        let node = Self::with(layout);
        node.unmount(node.own.volume, false);
        node.end_filesystem();
        node
    }

    pub(super) fn filesystem_in_sysfs(&self) -> PathBuf {
        self.sysfs.path().join("fs/ext4/dm-3")
    }

    /// A new filesystem on the map, at the address of the last.
    pub fn start_filesystem(&mut self) {
        self.ids += 1;
        let link = self.layout.superblock_link;
        self.pages().append(
            self.root_filesystem.member(link),
            self.filesystem.member(link),
        );
        self.set_open_count(1);
        fs::create_dir(self.filesystem_in_sysfs()).unwrap();
    }

    /// A private namespace without the volume, its process, and what the probes would say of it.
    pub fn unshare(&mut self, pid: u32, is_container: bool) -> (Space, Address, Namespace) {
        let top = if is_container {
            self.other_directories[1]
        } else {
            self.directories[0]
        };
        let space = self.empty_namespace(top, &[]);
        let event = Namespace {
            serial: self.word(space.address, self.layout.namespace_serial),
            inode: self.inode_of(space),
            parent: self.inode_of(self.own),
            mounts: 1,
            result: 0,
        };
        (space, self.task(pid, "holder", space.address), event)
    }

    /// As a mount comes along with a new namespace, which does not count as a change.
    pub fn copy_volume(&mut self, space: Space, on: Directory) -> Address {
        let directory = match on {
            Directory::Staging => self.directories[2],
            Directory::Plain => self.other_directories[0],
            Directory::InContainer => self.other_directories[2],
        };
        self.mount(
            self.filesystem,
            self.directories[1],
            space.address,
            Some((space.root, directory)),
        )
    }

    /// Mounts the volume, and returns what the probes would say.
    pub fn mount_volume(&mut self, space: Space, on: Directory) -> Mount {
        let address = self.copy_volume(space, on);
        self.change(space);
        Mount {
            filesystem: self.filesystem,
            address,
            device: Some(NUMBER),
            id: MountId(self.word(address, self.layout.mount_id).try_into().unwrap()),
            namespace: self.inode_of(space),
            parent_group: (space.address == self.own.address).into(),
            result: 0,
        }
    }

    /// Where the collector finds this file of the node's.
    pub fn file(&self, path: &str) -> PathBuf {
        self.sysfs.path().join(path.trim_start_matches('/'))
    }

    /// As any mount or unmount in the namespace does.
    pub fn change(&mut self, space: Space) {
        self.ids += 1;
        self.pages()
            .set(space.address, &[(self.layout.namespace_changes, self.ids)]);
    }

    fn word(&self, structure: Address, member: u32) -> u64 {
        self.pages().get(structure.member(member)).unwrap().0
    }

    fn inode_of(&self, space: Space) -> NamespaceInode {
        NamespaceInode(
            self.word(space.address, self.layout.namespace_inode)
                .try_into()
                .unwrap(),
        )
    }
}

//! Mounts and the directories that they join, with the questions that need no further reading.

use rustc_hash::FxHashMap;

use super::Location;
use crate::kernel::{Address, MountId};

const MNT_LOCKED: u32 = 0x80_0000;
/// Deeper than any real stack or path; only a torn read makes a cycle.
const MAX_STEPS: usize = 1 << 17;
const MAX_PATH: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Attachment {
    Namespace(Address),
    /// Unmounted and still referred to, or not yet attached.
    #[default]
    Detached,
    /// Made by the kernel for its own use, such as a layer of an overlay.
    Internal,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Mount {
    pub id: MountId,
    /// Never reused from Linux 6.8; before, the id again.
    pub serial: u64,
    pub filesystem: Address,
    /// The directory of the filesystem that it shows.
    pub root: Address,
    /// Itself, at the top of a tree.
    pub parent: Address,
    /// The directory, in the parent's filesystem, that it covers.
    pub mountpoint: Address,
    pub attachment: Attachment,
    /// Its peer group, or zero if it is not shared.
    pub group: u32,
    /// The mount of which it is a slave.
    pub master: Address,
    pub flags: u32,
    /// The first and last of the mounts attached to it.
    pub child_ends: Option<[Address; 2]>,
}

impl Mount {
    /// A locked mount came from a more privileged namespace, and cannot be unmounted alone.
    pub fn is_locked(&self) -> bool {
        self.flags & MNT_LOCKED != 0
    }
}

#[derive(Clone, Debug)]
pub struct Dentry {
    /// Itself, at a filesystem's root.
    pub parent: Address,
    pub name: Box<[u8]>,
    pub deleted: bool,
}

#[derive(Debug, Default)]
pub struct MountTable {
    pub mounts: FxHashMap<Address, Mount>,
    pub dentries: FxHashMap<Address, Dentry>,
    /// Only for the mounts whose children were asked for.
    pub children: FxHashMap<Address, Vec<Address>>,
}

impl MountTable {
    pub fn get(&self, mount: Address) -> Option<&Mount> {
        self.mounts.get(&mount)
    }

    pub fn children_of(&self, mount: Address) -> &[Address] {
        self.children.get(&mount).map_or(&[], Vec::as_slice)
    }

    fn climb(
        &self,
        start: Address,
        next: fn(&Mount) -> Address,
    ) -> impl Iterator<Item = (Address, &Mount)> {
        let entry = |address| Some((address, self.get(address)?));
        std::iter::successors(entry(start), move |&(at, mount)| {
            entry(next(mount)).filter(|(up, _)| *up != at)
        })
        .take(MAX_STEPS)
    }

    /// The mount, its parent, and so on to the top of its tree.
    pub fn lineage(&self, mount: Address) -> impl Iterator<Item = (Address, &Mount)> {
        self.climb(mount, |mount| mount.parent)
    }

    /// The peer groups whose mounts and unmounts reach this mount: its own, and its masters'.
    pub fn senders(&self, mount: Address) -> impl Iterator<Item = u32> {
        self.climb(mount, |mount| mount.master)
            .map(|(_, mount)| mount.group)
            .filter(|&group| group != 0)
    }

    /// The directory, its parent, and so on to its filesystem's root.
    pub fn directories(&self, dentry: Address) -> impl Iterator<Item = Address> {
        std::iter::successors(Some(dentry), |at| {
            Some(self.dentries.get(at)?.parent).filter(|up| up != at)
        })
        .take(MAX_PATH)
    }

    /// The names from `dentry` up to, and without, `top` or the filesystem's root.
    fn names(&self, dentry: Address, top: Address) -> impl Iterator<Item = &[u8]> {
        self.directories(dentry)
            .take_while(move |&at| at != top)
            .filter_map(|at| {
                self.dentries
                    .get(&at)
                    .filter(|found| found.parent != at)
                    .map(|found| &*found.name)
            })
    }

    /// The path from the top of the location's tree of mounts.
    pub fn path_of(&self, location: Location) -> Vec<u8> {
        let mut dentry = location.dentry;
        join(self.lineage(location.mount).flat_map(|(_, mount)| {
            self.names(std::mem::replace(&mut dentry, mount.mountpoint), mount.root)
        }))
    }

    /// Where the mount is, seen from the root of its namespace.
    pub fn path(&self, mount: Address) -> Vec<u8> {
        let dentry = self.get(mount).map(|found| found.root).unwrap_or_default();
        self.path_of(Location { mount, dentry })
    }

    /// The path of a file from the root of its own filesystem.
    pub fn path_within(&self, dentry: Address) -> Vec<u8> {
        let mut path = join(self.names(dentry, Address::NULL));
        if self
            .dentries
            .get(&dentry)
            .is_some_and(|found| found.deleted)
        {
            path.extend(b" (deleted)");
        }
        path
    }

    /// The mounts into which a walk down this one's path would be led on the way.
    pub fn covers_on_the_way(&self, address: Address) -> impl Iterator<Item = Address> {
        self.lineage(address)
            .filter(|(at, mount)| mount.parent != *at)
            .flat_map(move |(at, mount)| {
                let on_the_way: Vec<_> = self.directories(mount.mountpoint).collect();
                let siblings = self.children_of(mount.parent).iter().copied();
                siblings.filter(move |&sibling| {
                    sibling != at
                        && self
                            .get(sibling)
                            .is_some_and(|found| on_the_way.contains(&found.mountpoint))
                })
            })
    }

    /// Whether the mount lies directly on top of its parent, hiding all of it.
    pub fn covers_parent(&self, address: Address) -> bool {
        self.get(address).is_some_and(|mount| {
            mount.parent != address
                && self
                    .get(mount.parent)
                    .is_some_and(|parent| parent.root == mount.mountpoint)
        })
    }
}

/// The path of these names, which come last first. One too long keeps its end.
fn join<'a>(names: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let (mut parts, mut length) = (Vec::new(), 0);
    for name in names {
        length += name.len() + 1;
        if length >= MAX_PATH {
            parts.push("…".as_bytes());
            break;
        }
        parts.extend([name, b"/"]);
    }
    parts.reverse();
    if parts.is_empty() {
        b"/".to_vec()
    } else {
        parts.concat()
    }
}

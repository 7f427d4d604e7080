//! Mounts and the directories that they join, with the questions that need no further reading.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::Location;
use crate::snapshot::stored::{bytes, entries, is_default};
use crate::{MountId, ObjectId, Printable, RawPath};

/// From <https://github.com/torvalds/linux/blob/v6.12/include/linux/mount.h>.
const MNT_READONLY: u32 = 0x40;
const MNT_LOCKED: u32 = 0x80_0000;

const MAX_PATH: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attachment {
    Namespace(ObjectId),
    /// Unmounted and still referred to, or not yet attached.
    #[default]
    Detached,
    /// Made by the kernel for its own use, such as a layer of an overlay.
    Internal,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Mount {
    pub id: MountId,
    /// Never reused from Linux 6.8; before, the id again.
    pub serial: u64,
    pub filesystem: ObjectId,
    /// The directory of the filesystem that it shows.
    pub root: ObjectId,
    /// Itself, at the top of a tree.
    pub parent: ObjectId,
    /// The directory, in the parent's filesystem, that it covers.
    pub mountpoint: ObjectId,
    pub attachment: Attachment,
    /// Its peer group, or zero if it is not shared.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: u32,
    /// The mount of which it is a slave.
    #[serde(default, skip_serializing_if = "is_default")]
    pub master: ObjectId,
    pub flags: u32,
    /// The first and last of the mounts attached to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub child_ends: Option<[ObjectId; 2]>,
}

impl Mount {
    /// The id that is never reused, where the kernel has one.
    pub fn unique_id(&self) -> Option<u64> {
        (self.serial != u64::from(self.id.0)).then_some(self.serial)
    }

    /// The mount's own flag. Its filesystem has another.
    pub fn is_read_only(&self) -> bool {
        self.flags & MNT_READONLY != 0
    }

    /// A locked mount came from a more privileged namespace, and cannot be unmounted alone.
    pub fn is_locked(&self) -> bool {
        self.flags & MNT_LOCKED != 0
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dentry {
    /// Itself, at a filesystem's root.
    pub parent: ObjectId,
    #[serde(with = "bytes")]
    pub name: Box<[u8]>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deleted: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct MountTable {
    #[serde(with = "entries")]
    pub mounts: FxHashMap<ObjectId, Mount>,
    #[serde(with = "entries")]
    pub dentries: FxHashMap<ObjectId, Dentry>,
    /// Only for the mounts whose children were asked for.
    #[serde(with = "entries")]
    pub children: FxHashMap<ObjectId, Vec<ObjectId>>,
}

impl MountTable {
    pub fn get(&self, mount: ObjectId) -> Option<&Mount> {
        self.mounts.get(&mount)
    }

    pub fn children_of(&self, mount: ObjectId) -> &[ObjectId] {
        self.children.get(&mount).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn climb(
        &self,
        start: ObjectId,
        next: fn(&Mount) -> ObjectId,
    ) -> impl Iterator<Item = (ObjectId, &Mount)> {
        let entry = |id| Some((id, self.get(id)?));
        std::iter::successors(entry(start), move |&(at, mount)| {
            entry(next(mount)).filter(|(up, _)| *up != at)
        })
        // Only a torn read makes a cycle.
        .take(self.mounts.len())
    }

    /// The mount, its parent, and so on to the top of its tree.
    pub fn lineage(&self, mount: ObjectId) -> impl Iterator<Item = (ObjectId, &Mount)> {
        self.climb(mount, |mount| mount.parent)
    }

    /// The directory, its parent, and so on to its filesystem's root.
    pub fn directories(&self, dentry: ObjectId) -> impl Iterator<Item = ObjectId> {
        std::iter::successors(Some(dentry), |at| {
            Some(self.dentries.get(at)?.parent).filter(|up| up != at)
        })
        .take(MAX_PATH)
    }

    /// The names from `dentry` up to, and without, `top` or the filesystem's root.
    fn names(&self, dentry: ObjectId, top: ObjectId) -> impl Iterator<Item = &[u8]> {
        let mut at = dentry;
        let up = move || {
            let found = self
                .dentries
                .get(&at)
                .filter(|it| at != top && it.parent != at)?;
            at = found.parent;
            Some(&*found.name)
        };
        // Only a torn read makes a cycle, and the length of a path ends that.
        std::iter::from_fn(up)
    }

    /// The path from the top of the location's tree of mounts.
    pub fn path_of(&self, location: Location) -> RawPath {
        let mut dentry = location.dentry;
        join(self.lineage(location.mount).flat_map(|(_, mount)| {
            self.names(std::mem::replace(&mut dentry, mount.mountpoint), mount.root)
        }))
    }

    /// Where the mount is, seen from the root of its namespace.
    pub fn path(&self, mount: ObjectId) -> RawPath {
        let dentry = self.get(mount).map(|found| found.root).unwrap_or_default();
        self.path_of(Location { mount, dentry })
    }

    /// The path of a file from the root of its own filesystem.
    pub fn path_within(&self, dentry: ObjectId) -> RawPath {
        self.marked_if_deleted(join(self.names(dentry, ObjectId::NULL)), dentry)
    }

    /// For a mount's root, unless that is its filesystem's.
    pub(crate) fn part_shown(&self, root: ObjectId) -> Option<Printable> {
        self.names(root, ObjectId::NULL).next()?;
        Some(self.path_within(root).printable())
    }

    /// The path of a file that is in use, as `/proc` would show it.
    pub fn path_of_file(&self, file: Location) -> RawPath {
        if self
            .get(file.mount)
            .is_some_and(|mount| mount.parent != file.mount)
        {
            self.marked_if_deleted(self.path_of(file), file.dentry)
        } else {
            self.path_within(file.dentry)
        }
    }

    pub fn is_deleted(&self, dentry: ObjectId) -> bool {
        self.dentries
            .get(&dentry)
            .is_some_and(|found| found.deleted)
    }

    fn marked_if_deleted(&self, mut path: RawPath, dentry: ObjectId) -> RawPath {
        if self.is_deleted(dentry) {
            path.bytes.extend(b" (deleted)");
        }
        path
    }

    /// The mounts that are attached to the directory's own mount, at or below the directory.
    pub fn children_below(&self, directory: Location) -> impl Iterator<Item = ObjectId> {
        self.children_of(directory.mount)
            .iter()
            .copied()
            .filter(move |&child| {
                let on = self.get(child).map(|found| found.mountpoint);
                on.is_some_and(|on| self.directories(on).any(|at| at == directory.dentry))
            })
    }

    /// These mounts, and those below them whose children were read, parents first.
    pub fn with_descendants(&self, mut mounts: Vec<ObjectId>) -> Vec<ObjectId> {
        let mut seen: FxHashSet<_> = mounts.iter().copied().collect();
        let mut index = 0;
        while let Some(&mount) = mounts.get(index) {
            mounts.extend(
                self.children_of(mount)
                    .iter()
                    .filter(|&&child| seen.insert(child)),
            );
            index += 1;
        }
        mounts
    }

    /// The mounts into which a walk down this one's path would be led on the way.
    pub fn covers_on_the_way(&self, id: ObjectId) -> impl Iterator<Item = ObjectId> {
        self.lineage(id)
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
    pub fn covers_parent(&self, id: ObjectId) -> bool {
        self.get(id).is_some_and(|mount| {
            mount.parent != id
                && self
                    .get(mount.parent)
                    .is_some_and(|parent| parent.root == mount.mountpoint)
        })
    }
}

/// The path of these names, which come last first. One too long keeps its end.
fn join<'a>(names: impl Iterator<Item = &'a [u8]>) -> RawPath {
    let (mut parts, mut length, mut cut) = (Vec::with_capacity(16), 0, false);
    for name in names {
        cut = length + name.len() + 1 >= MAX_PATH;
        if cut {
            break;
        }
        length += name.len() + 1;
        parts.push(name);
    }
    let mut bytes = Vec::with_capacity(length.max(1));
    for name in parts.into_iter().rev() {
        bytes.push(b'/');
        bytes.extend_from_slice(name);
    }
    if bytes.is_empty() {
        bytes.push(b'/');
    }
    RawPath { bytes, cut }
}

//! How a mount came to be in a namespace other than the node's, and why it stayed.

use std::cell::LazyCell;

use crate::census::{Location, Mount};
use crate::propagation::{self, Position};
use crate::volume::volume_path;
use crate::{Bind, Cause, ObjectId, RawPath, Snapshot};

pub(crate) struct Copy {
    pub cause: Cause,
    pub origin: MountOrigin,
    /// The mount that keeps the node's unmount from working.
    pub obstacle: Option<ObjectId>,
}

/// How a mount got into its namespace. To the kernel, a copy and a wanted volume look alike.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum MountOrigin {
    /// It was made there, or is on a directory that the node does not have.
    Own,
    /// It is on a directory of the node whose unmounts reach it, and so is no copy from there.
    Bound,
    /// It is on a directory of the node, as a volume nested in another of a pod's would be too.
    Unsure,
    /// It came along with a parent directory.
    CameAlong,
}

impl Snapshot {
    /// The mount itself, or where it hangs from others of its filesystem, the topmost of them.
    pub(crate) fn base(&self, mount: ObjectId) -> Option<(ObjectId, &Mount)> {
        let table = &self.census.mounts;
        let filesystem = table.get(mount)?.filesystem;
        table
            .lineage(mount)
            .take_while(|(_, found)| found.filesystem == filesystem)
            .last()
    }

    /// Whether the mount is, or hangs from, the root of a container.
    pub(crate) fn is_in_container(&self, mount: ObjectId) -> bool {
        let mut lineage = self.census.mounts.lineage(mount);
        // Under any namespace's root lie the kernel's own: rootfs, and on newer kernels one more.
        let root = lineage.find(|&(at, _)| self.census.is_at_root(at));
        root.is_some_and(|(at, found)| found.parent != at && self.census.is_container_root(at))
    }

    /// Where the node has the directory that this mount, or the topmost that it hangs from, is on.
    pub(crate) fn path_on_node(&self, mount: ObjectId) -> Option<RawPath> {
        let (_, base) = self.base(mount)?;
        Some(self.census.mounts.path_of(Location {
            mount: self.counterpart(base)?,
            dentry: base.mountpoint,
        }))
    }

    /// The node's mount that holds the directory on which `copy` is mounted.
    fn counterpart(&self, copy: &Mount) -> Option<ObjectId> {
        let (table, node) = (&self.census.mounts, &self.census.node);
        let candidates = || {
            let roots = table
                .directories(copy.mountpoint)
                .filter_map(|directory| node.by_root.get(&directory));
            roots
                .flat_map(|mounts| mounts.iter().rev().take(64))
                .copied()
        };
        candidates()
            .find(|&candidate| self.reaches(candidate, copy))
            .or_else(|| candidates().next())
    }

    /// Whether an unmount under `parent`, on the directory that `copy` is on, is repeated at `copy`.
    fn reaches(&self, parent: ObjectId, copy: &Mount) -> bool {
        let under = |parent| Position {
            parent,
            mountpoint: copy.mountpoint,
        };
        under(parent).reaches(&self.census.mounts, under(copy.parent))
    }

    pub(crate) fn classify(&self, mount: ObjectId) -> Copy {
        let table = &self.census.mounts;
        let plain = |cause, origin| Copy {
            cause,
            origin,
            obstacle: None,
        };
        let Some((id, base)) = self.base(mount) else {
            return plain(Cause::PrivateCopy, MountOrigin::Own);
        };
        if self.was_never_the_nodes(base.filesystem) {
            return plain(Cause::TrappedMount, MountOrigin::Own);
        }
        let own = base.parent == id
            || self.census.is_container_root(base.parent)
            || self.was_made_in_place(id);
        let Some(counterpart) = self.counterpart(base).filter(|_| !own) else {
            return plain(Cause::PrivateCopy, MountOrigin::Own);
        };
        let on_node = LazyCell::new(|| {
            let at = Location {
                mount: counterpart,
                dentry: base.mountpoint,
            };
            table.path_of(at).bytes
        });
        let is_known = self.node_had_it_there(base) || volume_path(&on_node).is_some();
        // A directory of the node keeps its path in a container, under a prefix such as `/host`.
        let origin = if is_known || table.path(id).bytes.ends_with(&on_node) {
            MountOrigin::CameAlong
        } else {
            MountOrigin::Unsure
        };
        let original = Position {
            parent: counterpart,
            mountpoint: base.mountpoint,
        };
        if original.sends(table).is_none() {
            return Copy {
                obstacle: Some(counterpart),
                ..plain(Cause::PrivateParent, origin)
            };
        }
        if !self.reaches(counterpart, base) {
            return plain(Cause::PrivateCopy, origin);
        }
        let pins = |child: &&ObjectId| {
            Position::of(table, **child).is_none_or(|child| propagation::pins(table, child))
        };
        match table.children_of(id).iter().find(pins) {
            Some(&child) => Copy {
                obstacle: Some(child),
                ..plain(Cause::ChildMount, origin)
            },
            None => plain(
                Cause::PrivateCopy,
                if is_known { origin } else { MountOrigin::Bound },
            ),
        }
    }

    /// The bind that carried a copy in, as far as the kernel shows it: the outermost mount on the
    /// way to the copy that shows one of the node's directories at another path.
    pub(crate) fn carrier(&self, mount: ObjectId) -> Option<Bind> {
        let (table, node) = (&self.census.mounts, &self.census.node);
        let (_, base) = self.base(mount)?;
        let ancestors = table
            .lineage(base.parent)
            .take(64)
            .filter(|&(at, _)| !self.census.is_at_root(at));
        let binds = ancestors.filter_map(|(at, found)| {
            let destination = table.path(at);
            let originals = table
                .directories(found.root)
                .filter_map(|directory| node.by_root.get(&directory)?.first());
            let sources = originals.map(|&original| {
                table.path_of(Location {
                    mount: original,
                    dentry: found.root,
                })
            });
            let sources: Vec<_> = sources.collect();
            let source = sources.last().filter(|_| !sources.contains(&destination))?;
            Some(Bind {
                source: source.printable(),
                destination: destination.printable(),
                propagation: "".into(),
            })
        });
        let bind = binds.last()?;
        let parent = table.get(base.parent)?;
        let heard =
            propagation::senders(table, base.parent).any(|group| node.senders.contains(&group));
        let propagation = match (heard, node.senders.contains(&parent.group)) {
            (false, _) => "rprivate",
            (true, false) => "rslave",
            (true, true) => "rshared",
        };
        Some(Bind {
            propagation: propagation.into(),
            ..bind
        })
    }
}

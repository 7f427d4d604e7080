//! How a mount came to be in a namespace other than the node's, and why it stayed.

use super::{Cause, Evidence};
use crate::census::{Location, Mount};
use crate::identity::{Bind, volume_path};
use crate::kernel::Address;
use crate::text::printable;

pub(super) struct Copy {
    pub cause: Cause,
    pub origin: Origin,
    /// The mount that keeps the node's unmount from working.
    pub obstacle: Option<Address>,
}

/// How a mount got into its namespace. To the kernel, a copy and a wanted volume look alike.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    /// It was made there, or is on a directory that the node does not have.
    Own,
    /// It is on a directory of the node whose unmounts reach it, and so is no copy from there.
    Bound,
    /// It is on a directory of the node, as a volume nested in another of a pod's would be too.
    Unsure,
    /// It came along with a parent directory.
    CameAlong,
}

impl Evidence<'_> {
    /// The mount itself, or where it hangs from others of its filesystem, the topmost of them.
    pub(super) fn base(&self, mount: Address) -> Option<(Address, &Mount)> {
        let table = &self.census.mounts;
        let filesystem = table.get(mount)?.filesystem;
        table
            .lineage(mount)
            .take_while(|(_, found)| found.filesystem == filesystem)
            .last()
    }

    /// Whether the mount is the root of a container, and not a copy of the node's root.
    pub(super) fn is_container_root(&self, mount: Address) -> bool {
        let table = &self.census.mounts;
        table
            .get(mount)
            .is_some_and(|found| found.root != self.census.node.root)
            && self.is_at_root(mount)
    }

    /// Whether the mount is its namespace's `/`.
    pub(super) fn is_at_root(&self, mount: Address) -> bool {
        let table = &self.census.mounts;
        table
            .lineage(mount)
            .all(|(at, found)| found.parent == at || table.covers_parent(at))
    }

    /// The node's mount that holds the directory on which `copy` is mounted.
    fn counterpart(&self, copy: &Mount) -> Option<Address> {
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
            .find(|&candidate| self.hears(copy.parent, candidate))
            .or_else(|| candidates().next())
    }

    /// Whether unmounts under `sender` are repeated under `receiver`.
    fn hears(&self, receiver: Address, sender: Address) -> bool {
        let table = &self.census.mounts;
        table
            .get(sender)
            .is_some_and(|sender| table.senders(receiver).any(|group| group == sender.group))
    }

    pub(super) fn classify(&self, mount: Address) -> Copy {
        let table = &self.census.mounts;
        let plain = |cause, origin| Copy {
            cause,
            origin,
            obstacle: None,
        };
        let Some((address, base)) = self.base(mount) else {
            return plain(Cause::PrivateCopy, Origin::Own);
        };
        if self.was_never_the_nodes(base.filesystem) {
            return plain(Cause::TrappedMount, Origin::Own);
        }
        let own = base.parent == address
            || self.is_container_root(base.parent)
            || self.was_made_in_place(address);
        let Some(counterpart) = self.counterpart(base).filter(|_| !own) else {
            return plain(Cause::PrivateCopy, Origin::Own);
        };
        let on_node = table.path_of(Location {
            mount: counterpart,
            dentry: base.mountpoint,
        });
        let is_known = volume_path(&on_node).is_some() || self.node_had_it_there(base);
        // A directory of the node keeps its path in a container, under a prefix such as `/host`.
        let origin = if is_known || table.path(address).ends_with(&on_node) {
            Origin::CameAlong
        } else {
            Origin::Unsure
        };
        if table.get(counterpart).is_some_and(|found| found.group == 0) {
            return Copy {
                obstacle: Some(counterpart),
                ..plain(Cause::PrivateParent, origin)
            };
        }
        if !self.hears(base.parent, counterpart) {
            return plain(Cause::PrivateCopy, origin);
        }
        match table
            .children_of(address)
            .iter()
            .find(|&&child| !table.covers_parent(child))
        {
            Some(&child) => Copy {
                obstacle: Some(child),
                ..plain(Cause::ChildMount, origin)
            },
            None => plain(
                Cause::PrivateCopy,
                if is_known { origin } else { Origin::Bound },
            ),
        }
    }

    /// The bind that carried a copy in, as far as the kernel shows it: the outermost mount on the
    /// way to the copy that shows one of the node's directories at another path.
    pub(super) fn carrier(&self, mount: Address) -> Option<Bind> {
        let (table, node) = (&self.census.mounts, &self.census.node);
        let (_, base) = self.base(mount)?;
        let ancestors = table
            .lineage(base.parent)
            .take(64)
            .filter(|&(at, _)| !self.is_at_root(at));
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
                source: printable(source),
                destination: printable(&destination),
                propagation: String::new(),
            })
        });
        let bind = binds.last()?;
        let parent = table.get(base.parent)?;
        let heard = table
            .senders(base.parent)
            .any(|group| node.senders.contains(&group));
        let propagation = match (heard, node.senders.contains(&parent.group)) {
            (false, _) => "rprivate",
            (true, false) => "rslave",
            (true, true) => "rshared",
        };
        Some(Bind {
            propagation: propagation.to_owned(),
            ..bind
        })
    }
}

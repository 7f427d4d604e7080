//! What stops an unmount: the mount's users, those of each copy that would go with it, and the
//! mounts below it.

use std::cell::OnceCell;

use rustc_hash::FxHashSet;

use super::tree::{Builder, Listed};
use crate::census::{Failure, Target};
use crate::propagation::Reach;
use crate::report::{self, Holder, Kind};
use crate::{Cause, NamespaceInode, ObjectId, Pid, Printable, Snapshot};

/// Of this many mounts on one path, only the top one is shown.
const PILE: usize = 8;

/// What is known of the unmounts that a report will advise.
#[derive(Default)]
pub(super) struct Unmounts<'a> {
    /// The mounts that something uses, and the node's. Each is worked out on first use.
    busy: OnceCell<Reach<'a>>,
    on_node: OnceCell<Reach<'a>>,
    /// Whether those being listed will have been made to propagate nowhere.
    are_private: bool,
    /// The node's mounts that an earlier one takes along.
    taken: FxHashSet<ObjectId>,
}

fn joined((mut first, omitted): Listed, (second, more): Listed) -> Listed {
    first.extend(second);
    (first, omitted + more)
}

impl Snapshot {
    /// The mount's namespace, unless that is PID 1's.
    pub(super) fn namespace_unless_first(&self, mount: ObjectId) -> Option<NamespaceInode> {
        let first = self.census.node.namespaces.first().map(|found| found.inode);
        let (_, namespace) = self.census.namespace_of(mount)?;
        Some(namespace.inode).filter(|&inode| Some(inode) != first)
    }

    pub(super) fn failure_of(&self, mount: ObjectId) -> Option<Failure> {
        let mount = self.census.mounts.get(mount)?;
        let filesystem = self.census.filesystems.get(&mount.filesystem)?;
        let stale = filesystem.stale_roots.contains(&mount.root);
        filesystem.failure.or(stale.then_some(Failure::Stale))
    }

    /// Where the FUSE filesystem is mounted that this process serves, if it serves one.
    pub(super) fn served_by(&self, pid: Pid) -> Option<Printable> {
        let census = &self.census;
        let all = census.node.mounts.keys();
        let served = all.filter(|&&id| census.daemons_of(id).any(|it| it.pid == pid));
        served.filter_map(|&id| census.first_path_on_node(id)).min()
    }

    /// One mount, with what it takes to unmount it.
    pub(super) fn single(&self, mount: ObjectId) -> report::Mount {
        let table = &self.census.mounts;
        let found = table.get(mount).copied().unwrap_or_default();
        report::Mount {
            path: Some(table.path(mount).printable()),
            mount_id: found.id,
            root: table.part_shown(found.root),
            count: 1,
            node_namespace: self.namespace_unless_first(mount),
            failure: self.failure_of(mount),
            ..report::Mount::default()
        }
    }
}

impl<'a> Builder<'a> {
    /// The mount, and what stops its unmount.
    pub(super) fn in_the_way_of(&mut self, mount: ObjectId) -> (report::Mount, Listed) {
        let (snapshot, table) = (self.snapshot, &self.snapshot.census.mounts);
        let were_private = self.unmounts.are_private;
        let users = if were_private {
            self.users_of(&[mount])
        } else {
            self.users_in_the_way(&[mount])
        };
        let reaches = (!were_private)
            .then(|| self.reached_from_below(mount))
            .flatten();
        self.unmounts.are_private |= reaches.is_some();
        let below = self.mounts_below(table.children_of(mount).to_vec());
        self.unmounts.are_private = were_private;
        if !were_private {
            let taken = self.on_node().taken_by(&[mount]);
            self.unmounts.taken.extend(taken);
        }
        let entry = report::Mount {
            reaches: reaches.map(|other| table.path(other).printable()),
            ..snapshot.single(mount)
        };
        (entry, joined(users, below))
    }

    fn on_node(&self) -> &Reach<'a> {
        let census = &self.snapshot.census;
        let mounts = census.node.mounts.values().flatten().copied();
        self.unmounts
            .on_node
            .get_or_init(|| Reach::new(&census.mounts, mounts))
    }

    /// The first, by its path, of the node's mounts that would go with this one and are elsewhere.
    pub(super) fn taken_along(&self, mount: ObjectId) -> Option<Printable> {
        let table = &self.snapshot.census.mounts;
        let others = self.on_node().taken_by(&[mount]).into_iter().take(PILE);
        others
            .map(|it| table.path(it))
            .filter(|it| *it != table.path(mount))
            .map(|it| it.printable())
            .min()
    }

    /// After `mount --rbind`, an unmount below the new mount takes the original along.
    fn reached_from_below(&self, mount: ObjectId) -> Option<ObjectId> {
        let table = &self.snapshot.census.mounts;
        let below = table.with_descendants(table.children_of(mount).to_vec());
        let reached = self
            .on_node()
            .reached_by(&below)
            .into_iter()
            .map(|(_, other)| other);
        let twins = self
            .on_node()
            .reached_by(&[mount])
            .into_iter()
            .map(|(_, twin)| twin);
        let going: FxHashSet<_> = table
            .with_descendants(twins.collect())
            .into_iter()
            .collect();
        reached
            .filter(|other| !going.contains(other))
            .min_by_key(|&it| table.get(it).map(|found| found.serial))
    }

    /// In an order in which they can be unmounted, and as far as that allows, those in use first.
    pub(super) fn mounts_below(&mut self, mut mounts: Vec<ObjectId>) -> Listed {
        let (census, table) = (&self.snapshot.census, &self.snapshot.census.mounts);
        let mountpoint = |mount| {
            table
                .get(mount)
                .map(|found| found.mountpoint)
                .unwrap_or_default()
        };
        let mountpoints: FxHashSet<_> = mounts.iter().map(|&mount| mountpoint(mount)).collect();
        mounts.reverse();
        mounts.sort_by_cached_key(|&mount| {
            let covers = table
                .directories(mountpoint(mount))
                .filter(|it| mountpoints.contains(it));
            let is_idle = !table
                .with_descendants(vec![mount])
                .into_iter()
                .any(|it| census.has_users(it));
            (covers.count(), is_idle)
        });
        self.list(mounts, |builder, mount| {
            let (top, count) = builder.top_of_pile(mount);
            let is_taken = builder.unmounts.taken.contains(&top);
            let (entry, mut held_by) = builder.in_the_way_of(top);
            let entry = report::Mount {
                count,
                survives_unmount: is_taken.then_some(false),
                ..entry
            };
            held_by
                .0
                .extend(builder.daemons(table.get(top).copied().unwrap_or_default().filesystem));
            Holder::new(Kind::Mount(Box::new(entry)), Some(Cause::MountBelow)).with(held_by)
        })
    }

    /// The mount itself and 1, unless it is at the bottom of a pile.
    fn top_of_pile(&self, mount: ObjectId) -> (ObjectId, usize) {
        let table = &self.snapshot.census.mounts;
        let cover = |&at: &ObjectId| {
            let mut children = table.children_of(at).iter().copied();
            children.find(|&child| table.covers_parent(child))
        };
        let pile = std::iter::successors(Some(mount), cover).take(table.mounts.len());
        let top = pile.zip(1..).last();
        top.filter(|&(_, height)| height >= PILE)
            .unwrap_or((mount, 1))
    }

    /// Whoever uses these mounts, or a copy that their unmount would take along.
    pub(super) fn users_in_the_way(&mut self, mounts: &[ObjectId]) -> Listed {
        let (snapshot, census) = (self.snapshot, &self.snapshot.census);
        let busy = self.unmounts.busy.get_or_init(|| {
            let mounts = census.examined.keys().copied();
            Reach::new(
                &census.mounts,
                mounts.filter(|&mount| census.has_users(mount)),
            )
        });
        let mut copies = busy.taken_by(mounts);
        copies.sort_by_key(|&copy| census.mounts.get(copy).map(|found| found.serial));
        let own = self.users_of(mounts);
        let copies = self.list(copies, |builder, copy| {
            let entry = report::Mount {
                namespace: census.namespace_of(copy).map(|(_, found)| found.inode),
                node_namespace: None,
                survives_unmount: Some(false),
                ..snapshot.single(copy)
            };
            Holder::new(Kind::Mount(Box::new(entry)), None).with(builder.users_of(&[copy]))
        });
        joined(own, copies)
    }

    fn users_of(&mut self, mounts: &[ObjectId]) -> Listed {
        let census = &self.snapshot.census;
        let references = (mounts.iter()).flat_map(|&it| census.references_to(Target::Mount(it)));
        let mut users = self.users(references.collect(), None);
        let unexplained = mounts.iter().map(|&mount| census.unexplained_users(mount));
        let references = unexplained.fold(0, u32::saturating_add);
        if references > 0 {
            let kind = Kind::Unexplained {
                opens: 0,
                references,
                opened: None,
                after_last_mount: false,
            };
            users.0.push(Holder::new(kind, Some(Cause::Unexplained)));
        }
        users
    }
}

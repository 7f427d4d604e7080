//! What stops an unmount: the mount's users, those of each copy that would go with it, and the
//! mounts below it.

use super::tree::{Builder, Listed};
use crate::census::{Failure, Target};
use crate::propagation::Reach;
use crate::report::{self, Holder, Kind};
use crate::{Cause, NamespaceInode, ObjectId, Snapshot};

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

    /// One mount, with what it takes to unmount it.
    pub(super) fn single(&self, mount: ObjectId) -> report::Mount {
        let table = &self.census.mounts;
        let found = table.get(mount).copied().unwrap_or_default();
        report::Mount {
            path: Some(table.path(mount).printable()),
            mount_id: found.id,
            root: Some(table.path_within(found.root).printable()).filter(|root| *root != "/"),
            count: 1,
            node_namespace: self.namespace_unless_first(mount),
            failure: self.failure_of(mount),
            ..report::Mount::default()
        }
    }
}

impl Builder<'_> {
    pub(super) fn in_the_way_of(&mut self, mount: ObjectId) -> Listed {
        let children = self.snapshot.census.mounts.children_of(mount).to_vec();
        joined(self.users_in_the_way(&[mount]), self.mounts_below(children))
    }

    /// In the order in which they can be unmounted: a later one may cover the way to an earlier.
    pub(super) fn mounts_below(&mut self, mut mounts: Vec<ObjectId>) -> Listed {
        mounts.reverse();
        self.list(mounts, |builder, mount| {
            // Of a stack on one path, only the top can be unmounted, and it may be thousands high.
            let (top, count) = builder.top_of_stack(mount);
            let entry = report::Mount {
                count,
                ..builder.snapshot.single(top)
            };
            let mut held_by = builder.in_the_way_of(top);
            let filesystem = builder.snapshot.census.mounts.get(top);
            held_by
                .0
                .extend(builder.daemons(filesystem.copied().unwrap_or_default().filesystem));
            Holder::new(Kind::Mount(Box::new(entry)), Some(Cause::MountBelow)).with(held_by)
        })
    }

    /// The mount itself and 1, unless it is at the bottom of a storm.
    fn top_of_stack(&self, mount: ObjectId) -> (ObjectId, usize) {
        let table = &self.snapshot.census.mounts;
        let cover = |&at: &ObjectId| {
            let mut children = table.children_of(at).iter().copied();
            children.find(|&child| table.covers_parent(child))
        };
        let stack = std::iter::successors(Some(mount), cover).take(table.mounts.len());
        let top = stack.zip(1..).last();
        top.filter(|&(_, height)| height >= super::faults::STORM)
            .unwrap_or((mount, 1))
    }

    /// Whoever uses these mounts, or a copy that their unmount would take along.
    pub(super) fn users_in_the_way(&mut self, mounts: &[ObjectId]) -> Listed {
        let (snapshot, census) = (self.snapshot, &self.snapshot.census);
        let busy = self.busy.get_or_init(|| {
            let is_busy = |&mount: &ObjectId| {
                census.explained_users(mount) > 0 || census.unexplained_users(mount) > 0
            };
            Reach::new(
                &census.mounts,
                census.examined.keys().copied().filter(is_busy),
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

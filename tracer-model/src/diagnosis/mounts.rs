//! A filesystem's mounts as entries of the holder tree: one for each namespace and cause.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Detail;
use super::copies::MountOrigin;
use super::inference::Provenance;
use super::state::SAMPLE;
use super::tree::{Builder, Listed};
use crate::census::{Attachment, Filesystem, Reference, Referrer, Target};
use crate::report::{self, Holder, Kind};
use crate::volume::volume_path;
use crate::{Cause, ObjectId, Printable, propagation};

const MAX_OTHER_PATHS: usize = 4;

/// What like mounts have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Home {
    Node(ObjectId),
    Namespace(ObjectId),
    /// Copies that the node's unmount will take along.
    Follower(ObjectId),
    Tree(ObjectId),
    Layer(ObjectId),
    /// In no namespace: the mount at the top of what was detached.
    Loose(ObjectId),
}

struct Group {
    home: Home,
    mounts: Vec<ObjectId>,
    at_risk: bool,
}

impl Builder<'_> {
    fn home(&self, mount: ObjectId) -> Home {
        let census = &self.snapshot.census;
        match (
            census.namespace_of(mount),
            census.references_to(Target::Mount(mount)),
        ) {
            (Some((id, _)), _) if census.is_on_node(mount) => Home::Node(id),
            (Some((id, namespace)), _) if namespace.anonymous => Home::Tree(id),
            (Some((id, _)), _) => Home::Namespace(id),
            (
                None,
                [
                    Reference {
                        referrer: Referrer::Overlay(overlay),
                        ..
                    },
                ],
            ) => Home::Layer(*overlay),
            (None, _) => Home::Loose(
                census
                    .mounts
                    .lineage(mount)
                    .take(SAMPLE)
                    .last()
                    .map_or(mount, |(top, _)| top),
            ),
        }
    }

    pub(super) fn mounts(
        &mut self,
        id: ObjectId,
        filesystem: &Filesystem,
        wanted: &dyn Fn(ObjectId) -> bool,
    ) -> Listed {
        let snapshot = self.snapshot;
        let on_node = snapshot.census.node_has_any(&filesystem.mounts);
        let swept = propagation::followers(&snapshot.census, id, filesystem);
        let risky: FxHashSet<_> = snapshot.risky_copies(id).into_iter().collect();

        let (mut groups, mut followers) = (Vec::<Group>::new(), 0);
        let mut positions = FxHashMap::default();
        for mount in filesystem.mounts.iter().copied().filter(|&it| wanted(it)) {
            let home = match self.home(mount) {
                Home::Namespace(namespace) if swept.contains(&mount) => Home::Follower(namespace),
                home => home,
            };
            if matches!(home, Home::Follower(_)) {
                followers += 1;
                if self.detail != Detail::All {
                    continue;
                }
            }
            let position = if self.detail == Detail::All {
                groups.len()
            } else {
                *positions.entry(home).or_insert(groups.len())
            };
            if position == groups.len() {
                groups.push(Group {
                    home,
                    mounts: Vec::new(),
                    at_risk: false,
                });
            }
            groups[position].mounts.push(mount);
            groups[position].at_risk |= risky.contains(&mount);
        }
        // Oldest first within each rank, whichever way the kernel keeps its list.
        groups.sort_by_cached_key(|group| {
            let serial = snapshot
                .census
                .namespace_of(group.mounts[0])
                .map(|(_, namespace)| namespace.serial);
            (!matches!(group.home, Home::Node(_)), !group.at_risk, serial)
        });
        self.list(groups, |builder, group| {
            let mut holder = builder.entry(&group, &risky);
            if let Kind::Mount(mount) = &mut holder.kind {
                match group.home {
                    Home::Node(_) => mount.followers = std::mem::take(&mut followers),
                    home => {
                        mount.survives_unmount =
                            on_node.then_some(!matches!(home, Home::Follower(_)));
                    }
                }
            }
            holder
        })
    }

    pub(super) fn risky_copy(&mut self, mount: ObjectId) -> Holder {
        let group = Group {
            home: self.home(mount),
            mounts: vec![mount],
            at_risk: true,
        };
        self.entry(&group, &FxHashSet::default())
    }

    /// A bind of a namespace's file.
    pub(super) fn bind(&mut self, mount: ObjectId) -> Holder {
        let group = Group {
            home: self.home(mount),
            mounts: vec![mount],
            at_risk: false,
        };
        Holder {
            cause: None,
            ..self.entry(&group, &FxHashSet::default())
        }
    }

    fn entry(&mut self, group: &Group, risky: &FxHashSet<ObjectId>) -> Holder {
        let (snapshot, census) = (self.snapshot, &self.snapshot.census);
        let (shown, mut mount) = self.describe(group, risky);
        let (cause, held_by) = match group.home {
            Home::Node(_) => {
                mount.node_namespace = snapshot.namespace_unless_first(shown);
                mount.obstacle = self
                    .in_the_way(group)
                    .map(|other| census.mounts.path(other).printable());
                (Some(Cause::NodeMount), self.users_in_the_way(&group.mounts))
            }
            Home::Namespace(id) | Home::Follower(id) => {
                let namespace = self.namespace(id, &census.namespaces[&id]);
                let copy = snapshot.classify(shown);
                let cause = if snapshot.looks_trapped(shown) {
                    Cause::TrappedMount
                } else {
                    copy.cause
                };
                let workload = namespace
                    .process()
                    .and_then(|process| process.workload.as_ref());
                let declared = workload
                    .zip(mount.path.as_ref())
                    .and_then(|(workload, path)| workload.carrier(path));
                mount.carrier = declared.cloned().or_else(|| snapshot.carrier(shown));
                mount.own = copy.origin <= MountOrigin::Bound
                    || !mount.was_on_node && snapshot.provenance(shown) == Provenance::LikelyOwn
                    || workload
                        .zip(mount.path.as_ref())
                        .is_some_and(|(workload, path)| workload.declares(path));
                mount.obstacle = copy
                    .obstacle
                    .map(|obstacle| census.mounts.path(obstacle).printable());
                (
                    (group.home == Home::Namespace(id)).then_some(cause),
                    (vec![namespace], 0),
                )
            }
            Home::Tree(_) => (Some(Cause::DetachedTree), self.keepers(group)),
            Home::Layer(overlay) => (
                Some(Cause::OverlayLayer),
                (vec![self.filesystem(overlay)], 0),
            ),
            Home::Loose(_)
                if census
                    .mounts
                    .get(shown)
                    .is_some_and(|found| found.attachment == Attachment::Internal) =>
            {
                match census.references_to(Target::Mount(shown)) {
                    [] => {
                        let kernel =
                            Holder::kernel("a private mount that the kernel made for its own use");
                        (Some(Cause::Unexplained), (vec![kernel], 0))
                    }
                    users => (
                        Some(Cause::InKernel),
                        self.users(users.iter().collect(), None),
                    ),
                }
            }
            Home::Loose(_) => (Some(Cause::LazyUnmount), self.keepers(group)),
        };
        Holder::new(Kind::Mount(Box::new(mount)), cause).with(held_by)
    }

    /// Another filesystem's mount that lies on, below or over one of the node's.
    fn in_the_way(&self, group: &Group) -> Option<ObjectId> {
        let table = &self.snapshot.census.mounts;
        let filesystem = |mount| table.get(mount).map(|found| found.filesystem);
        group.mounts.iter().take(SAMPLE).find_map(|&mount| {
            let mut others = table
                .children_of(mount)
                .iter()
                .copied()
                .chain(table.covers_on_the_way(mount));
            others.find(|&other| filesystem(other) != filesystem(mount))
        })
    }

    fn keepers(&mut self, group: &Group) -> Listed {
        let census = &self.snapshot.census;
        let lineages = group
            .mounts
            .iter()
            .take(SAMPLE)
            .flat_map(|&mount| census.mounts.lineage(mount).take(SAMPLE));
        let mut seen = FxHashSet::default();
        let mounts = lineages
            .map(|(at, _)| at)
            .chain(group.mounts.iter().copied())
            .filter(|&at| seen.insert(at));
        let references: Vec<_> = mounts
            .flat_map(|at| census.references_to(Target::Mount(at)))
            .collect();
        if references.is_empty() {
            let description = "a reference inside the kernel, such as a system call under way";
            return (vec![Holder::kernel(description)], 0);
        }
        self.users(references, None)
    }

    /// The mount that is shown for the group, and what is common to all kinds of entry.
    fn describe(&self, group: &Group, risky: &FxHashSet<ObjectId>) -> (ObjectId, report::Mount) {
        let (snapshot, table) = (self.snapshot, &self.snapshot.census.mounts);
        let attached = matches!(
            group.home,
            Home::Node(_) | Home::Namespace(_) | Home::Follower(_)
        );
        let mut oldest = group.mounts.clone();
        oldest.sort_by_key(|mount| {
            (
                !risky.contains(mount),
                table.get(*mount).map(|found| found.serial),
            )
        });
        let mut sample: Vec<_> = oldest
            .iter()
            .take(SAMPLE / 4)
            .map(|&mount| (mount, table.path(mount)))
            .collect();
        // Of the node's mounts the first is the original. In a copy, the longest path shows best
        // how it got there, and one with an obstacle shows why it stayed.
        if matches!(group.home, Home::Namespace(_)) {
            sample.sort_by_cached_key(|(mount, path)| {
                let copy = snapshot.classify(*mount);
                let is_base = snapshot
                    .base(*mount)
                    .is_some_and(|(base, _)| base == *mount);
                std::cmp::Reverse((
                    risky.contains(mount),
                    is_base,
                    copy.origin,
                    copy.obstacle.is_some(),
                    volume_path(&path.bytes).is_some(),
                    path.bytes.len(),
                ))
            });
        }
        let shown = sample[0].0;
        let mut paths: Vec<Printable> = Vec::new();
        for path in sample
            .iter()
            .filter(|_| attached)
            .map(|(_, path)| path.printable())
        {
            if paths.len() <= MAX_OTHER_PATHS && !paths.contains(&path) {
                paths.push(path);
            }
        }
        let found = table.get(shown).copied().unwrap_or_default();
        let mut paths = paths.into_iter();
        let mount = report::Mount {
            path: paths.next(),
            other_paths: paths.collect(),
            mount_id: found.id,
            root: table.part_shown(found.root),
            count: group.mounts.len(),
            at_risk: group.at_risk,
            was_on_node: snapshot.was_the_nodes(found.filesystem),
            failure: snapshot.failure_of(shown),
            made: (self.detail != Detail::Steps)
                .then(|| self.maker(group, shown, attached))
                .flatten(),
            ..report::Mount::default()
        };
        (shown, mount)
    }

    fn maker(&self, group: &Group, shown: ObjectId, attached: bool) -> Option<report::Actor> {
        let (snapshot, census) = (self.snapshot, &self.snapshot.census);
        // In a storm, whoever made the latest mount is the one to name.
        let storm = group.mounts.iter().filter(|_| group.mounts.len() > SAMPLE);
        let makings = storm.filter_map(|&mount| Some(&snapshot.creation(mount)?.event.actor));
        // The probes see only the mounts of block devices, and of trees that may have some.
        let is_watched = || {
            let filesystem = census.mounts.get(shown).map(|it| it.filesystem);
            filesystem.and_then(|it| census.device_of(it)).is_some()
                || snapshot.provenance(shown) == Provenance::Inherited
        };
        let maker = (makings.max_by_key(|actor| actor.time))
            .or_else(|| snapshot.maker(shown).filter(|_| attached && is_watched()));
        maker.map(|actor| snapshot.actor(actor))
    }
}

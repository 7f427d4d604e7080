//! A filesystem's mounts as entries of the holder tree: one for each namespace and cause.

use rustc_hash::{FxHashMap, FxHashSet};

use super::copies::Origin;
use super::propagation::swept_by_node;
use super::report::{self, Holder, Kind};
use super::state::SAMPLE;
use super::tree::{Builder, Listed};
use super::{Cause, Detail};
use crate::census::{Attachment, Filesystem, Reference, Referrer, Target};
use crate::identity::volume_path;
use crate::kernel::Address;
use crate::text::printable;

const MAX_OTHER_PATHS: usize = 4;

/// What like mounts have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Home {
    Node(Address),
    Namespace(Address),
    /// Copies that the node's unmount will take along.
    Follower(Address),
    Tree(Address),
    Layer(Address),
    /// In no namespace: the mount at the top of what was detached.
    Loose(Address),
}

struct Group {
    home: Home,
    mounts: Vec<Address>,
    at_risk: bool,
}

impl Builder<'_> {
    fn home(&self, mount: Address) -> Home {
        let census = self.evidence.census;
        match (
            census.namespace_of(mount),
            census.references_to(Target::Mount(mount)),
        ) {
            (Some((address, _)), _) if census.is_on_node(mount) => Home::Node(address),
            (Some((address, namespace)), _) if namespace.anonymous => Home::Tree(address),
            (Some((address, _)), _) => Home::Namespace(address),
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

    pub(super) fn mounts(&mut self, address: Address, filesystem: &Filesystem) -> Listed {
        let evidence = self.evidence;
        let on_node = evidence.node_has(filesystem);
        let swept = if on_node {
            swept_by_node(evidence.census, address, &filesystem.mounts)
        } else {
            FxHashSet::default()
        };
        let risky: FxHashSet<_> = evidence.risky_copies(address).into_iter().collect();

        let (mut groups, mut followers) = (Vec::<Group>::new(), 0);
        let mut positions = FxHashMap::default();
        for &mount in &filesystem.mounts {
            let home = match self.home(mount) {
                Home::Namespace(namespace) if swept.contains(&mount) => Home::Follower(namespace),
                home => home,
            };
            if matches!(home, Home::Follower(_)) {
                followers += 1;
                if self.detail == Detail::Grouped {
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
            let serial = evidence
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

    pub(super) fn risky_copy(&mut self, mount: Address) -> Holder {
        let group = Group {
            home: self.home(mount),
            mounts: vec![mount],
            at_risk: true,
        };
        self.entry(&group, &FxHashSet::default())
    }

    /// A bind of a namespace's file.
    pub(super) fn bind(&mut self, mount: Address) -> Holder {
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

    fn entry(&mut self, group: &Group, risky: &FxHashSet<Address>) -> Holder {
        let (evidence, census) = (self.evidence, self.evidence.census);
        let (shown, mut mount) = self.describe(group, risky);
        let (cause, held_by) = match group.home {
            Home::Node(_) => {
                let init = census
                    .node
                    .namespaces
                    .first()
                    .map(|namespace| namespace.inode);
                let inode = census
                    .namespace_of(shown)
                    .map(|(_, namespace)| namespace.inode);
                mount.node_namespace = inode.filter(|_| inode != init);
                mount.obstacle = self
                    .in_the_way(group)
                    .map(|other| printable(&census.mounts.path(other)));
                let references = group
                    .mounts
                    .iter()
                    .flat_map(|&mount| census.references_to(Target::Mount(mount)));
                // The node's processes are not its mounts' holders; a swap file or a loop device is.
                let in_kernel =
                    references.filter(|found| !matches!(found.referrer, Referrer::Task(..)));
                (
                    Some(Cause::NodeMount),
                    self.users(in_kernel.collect(), None),
                )
            }
            Home::Namespace(address) | Home::Follower(address) => {
                let namespace = self.namespace(address, &census.namespaces[&address]);
                let copy = evidence.classify(shown);
                let workload = namespace
                    .process()
                    .and_then(|process| process.workload.as_ref());
                let declared = workload
                    .zip(mount.path.as_ref())
                    .and_then(|(workload, path)| workload.carrier(path));
                mount.carrier = declared.cloned().or_else(|| evidence.carrier(shown));
                mount.own = copy.origin <= Origin::Bound
                    || workload
                        .zip(mount.path.as_ref())
                        .is_some_and(|(workload, path)| workload.declares(path));
                mount.obstacle = copy
                    .obstacle
                    .map(|obstacle| printable(&census.mounts.path(obstacle)));
                (
                    (group.home == Home::Namespace(address)).then_some(copy.cause),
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
                let description = "a private mount that the kernel made for its own use";
                (
                    Some(Cause::Unexplained),
                    (vec![Holder::new(Kind::Kernel { description }, None)], 0),
                )
            }
            Home::Loose(_) => (Some(Cause::LazyUnmount), self.keepers(group)),
        };
        Holder::new(Kind::Mount(Box::new(mount)), cause).with(held_by)
    }

    /// Another filesystem's mount that lies on, below or over one of the node's.
    fn in_the_way(&self, group: &Group) -> Option<Address> {
        let table = &self.evidence.census.mounts;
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
        let census = self.evidence.census;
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
            let description =
                "a reference inside the kernel, such as an NFS export or a system call under way";
            return (vec![Holder::new(Kind::Kernel { description }, None)], 0);
        }
        self.users(references, None)
    }

    /// The mount that speaks for the group, and what is common to all kinds of entry.
    fn describe(&self, group: &Group, risky: &FxHashSet<Address>) -> (Address, report::Mount) {
        let (evidence, table) = (self.evidence, &self.evidence.census.mounts);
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
                let copy = evidence.classify(*mount);
                let is_base = evidence
                    .base(*mount)
                    .is_some_and(|(base, _)| base == *mount);
                std::cmp::Reverse((
                    risky.contains(mount),
                    is_base,
                    copy.origin,
                    copy.obstacle.is_some(),
                    volume_path(path).is_some(),
                    path.len(),
                ))
            });
        }
        let shown = sample[0].0;
        let mut paths: Vec<String> = Vec::new();
        for path in sample
            .iter()
            .filter(|_| attached)
            .map(|(_, path)| printable(path))
        {
            if paths.len() <= MAX_OTHER_PATHS && !paths.contains(&path) {
                paths.push(path);
            }
        }
        // In a storm, whoever made the latest mount is the one to name.
        let makings = group
            .mounts
            .iter()
            .filter_map(|&mount| evidence.making(mount))
            .map(|made| &made.event.actor);
        let latest = makings
            .max_by_key(|actor| actor.time)
            .filter(|_| group.mounts.len() > SAMPLE);
        let found = table.get(shown).copied().unwrap_or_default();
        let mut paths = paths.into_iter();
        let mount = report::Mount {
            path: paths.next(),
            other_paths: paths.collect(),
            mount_id: found.id,
            root: Some(printable(&table.path_within(found.root))).filter(|root| root != "/"),
            count: group.mounts.len(),
            at_risk: group.at_risk,
            was_on_node: evidence.was_the_nodes(found.filesystem),
            made: latest
                .or_else(|| evidence.maker(shown).filter(|_| attached))
                .map(|actor| evidence.actor(actor)),
            ..report::Mount::default()
        };
        (shown, mount)
    }
}

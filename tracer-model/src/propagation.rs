//! Which mounts an unmount reaches. The kernel's rule is stated here and nowhere else.
//!
//! 1. An unmount is repeated on the same directory under every peer and slave of the victim's
//!    parent: [`Position::sends`] and [`Position::receives`].
//! 2. What is mounted there goes, unless something is mounted below it. A mount directly on top
//!    does not count, and drops into its place: [`pins`].
//! 3. If anything refers to a mount that would go, the whole unmount fails: [`Reach`].
//!
//! See `propagate_umount` and `propagate_mount_busy` in <https://github.com/torvalds/linux/blob/v6.12/fs/pnode.c>.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ObjectId;
use crate::census::{Census, Filesystem, Mount, MountTable};

/// Where something is mounted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub parent: ObjectId,
    /// The directory, in the parent's filesystem.
    pub mountpoint: ObjectId,
}

/// An unmount on its way: to one directory, under every mount that receives from a peer group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Unmount {
    group: u32,
    mountpoint: ObjectId,
}

impl Position {
    /// `None` for the top of a tree, which is mounted on nothing.
    pub fn of(table: &MountTable, mount: ObjectId) -> Option<Self> {
        let &Mount {
            parent, mountpoint, ..
        } = table.get(mount)?;
        (parent != mount).then_some(Self { parent, mountpoint })
    }

    /// What an unmount here sends out, if the parent is shared.
    pub fn sends(self, table: &MountTable) -> Option<Unmount> {
        let (group, mountpoint) = (table.get(self.parent)?.group, self.mountpoint);
        (group != 0).then_some(Unmount { group, mountpoint })
    }

    /// The unmounts that would be repeated here.
    pub fn receives(self, table: &MountTable) -> impl Iterator<Item = Unmount> {
        let mountpoint = self.mountpoint;
        senders(table, self.parent).map(move |group| Unmount { group, mountpoint })
    }

    /// Whether an unmount here is repeated at `other`.
    pub fn reaches(self, table: &MountTable, other: Self) -> bool {
        self.sends(table)
            .is_some_and(|sent| other.receives(table).any(|received| received == sent))
    }
}

/// The peer groups whose mounts and unmounts reach this mount: its own, and its masters'.
pub fn senders(table: &MountTable, mount: ObjectId) -> impl Iterator<Item = u32> {
    let masters = table.climb(mount, |mount| mount.master);
    masters
        .map(|(_, mount)| mount.group)
        .filter(|&group| group != 0)
}

/// Whether a child at this position keeps its parent from an unmount that reaches it.
pub fn pins(table: &MountTable, child: Position) -> bool {
    table
        .get(child.parent)
        .is_none_or(|parent| parent.root != child.mountpoint)
}

/// Some mounts, by the unmounts that are repeated where they are.
pub struct Reach<'a> {
    table: &'a MountTable,
    receivers: FxHashMap<Unmount, Vec<ObjectId>>,
}

impl<'a> Reach<'a> {
    /// Only a torn read nests deeper.
    const MAX_DEPTH: usize = 64;

    pub fn new(table: &'a MountTable, mounts: impl IntoIterator<Item = ObjectId>) -> Self {
        let mut receivers: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for mount in mounts {
            let received = Position::of(table, mount).into_iter();
            for unmount in received.flat_map(|position| position.receives(table)) {
                receivers.entry(unmount).or_default().push(mount);
            }
        }
        Self { table, receivers }
    }

    /// The others at which the unmount of any of `victims` is repeated, each after its victim.
    pub fn reached_by(&self, victims: &[ObjectId]) -> Vec<(ObjectId, ObjectId)> {
        let (mut sent, mut seen) = (FxHashSet::default(), FxHashSet::default());
        seen.extend(victims);
        let mut pairs = Vec::new();
        for &victim in victims {
            let unmount = Position::of(self.table, victim).and_then(|it| it.sends(self.table));
            let new = unmount.filter(|&unmount| sent.insert(unmount));
            let reached = new
                .and_then(|it| self.receivers.get(&it))
                .into_iter()
                .flatten();
            pairs.extend(
                reached
                    .filter(|&copy| seen.insert(copy))
                    .map(|&copy| (victim, copy)),
            );
        }
        pairs
    }

    /// Those of them that would go too, once the mounts below the victims had been unmounted.
    pub fn taken_by(&self, victims: &[ObjectId]) -> Vec<ObjectId> {
        let pairs = self.reached_by(victims).into_iter();
        let taken = pairs.filter(|&(victim, copy)| self.is_cleared(victim, copy, 0));
        taken.map(|(_, copy)| copy).collect()
    }

    fn is_cleared(&self, victim: ObjectId, copy: ObjectId, depth: usize) -> bool {
        let table = self.table;
        let children = |mount| {
            let children = table.children_of(mount).iter();
            let placed = children.filter_map(|&child| Some((child, Position::of(table, child)?)));
            placed.filter(move |(_, position)| position.parent == mount)
        };
        children(copy).all(|(child, position)| {
            !pins(table, position)
                || depth < Self::MAX_DEPTH
                    && children(victim).any(|(own, from)| {
                        from.reaches(table, position) && self.is_cleared(own, child, depth + 1)
                    })
        })
    }
}

/// The mounts that would be gone once the node had unmounted all its own of the filesystem.
pub fn followers<'a>(
    census: &Census,
    id: ObjectId,
    filesystem: &'a Filesystem,
) -> &'a FxHashSet<ObjectId> {
    filesystem.followers.get_or_init(|| {
        if census.node_has_any(&filesystem.mounts) {
            replay(
                &census.mounts,
                census.node.mounts_of(id),
                &filesystem.mounts,
            )
        } else {
            FxHashSet::default()
        }
    })
}

struct Replay<'a> {
    table: &'a MountTable,
    /// The unmounts that will be sent, and the mounts that each reaches.
    occupants: FxHashMap<Unmount, Vec<ObjectId>>,
    /// The new positions of mounts that have dropped into another's place.
    moved: FxHashMap<ObjectId, Position>,
    adopted: FxHashMap<ObjectId, Vec<ObjectId>>,
    gone: FxHashSet<ObjectId>,
}

fn replay(table: &MountTable, originals: &[ObjectId], mounts: &[ObjectId]) -> FxHashSet<ObjectId> {
    // Whatever the node has mounted below its own mounts must be unmounted before them.
    let victims = table.with_descendants(originals.to_vec());
    let order = children_first(table, &victims);

    let mut replay = Replay {
        table,
        occupants: FxHashMap::default(),
        moved: FxHashMap::default(),
        adopted: FxHashMap::default(),
        gone: FxHashSet::default(),
    };
    replay.occupants = order
        .iter()
        .filter_map(|&victim| replay.position(victim)?.sends(table))
        .map(|sent| (sent, Vec::new()))
        .collect();
    let mut entered = FxHashSet::default();
    let mut nearby = mounts.to_vec();
    while let Some(mount) = nearby.pop() {
        if entered.insert(mount) {
            replay.enter(mount);
            nearby.extend(table.children_of(mount));
            nearby.extend(
                table
                    .get(mount)
                    .filter(|_| table.covers_parent(mount))
                    .map(|found| found.parent),
            );
        }
    }
    for victim in order {
        replay.unmount(victim);
    }
    replay.gone
}

fn children_first(table: &MountTable, mounts: &[ObjectId]) -> Vec<ObjectId> {
    let all: FxHashSet<_> = mounts.iter().copied().collect();
    let is_top = |mount: &ObjectId| {
        table
            .get(*mount)
            .is_some_and(|found| found.parent == *mount || !all.contains(&found.parent))
    };
    let mut order: Vec<_> = mounts.iter().copied().filter(is_top).collect();
    let mut index = 0;
    while let Some(&mount) = order.get(index).filter(|_| order.len() <= all.len()) {
        order.extend(table.children_of(mount));
        index += 1;
    }
    order.reverse();
    order
}

impl Replay<'_> {
    fn position(&self, mount: ObjectId) -> Option<Position> {
        self.moved
            .get(&mount)
            .copied()
            .or_else(|| Position::of(self.table, mount))
    }

    fn enter(&mut self, mount: ObjectId) {
        let Some(position) = self.position(mount) else {
            return;
        };
        for unmount in position.receives(self.table) {
            self.occupants
                .entry(unmount)
                .and_modify(|found| found.push(mount));
        }
    }

    fn children(&self, mount: ObjectId) -> impl Iterator<Item = (ObjectId, Position)> {
        let adopted = self.adopted.get(&mount).into_iter().flatten();
        let all = self.table.children_of(mount).iter().chain(adopted);
        all.filter(|child| !self.gone.contains(child))
            .filter_map(|&child| Some((child, self.position(child)?)))
            .filter(move |(_, position)| position.parent == mount)
    }

    fn unmount(&mut self, victim: ObjectId) {
        if !self.gone.insert(victim) {
            return;
        }
        let Some(sent) = self
            .position(victim)
            .and_then(|position| position.sends(self.table))
        else {
            return;
        };
        let mut candidates = self
            .occupants
            .get_mut(&sent)
            .map(std::mem::take)
            .unwrap_or_default();
        // One candidate can hang below another, and must go for the other to.
        loop {
            let before = candidates.len();
            candidates.retain(|&candidate| !self.take(candidate, sent.mountpoint));
            if candidates.len() == before {
                break;
            }
        }
        self.occupants.entry(sent).or_default().extend(candidates);
    }

    /// Unmounts the candidate if the kernel would. Returns whether it is off this mountpoint.
    fn take(&mut self, candidate: ObjectId, mountpoint: ObjectId) -> bool {
        let position = self.position(candidate).filter(|position| {
            position.mountpoint == mountpoint && !self.gone.contains(&candidate)
        });
        let Some(position) = position else {
            return true;
        };
        if self
            .children(candidate)
            .any(|(_, child)| pins(self.table, child))
        {
            return false;
        }
        let on_top = self.children(candidate).next();
        self.gone.insert(candidate);
        if let Some((on_top, _)) = on_top {
            self.moved.insert(on_top, position);
            self.adopted
                .entry(position.parent)
                .or_default()
                .push(on_top);
            self.enter(on_top);
        }
        true
    }
}

//! Which mounts the node's unmount of a filesystem would take with it.
//!
//! This replays the kernel's rule (`propagate_umount`). An unmount reaches the same directory under
//! every peer and slave of the victim's parent. What is mounted there goes, unless something is
//! mounted below it; a mount directly on top does not count, and drops into its place.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::census::{Census, MountTable};
use crate::kernel::Address;

/// A directory under every mount that hears from a peer group.
type Spot = (u32, Address);

struct Replay<'a> {
    table: &'a MountTable,
    /// The spots that some unmount will reach, and what is mounted there.
    occupants: FxHashMap<Spot, Vec<Address>>,
    /// New parents and mountpoints, of mounts that have dropped into another's place.
    moved: FxHashMap<Address, (Address, Address)>,
    adopted: FxHashMap<Address, Vec<Address>>,
    gone: FxHashSet<Address>,
}

/// The mounts that would be gone once the node had unmounted all of its own.
pub(super) fn swept_by_node(
    census: &Census,
    filesystem: Address,
    mounts: &[Address],
) -> FxHashSet<Address> {
    let table = &census.mounts;
    // Whatever the node has mounted below its own mounts must be unmounted before them.
    let mut victims = census.node.mounts_of(filesystem).to_vec();
    let mut listed: FxHashSet<_> = victims.iter().copied().collect();
    let mut index = 0;
    while let Some(&victim) = victims.get(index) {
        victims.extend(
            table
                .children_of(victim)
                .iter()
                .filter(|&&child| listed.insert(child)),
        );
        index += 1;
    }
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
        .filter_map(|&victim| replay.spot_of(victim))
        .map(|spot| (spot, Vec::new()))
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

fn children_first(table: &MountTable, mounts: &[Address]) -> Vec<Address> {
    let all: FxHashSet<_> = mounts.iter().copied().collect();
    let is_top = |mount: &Address| {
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
    fn position(&self, mount: Address) -> Option<(Address, Address)> {
        let original = || {
            self.table
                .get(mount)
                .map(|found| (found.parent, found.mountpoint))
        };
        self.moved
            .get(&mount)
            .copied()
            .or_else(original)
            .filter(|&(parent, _)| parent != mount)
    }

    /// Where an unmount of this mount is repeated, if its parent is shared.
    fn spot_of(&self, mount: Address) -> Option<Spot> {
        let (parent, mountpoint) = self.position(mount)?;
        Some((self.table.get(parent)?.group, mountpoint)).filter(|&(group, _)| group != 0)
    }

    fn enter(&mut self, mount: Address) {
        let Some((parent, mountpoint)) = self.position(mount) else {
            return;
        };
        for group in self.table.senders(parent) {
            self.occupants
                .entry((group, mountpoint))
                .and_modify(|found| found.push(mount));
        }
    }

    fn children(&self, mount: Address) -> impl Iterator<Item = Address> {
        let adopted = self.adopted.get(&mount).into_iter().flatten();
        let all = self.table.children_of(mount).iter().chain(adopted).copied();
        all.filter(move |&child| {
            !self.gone.contains(&child)
                && self
                    .position(child)
                    .is_some_and(|(parent, _)| parent == mount)
        })
    }

    fn unmount(&mut self, victim: Address) {
        if !self.gone.insert(victim) {
            return;
        }
        let Some(spot) = self.spot_of(victim) else {
            return;
        };
        let mut candidates = self
            .occupants
            .get_mut(&spot)
            .map(std::mem::take)
            .unwrap_or_default();
        // One candidate can hang below another, and must go for the other to.
        loop {
            let before = candidates.len();
            candidates.retain(|&candidate| !self.take(candidate, spot.1));
            if candidates.len() == before {
                break;
            }
        }
        self.occupants.entry(spot).or_default().extend(candidates);
    }

    /// Unmounts the candidate if the kernel would. Returns whether it is off this mountpoint.
    fn take(&mut self, candidate: Address, mountpoint: Address) -> bool {
        let position = self
            .position(candidate)
            .filter(|&(_, at)| at == mountpoint && !self.gone.contains(&candidate));
        let Some(position) = position else {
            return true;
        };
        let root = self.table.get(candidate).map(|found| found.root);
        let is_on_top = |child: &Address| self.position(*child).map(|(_, at)| at) == root;
        if !self.children(candidate).all(|child| is_on_top(&child)) {
            return false;
        }
        let on_top = self.children(candidate).next();
        self.gone.insert(candidate);
        if let Some(on_top) = on_top {
            self.moved.insert(on_top, position);
            self.adopted.entry(position.0).or_default().push(on_top);
            self.enter(on_top);
        }
        true
    }
}

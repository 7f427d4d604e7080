//! The mounts around a copy, which decide whether an unmount can take it away.

use rustc_hash::FxHashSet;
use tracer_model::propagation::Position;

use super::context::Context;
use super::mounts::LoadMounts;
use crate::kernel::{Address, Pointer};

/// Outside a release, covers are looked for only in namespaces with this many mounts in all.
const MAX_COVER_SEARCH: u64 = 20_000;

impl Context<'_> {
    pub(super) fn load_mounts_around(
        &mut self,
        filesystem: Address,
        mounts: &[Address],
        node_unmounted: bool,
    ) {
        let table = &self.census.mounts;
        let originals = self
            .census
            .node
            .mounts_of(filesystem)
            .iter()
            .filter_map(|&mount| table.get(mount));
        let mountpoints: FxHashSet<_> = originals
            .flat_map(|mount| [mount.mountpoint, mount.root])
            .collect();
        let is_copy = |mount: &Address| {
            table
                .get(*mount)
                .is_some_and(|mount| mountpoints.contains(&mount.mountpoint))
        };
        self.load_descendants(
            mounts
                .iter()
                .copied()
                .filter(|mount| node_unmounted || is_copy(mount))
                .collect(),
        );
        if node_unmounted && !self.is_first_pass {
            self.load_covers(mounts);
            self.load_neighbours(mounts);
        }
    }

    pub(super) fn load_descendants(&mut self, mut parents: Vec<Address>) {
        let mut seen: FxHashSet<_> = parents.iter().copied().collect();
        while !parents.is_empty() {
            parents = self.census.mounts.load_children(self.kernel, &parents);
            parents.retain(|&child| seen.insert(child));
        }
    }

    /// A mount on any directory along a copy's path hides it.
    pub(super) fn load_covers(&mut self, mounts: &[Address]) {
        let namespaces = mounts
            .iter()
            .filter_map(|&mount| self.census.namespace_of(mount));
        let sizes: FxHashSet<_> = namespaces
            .map(|(at, found)| (at, found.mount_count))
            .collect();
        let total: u64 = sizes.into_iter().map(|(_, count)| u64::from(count)).sum();
        if total > MAX_COVER_SEARCH && !self.scope.has_hazards() {
            self.census.covers_unknown = true;
            return;
        }
        let mut seen = FxHashSet::default();
        let mut ancestors = Vec::new();
        for &mount in mounts {
            let lineage = self.census.mounts.lineage(mount).map(|(at, _)| at);
            ancestors.extend(lineage.take_while(|&at| seen.insert(at)));
        }
        // The copies of all volumes hang from the same few mounts.
        ancestors.retain(|it| !self.census.mounts.children.contains_key(it));
        let table = &mut self.census.mounts;
        let mut siblings = table.list_children(self.kernel, &ancestors);
        if !self.scope.has_hazards() {
            siblings = self.siblings_that_matter(&siblings, &seen);
        }
        self.census.mounts.load(self.kernel, &siblings);
    }

    /// Of these and earlier ones, those that are on the way to any of `mounts`, and those that are
    /// where the node has a mount, by which an inference tells the order of things. The rest are
    /// mostly the copies of other volumes.
    fn siblings_that_matter(
        &mut self,
        new: &[Address],
        mounts: &FxHashSet<Address>,
    ) -> Vec<Address> {
        let (table, unread) = (&self.census.mounts, &mut self.unread_siblings);
        let mountpoints = self
            .kernel
            .pointers(new, self.kernel.layout.mount_mountpoint);
        for (&sibling, mountpoint) in new.iter().zip(mountpoints) {
            unread.entry(mountpoint).or_default().push(sibling);
        }
        let mountpoint = |mount: &Address| Some(table.get(*mount)?.mountpoint);
        let own: FxHashSet<_> = mounts.iter().filter_map(mountpoint).collect();
        let nodes = self
            .census
            .node
            .mounts
            .values()
            .flatten()
            .filter(|_| !new.is_empty());
        let ways = own.into_iter().flat_map(|it| table.directories(it));
        let directories = ways.chain(nodes.filter_map(mountpoint));
        directories
            .filter_map(|it| unread.remove(&it))
            .flatten()
            .collect()
    }

    /// Under a shared parent, an unmount also reaches the same directory in other namespaces,
    /// whatever is mounted there now. Returns all the mounts on those directories.
    pub(super) fn load_neighbours(&mut self, mounts: &[Address]) -> Vec<Address> {
        let (kernel, table) = (self.kernel, &self.census.mounts);
        let Some(layout) = kernel.needs(&kernel.layout.groups.neighbours) else {
            self.census.covers_unknown = true;
            return Vec::new();
        };
        let mut seen = FxHashSet::default();
        let mut neighbours = Vec::new();
        for &address in mounts {
            let position =
                Position::of(table, address).filter(|found| found.sends(table).is_some());
            if !position.is_some_and(|found| seen.insert(found.mountpoint)) {
                continue;
            }
            let Some(record) = kernel.pointer(address, &[layout.mount_mountpoint_record]) else {
                // It has just been unmounted, which the next pass will see.
                continue;
            };
            let link = layout.mount_mountpoint_link;
            let belongs = |last: Address| {
                kernel.pointer(last.container(link), &[layout.mount_mountpoint_record])
                    == Some(record)
            };
            match kernel.chain(record.member(layout.mountpoint_mounts), 0, belongs) {
                Ok(links) => {
                    neighbours.extend(links.into_iter().map(|found| found.container(link)));
                }
                Err(_) => self.census.covers_unknown = true,
            }
        }
        self.load_mounts(&neighbours);
        neighbours
    }
}

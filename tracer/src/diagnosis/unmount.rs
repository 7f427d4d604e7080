//! Why an unmount failed with EBUSY.

use serde::Serialize;

use super::report::Holder;
use super::{Detail, Evidence, HolderSummary, culprits, tree};
use crate::census::Target;
use crate::kernel::event;
use crate::text::printable;

const MAX_BELOW: usize = 5;

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct BusyMount {
    pub path: String,
    /// Whoever uses the mount, or a copy to which its unmount would propagate.
    pub holders: Vec<HolderSummary>,
    pub mounts_below: Vec<String>,
}

impl Evidence<'_> {
    /// `None` if the mount has gone since. The census must have the node's users in its scope.
    pub fn busy_mount(&self, event: &event::Mount) -> Option<BusyMount> {
        let (census, table) = (self.census, &self.census.mounts);
        let mount = table
            .get(event.address)
            .filter(|found| found.id == event.id)?;
        let group = table.get(mount.parent)?.group;
        let is_reached = |&&other: &&_| {
            let same_place = table
                .get(other)
                .filter(|found| found.mountpoint == mount.mountpoint);
            other == event.address
                || same_place
                    .is_some_and(|found| table.senders(found.parent).any(|sender| sender == group))
        };
        let reached = census
            .filesystems
            .get(&mount.filesystem)?
            .mounts
            .iter()
            .filter(is_reached);
        let references = reached.flat_map(|&mount| census.references_to(Target::Mount(mount)));
        let (holders, _): (Vec<Holder>, _) =
            tree::Builder::new(self, Detail::Grouped).users(references.collect(), None);
        let below = table.children_of(event.address).iter().take(MAX_BELOW);
        Some(BusyMount {
            path: printable(&table.path(event.address)),
            holders: culprits::among(&holders),
            mounts_below: below.map(|&child| printable(&table.path(child))).collect(),
        })
    }
}

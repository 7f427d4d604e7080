//! A cheap test that rules out risk for most volumes. Every namespace that follows the node has a
//! copy of every volume, so a census of them all would cost namespaces times volumes.

use tracer_model::census::MountTable;
use tracer_model::propagation::Position;

use super::NodeMount;
use super::mounts::LoadMounts;
use super::superblocks::mounts_of;
use crate::kernel::{Kernel, Pointer, Word};

pub struct RiskPrefilter<'a> {
    kernel: &'a Kernel,
    /// The copies of different volumes have the same few parents.
    parents: MountTable,
}

impl<'a> RiskPrefilter<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        Self {
            kernel,
            parents: MountTable::default(),
        }
    }

    /// Whether unmounting these mounts of the node's is sure to take every copy of them along:
    /// each has nothing mounted on it, and a parent that receives from an original's parent.
    ///
    /// `false` says only that a census must decide.
    pub fn clears(&mut self, originals: &[NodeMount]) -> bool {
        originals
            .chunk_by(|a, b| a.filesystem == b.filesystem)
            .all(|originals| {
                self.copies(originals)
                    .is_some_and(|copies| self.all_follow(&copies, originals))
            })
    }

    /// Where the copies are. `None` if they cannot be read, or one has a child.
    fn copies(&self, originals: &[NodeMount]) -> Option<Vec<Position>> {
        let (kernel, layout) = (self.kernel, &self.kernel.layout);
        let mounts = mounts_of(kernel, originals.first()?.filesystem).ok()?;
        let members = [
            layout.mount_parent,
            layout.mount_mountpoint,
            layout.mount_children,
        ];
        let mut copies = Vec::with_capacity(mounts.len());
        for (&mount, row) in mounts.iter().zip(kernel.rows(&mounts, members)) {
            let [parent, mountpoint, first_child] = row?.map(Word::address);
            if originals.iter().all(|own| own.mountpoint != mountpoint)
                || originals.iter().any(|own| own.address == mount)
            {
                continue;
            }
            if first_child != mount.member(layout.mount_children) || parent == mount {
                return None;
            }
            copies.push(Position { parent, mountpoint });
        }
        Some(copies)
    }

    fn all_follow(&mut self, copies: &[Position], originals: &[NodeMount]) -> bool {
        let parents: Vec<_> = copies.iter().map(|copy| copy.parent).collect();
        self.parents.load(self.kernel, &parents);
        copies.iter().all(|copy| {
            let mut received = copy.receives(&self.parents);
            received.any(|unmount| originals.iter().any(|own| own.unmount == Some(unmount)))
        })
    }
}

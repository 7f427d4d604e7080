//! The filesystems on no block device that may matter: NFS, FUSE, a dataset, a tmpfs. Every
//! container has a dozen of its own, which are ruled out cheaply.

use tracer_model::volume::{is_ephemeral, volume_path};
use tracer_model::{DeviceNumber, Printable};

use super::context::Context;
use super::node_summary::{NodeMount, node_mounts};
use super::superblocks::{Superblock, magic, mounts_of, type_of};
use crate::kernel::Address;

/// How many mounts are looked at from each end of the list of one that the node has not.
const SAMPLE: usize = 8;

#[derive(Debug)]
pub struct OtherFilesystem {
    pub id: Address,
    pub number: DeviceNumber,
    pub fs_type: Printable,
    /// Whether the probes report its mounts and its end. It has no history otherwise.
    pub is_followed: bool,
    /// The node's.
    pub mounts: Vec<NodeMount>,
    /// Where the node has none, the paths of some others.
    pub left_at: Vec<Vec<u8>>,
}

impl OtherFilesystem {
    pub fn paths(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.mounts.iter().map(|it| &it.path).chain(&self.left_at)
    }
}

impl Context<'_> {
    pub(super) fn other_filesystems(&mut self) -> Vec<OtherFilesystem> {
        let mut all = self.superblocks.all().to_vec();
        // The head of their list reads as a superblock too, with no number.
        all.retain(|it| {
            it.device.major == 0
                && it.device.minor != 0
                && !it.is_on_device()
                && !magic::PSEUDO.contains(&it.magic)
        });
        let samples: Vec<_> = all
            .iter()
            .map(|it| self.sample_off_node(it.address))
            .collect();
        self.load_mounts(&samples.concat());
        let found = all
            .iter()
            .zip(samples)
            .filter_map(|(it, sample)| self.other_filesystem(it, &sample));
        found.collect()
    }

    fn sample_off_node(&self, filesystem: Address) -> Vec<Address> {
        if !self.census.node.mounts_of(filesystem).is_empty() {
            return Vec::new();
        }
        // A list that changes is that of a filesystem in use, and its events bring another scan.
        let mut mounts = mounts_of(self.kernel, filesystem).unwrap_or_default();
        if mounts.len() > 2 * SAMPLE {
            mounts.drain(SAMPLE..mounts.len() - SAMPLE);
        }
        mounts
    }

    fn other_filesystem(
        &self,
        superblock: &Superblock,
        sample: &[Address],
    ) -> Option<OtherFilesystem> {
        let (census, id) = (&self.census, superblock.address);
        let is_followed = magic::is_storage(superblock.magic);
        let is_lasting =
            |path: &[u8]| superblock.magic != magic::TMPFS || !is_ephemeral(path, "tmpfs");
        let mut mounts: Vec<_> = node_mounts(census, id).collect();
        mounts.retain(|it| is_lasting(&it.path));
        let left = sample.iter().filter_map(|&mount| {
            let path = census
                .is_attached(mount)
                .then(|| census.mounts.path(mount).bytes)?;
            let matters =
                is_followed || volume_path(&path).is_some() || self.is_on_nodes_directory(mount);
            (matters && is_lasting(&path)).then_some(path)
        });
        let left_at: Vec<_> = left.collect();
        (is_followed || !mounts.is_empty() || !left_at.is_empty()).then(|| OtherFilesystem {
            id,
            number: superblock.device,
            fs_type: type_of(self.kernel, id),
            is_followed,
            mounts,
            left_at,
        })
    }

    /// Whether it can be a copy of a mount that the node had.
    fn is_on_nodes_directory(&self, mount: Address) -> bool {
        let census = &self.census;
        let parent = census
            .mounts
            .get(mount)
            .map(|it| it.parent)
            .unwrap_or_default();
        census.mounts.get(parent).is_some_and(|it| {
            !census.node.mounts_of(it.filesystem).is_empty()
                && !magic::PSEUDO.contains(&self.superblocks.magic_of(it.filesystem))
                && !census.is_at_root(mount)
                && !census.is_container_root(parent)
        })
    }
}

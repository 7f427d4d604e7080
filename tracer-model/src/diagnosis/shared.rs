//! An NFS filesystem that is many volumes: each directory of a server's disk that is mounted
//! shares one superblock. What is wrong with one volume says nothing of the others.

use super::failed_unmounts::narrow_advice;
use super::tree::Builder;
use super::{Detail, faults, paths};
use crate::census::Filesystem;
use crate::{ObjectId, Printable, Report, Snapshot, State, Volume};

const MAX_MOUNTS: usize = 20;

impl Snapshot {
    /// Its source, or only the server where the node's mounts are of different directories.
    pub(super) fn common_source(&self, id: ObjectId, filesystem: &Filesystem) -> Printable {
        let mut roots = self.census.sample_of_node_mounts(id).map(|(_, it)| it.root);
        let is_shared = roots
            .next()
            .is_some_and(|first| roots.any(|it| it != first));
        let server = faults::server(filesystem).filter(|_| is_shared);
        server.unwrap_or_else(|| filesystem.source.clone())
    }

    /// Those of the node's mounts that are stale, if others are not.
    pub fn stale_among_sound(&self, id: ObjectId) -> Vec<ObjectId> {
        let (census, mounts) = (&self.census, self.census.node.mounts_of(id));
        let Some(filesystem) = census
            .filesystems
            .get(&id)
            .filter(|it| it.failure.is_none())
        else {
            return Vec::new();
        };
        let is_stale = |&it: &ObjectId| {
            census
                .mounts
                .get(it)
                .is_some_and(|it| filesystem.stale_roots.contains(&it.root))
        };
        let stale: Vec<_> = mounts.iter().copied().filter(is_stale).collect();
        let count = if stale.len() < mounts.len() {
            MAX_MOUNTS
        } else {
            0
        };
        stale.into_iter().take(count).collect()
    }

    /// Has the report on the filesystem be about those mounts alone.
    pub(super) fn narrow_to_stale_mounts(&self, report: &mut Report, id: ObjectId, detail: Detail) {
        let (stale, table) = (self.stale_among_sound(id), &self.census.mounts);
        let Some(&first) = stale.first() else { return };
        let reports = stale
            .iter()
            .filter_map(|&it| paths::of_mount(self, id, table.get(it)?.id, detail));
        narrow_advice(report, &reports.collect::<Vec<_>>());
        let mut volumes = stale.iter().filter_map(|it| self.mount_volumes.get(it));
        report.volume = Volume::common_to(volumes.clone()).or_else(|| volumes.next().cloned());
        report.mount_path = Some(table.path(first).printable());
        if report.state < State::AtRisk {
            report.holders =
                vec![Builder::new(self, detail).part_of_filesystem(id, |it| stale.contains(&it))];
        }
    }
}

//! An NFS filesystem that is many volumes: each directory of a server's disk that is mounted
//! shares one superblock. What is wrong with one volume says nothing of the others.

use rustc_hash::FxHashSet;

use super::failed_unmounts::narrow_advice;
use super::inference::Provenance;
use super::tree::Builder;
use super::{Detail, faults, paths};
use crate::census::Filesystem;
use crate::volume::volume_path;
use crate::{ObjectId, Printable, Report, Snapshot, State, Volume};

const MAX_MOUNTS: usize = 20;

impl Snapshot {
    /// The mounts that are no part of any leak of a filesystem on no device: a nested kubelet's, and
    /// a workload's own of another directory than the node's or a volume's.
    pub(crate) fn strangers(&self, id: ObjectId) -> FxHashSet<ObjectId> {
        let (census, table) = (&self.census, &self.census.mounts);
        let found = census
            .filesystems
            .get(&id)
            .filter(|_| census.device_of(id).is_none());
        let mounts = found.into_iter().flat_map(|it| &it.mounts).copied();
        let root = |mount| table.get(mount).map(|it| it.root).unwrap_or_default();
        let is_below = |mount, roots: &FxHashSet<_>| {
            table.directories(root(mount)).any(|it| roots.contains(&it))
        };
        let was_there = |mount| {
            table
                .get(mount)
                .is_some_and(|it| self.node_had_it_there(it))
        };
        let nested: FxHashSet<_> = mounts
            .clone()
            .filter(|&it| self.is_nested_volume(it))
            .map(root)
            .collect();
        let was_the_nodes = self.was_the_nodes(id);
        // That the node had the filesystem says nothing of a mount that it cannot be tied to.
        let may_be_own = |mount| {
            let is_untied = || {
                was_the_nodes
                    && census.is_attached(mount)
                    && self.provenance(mount) != Provenance::Inherited
            };
            volume_path(&table.path(mount).bytes).is_none()
                && !self.is_declared(mount)
                && (self.was_made_in_place(mount) || is_untied())
        };
        let (mut strangers, mut own) = (FxHashSet::default(), Vec::new());
        let past = self.history.filesystems.get(&id).into_iter();
        let mut roots: FxHashSet<_> = past.flat_map(|it| it.node_roots.iter().copied()).collect();
        for mount in mounts {
            let is_the_nodes = census.is_on_node(mount) || was_there(mount);
            if !is_the_nodes
                && is_below(mount, &nested)
                && self.provenance(mount) != Provenance::Inherited
            {
                strangers.insert(mount);
            } else if !is_the_nodes && may_be_own(mount) {
                own.push(mount);
            } else {
                roots.insert(root(mount));
            }
        }
        // A bind of the node's mount is newer than that.
        let mounted = self.first_mount_on_node(id);
        let is_older = |mount| {
            self.creation(mount)
                .is_some_and(|it| Some(it.event.actor.time) < mounted)
        };
        strangers.extend(
            own.into_iter()
                .filter(|&it| is_older(it) || !is_below(it, &roots)),
        );
        strangers
    }

    pub(super) fn has_only_strangers(&self, id: ObjectId, filesystem: &Filesystem) -> bool {
        !filesystem.mounts.is_empty() && self.strangers(id).len() == filesystem.mounts.len()
    }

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

    /// Has the report on the filesystem be about those mounts alone. Returns the reports on them.
    pub(super) fn narrow_to_stale_mounts(
        &self,
        report: &mut Report,
        id: ObjectId,
        detail: Detail,
    ) -> Vec<Report> {
        let (stale, table) = (self.stale_among_sound(id), &self.census.mounts);
        let Some(&first) = stale.first() else {
            return Vec::new();
        };
        let reports: Vec<_> = stale
            .iter()
            .filter_map(|&it| paths::of_mount(self, id, table.get(it)?.id, detail))
            .collect();
        narrow_advice(report, &reports);
        let mut volumes = stale.iter().filter_map(|it| self.mount_volumes.get(it));
        report.volume = Volume::common_to(volumes.clone()).or_else(|| volumes.next().cloned());
        report.mount_path = Some(table.path(first).printable());
        if report.state < State::AtRisk {
            report.holders =
                vec![Builder::new(self, detail).part_of_filesystem(id, |it| stale.contains(&it))];
        }
        reports
    }
}

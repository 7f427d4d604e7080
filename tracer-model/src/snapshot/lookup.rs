//! From whatever an operator has at hand to one of a saved snapshot's subjects.

use super::Snapshot;
use crate::{ObjectId, Printable, Query, Subject, Unknown};

impl Snapshot {
    pub fn find(&self, query: &Query) -> Result<Subject, Unknown> {
        self.find_as_spelled(query).or_else(|unknown| {
            let mut others = query.tidied().into_iter();
            others
                .find_map(|it| self.find_as_spelled(&it).ok())
                .ok_or(unknown)
        })
    }

    fn find_as_spelled(&self, query: &Query) -> Result<Subject, Unknown> {
        let device = self.asked_as.get(&query.text).copied().map(Subject::Device);
        if let Some(asked) = device.or(self.others_asked_as.get(&query.text).copied()) {
            return Ok(asked);
        }
        let devices = self.census.devices.values().map(|device| &device.info);
        if let Some(info) = query.only(&query.best(&devices))? {
            return Ok(Subject::Device(info.key));
        }
        let mut found = query
            .clean_path()
            .map(|path| self.at(&path))
            .unwrap_or_default();
        if found.is_empty() {
            found = self.filesystems_called(query);
        }
        if found.is_empty() {
            found = self.volumes_called(query);
        }
        found.sort_unstable();
        found.dedup();
        match found[..] {
            [only] => Ok(only),
            [] => {
                let others = self.subjects.iter().filter(|it| it.device().is_none());
                let names = devices.map(|info| info.name.clone());
                let names = names.chain(self.names(others));
                Err(Unknown::NotInSnapshot(query.text.clone(), names.collect()))
            }
            _ => Err(Unknown::Ambiguous(
                query.text.clone(),
                self.names(found.iter()),
            )),
        }
    }

    fn names<'a>(&self, subjects: impl Iterator<Item = &'a Subject>) -> Vec<Printable> {
        let named = subjects.filter_map(|&subject| self.describe(subject));
        named.map(|subject| subject.name().clone()).collect()
    }

    fn at(&self, path: &Printable) -> Vec<Subject> {
        let (census, table) = (&self.census, &self.census.mounts);
        let is_there = |subject: &&Subject| {
            (subject.location()).is_some_and(|it| table.path_of(it).printable() == *path)
        };
        if let Some(&subject) = self.subjects.iter().find(is_there) {
            return vec![subject];
        }
        let is_covered = |mount| {
            table
                .children_of(mount)
                .iter()
                .any(|&it| table.covers_parent(it))
        };
        let mut found = Vec::new();
        for (&filesystem, all) in &census.filesystems {
            let is_left = !census.node_has_any(&all.mounts);
            let was_there = |&mount: &ObjectId| {
                let paths = [Some(table.path(mount)), self.path_on_node(mount)];
                paths
                    .into_iter()
                    .flatten()
                    .any(|it| it.printable() == *path)
            };
            if is_left
                && all
                    .mounts
                    .iter()
                    .filter(|&&it| census.is_attached(it))
                    .any(was_there)
            {
                found.push(Subject::Filesystem(filesystem));
            }
            for &mount in census.node.mounts_of(filesystem) {
                if census.examined.contains_key(&mount)
                    && !is_covered(mount)
                    && table.path(mount).printable() == *path
                    && let Some(id) = table.get(mount).map(|found| found.id)
                {
                    return vec![Subject::Mount { filesystem, id }];
                }
            }
        }
        found
    }

    fn filesystems_called(&self, query: &Query) -> Vec<Subject> {
        let called = self.census.filesystems.iter().filter(|(_, found)| {
            query.text.parse() == Ok(found.device) || query.is_source(&found.source)
        });
        called.map(|(&id, _)| Subject::Filesystem(id)).collect()
    }

    fn volumes_called(&self, query: &Query) -> Vec<Subject> {
        let devices = self.volumes.iter();
        let devices = devices.map(|(&key, volume)| (Subject::Device(key), volume.clone()));
        let filesystems = (self.census.filesystems.keys())
            .filter_map(|&id| Some((Subject::Filesystem(id), self.volume_of_filesystem(id)?)));
        let found = query.best_volumes(devices.chain(filesystems).collect());
        found.into_iter().map(|(subject, _)| subject).collect()
    }
}

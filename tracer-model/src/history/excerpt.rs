//! The part of history that goes into a snapshot.

use rustc_hash::FxHashSet;

use super::{Actor, Cgroups, FilesystemHistory, History};
use crate::census::Census;
use crate::diagnosis::{Detail, shown_mounts};

impl History {
    /// A copy of all that a diagnosis of this census can ask about.
    pub(crate) fn excerpt(&self, census: &Census, detail: Detail) -> Self {
        let mut excerpt = Self {
            since: self.since,
            whole_since: self.whole_since,
            ..Self::default()
        };
        let failed = self.failed_unmounts.iter();
        excerpt.failed_unmounts.extend(
            failed
                .filter(|it| census.filesystems.contains_key(&it.filesystem))
                .cloned(),
        );
        if self.since.is_none() && self.filesystems.is_empty() && self.devices.is_empty() {
            return excerpt;
        }
        for number in census.devices.keys().map(|key| key.number) {
            excerpt
                .devices
                .extend(self.devices.get(&number).map(|past| (number, past.clone())));
        }
        let on_devices = census
            .devices
            .values()
            .flat_map(|device| &device.filesystems);
        for &id in on_devices.chain(census.filesystems.keys()) {
            excerpt
                .filesystems
                .extend(self.filesystems.get(&id).map(|past| (id, past.clone())));
        }
        let mut seen = FxHashSet::default();
        for shown in shown_mounts(census, detail) {
            for (id, mount) in census
                .mounts
                .lineage(shown)
                .take_while(|&(id, _)| seen.insert(id))
            {
                let creation = self.mounts.get(&mount.id).filter(|found| found.mount == id);
                excerpt
                    .mounts
                    .extend(creation.map(|found| (mount.id, found.clone())));
            }
            if let Some((_, namespace)) = census.namespace_of(shown)
                && let Some(creation) = self.namespaces.get(&namespace.inode)
            {
                excerpt
                    .namespaces
                    .entry(namespace.inode)
                    .or_insert_with(|| creation.clone());
            }
        }
        excerpt
    }

    /// Once the actors have been named, a snapshot has no use for their cgroups' paths.
    pub fn forget_cgroups(&mut self) {
        let forget = |actor: &mut Actor| actor.cgroups = Cgroups::default();
        self.for_each_actor(forget);
        let mut filesystems: Vec<_> = self.filesystems.values_mut().collect();
        for past in self.devices.values_mut() {
            past.opens
                .iter_mut()
                .for_each(|open| forget(&mut open.actor));
            filesystems.extend(past.released.as_deref_mut());
        }
        let mounts = filesystems.into_iter().flat_map(|past| &mut past.mounts);
        mounts.for_each(|event| forget(&mut event.actor));
    }

    /// Calls `each` with every actor that a report can show.
    pub fn for_each_actor(&mut self, mut each: impl FnMut(&mut Actor)) {
        fn of_filesystem(past: &mut FilesystemHistory) -> impl Iterator<Item = &mut Actor> {
            let unmounts = past.unmounts.iter_mut().map(|event| &mut event.actor);
            unmounts.chain(&mut past.born).chain(&mut past.released)
        }
        for past in self.devices.values_mut() {
            for attempt in &mut past.attempts {
                each(&mut attempt.actor);
                attempt.passers.iter_mut().for_each(&mut each);
            }
            let open = past.opens.iter_mut().filter(|open| open.closed.is_none());
            open.map(|open| &mut open.actor)
                .chain(&mut past.claim)
                .chain(
                    past.released
                        .as_deref_mut()
                        .into_iter()
                        .flat_map(of_filesystem),
                )
                .for_each(&mut each);
        }
        (self.filesystems.values_mut().flat_map(of_filesystem))
            .chain(self.namespaces.values_mut().map(|found| &mut found.actor))
            .chain(self.mounts.values_mut().map(|found| &mut found.event.actor))
            .chain(
                self.failed_unmounts
                    .iter_mut()
                    .flat_map(|it| [&mut it.first, &mut it.last]),
            )
            .for_each(each);
    }
}

//! The filesystems with a blocked mount, and the volumes on no device that are leaked or at risk.

mod exports;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tracer_model::diagnosis::{Assessment, assess_filesystem};
use tracer_model::episode::{Ending, Episode, EpisodeKey, EpisodeLog};
use tracer_model::history::{FailedUnmount, History};
use tracer_model::state::{Leak, Live};
use tracer_model::{
    BootTime, Clock, Detail, DeviceNumber, ObjectId, Pid, Report, Snapshot, State, Subject,
    diagnose,
};

use self::exports::{as_it_is, as_it_was};
use super::episodes;
use super::record::Record;
use super::risks::Risks;
use super::status::{Filesystems, StuckFilesystem};
use crate::events::{EventReader, Host};

pub(super) struct FilesystemStates {
    grace: Duration,
    troubled: BTreeMap<ObjectId, Troubled>,
    pub risks: Risks,
    /// What is exported, until something changes.
    exported: Option<Arc<Filesystems>>,
}

#[derive(Default)]
struct Troubled {
    number: DeviceNumber,
    leaked_since: Option<BootTime>,
    stuck: Option<StuckFilesystem>,
    /// Those of its holders that this process can watch.
    processes: Vec<Pid>,
    risky_namespaces: BTreeSet<u64>,
}

impl FilesystemStates {
    /// Goes on from an earlier agent's state. That stands until a census can tell better.
    pub fn new(
        grace: Duration,
        live: &Live,
        episodes: &EpisodeLog,
        numbers: impl Fn(ObjectId) -> Option<DeviceNumber>,
    ) -> Self {
        let leaks = (live.filesystem_leaks.iter())
            .flat_map(|leak| leak.filesystems.iter().map(|&id| (id, Some(leak.since))));
        let blocked = live
            .history
            .repeated_unmounts()
            .map(|it| (it.filesystem, None));
        let troubled = blocked.chain(leaks).filter_map(|(id, leaked_since)| {
            let number = numbers(id)?;
            let stuck = episodes
                .get(EpisodeKey::Filesystem(number))
                .and_then(as_it_was);
            Some((
                id,
                Troubled {
                    number,
                    leaked_since,
                    stuck,
                    ..Troubled::default()
                },
            ))
        });
        let mut risks = Risks::default();
        risks.earlier.clone_from(&live.risks);
        Self {
            grace,
            troubled: troubled.collect(),
            risks,
            exported: None,
        }
    }

    /// Ends the episodes that an earlier agent left open, of filesystems that have gone since.
    pub fn end_others(&self, episodes: &mut EpisodeLog, clock: Clock) -> Vec<Episode> {
        let is_over = |key: &EpisodeKey| matches!(key, EpisodeKey::Filesystem(number) if self.troubled.values().all(|it| it.number != *number));
        let over: Vec<_> = episodes.open().map(|it| it.0).filter(is_over).collect();
        over.into_iter()
            .filter_map(|key| episodes.end(key, Ending::Freed, None, clock))
            .collect()
    }

    /// Those that are leaked, if only within the grace.
    pub fn leaks(&self) -> Vec<Leak> {
        let all = self.troubled.iter();
        all.filter_map(|(&id, it)| {
            Some(Leak {
                since: it.leaked_since?,
                filesystems: vec![id],
            })
        })
        .collect()
    }

    pub fn all(&self) -> impl Iterator<Item = ObjectId> {
        self.troubled.keys().copied()
    }

    /// Those that are leaked or blocked, or may be blocked.
    pub fn urgent(&self, history: &History) -> BTreeSet<ObjectId> {
        let known = self
            .troubled
            .iter()
            .filter(|(_, it)| it.stuck.is_some() || it.leaked_since.is_some());
        let refused = history.repeated_unmounts().map(|it| it.filesystem);
        known.map(|(&id, _)| id).chain(refused).collect()
    }

    /// Whether a process that is exported as a holder has exited.
    pub fn has_lost_a_holder(&self, host: &impl Host) -> bool {
        let mut processes = self.troubled.values().flat_map(|it| &it.processes);
        processes.any(|&pid| !host.is_alive(pid))
    }

    /// When the next leak's grace runs out, or a failed unmount becomes too old to block.
    pub fn next_change(&self, history: &History) -> Option<BootTime> {
        let waiting = self.troubled.values().filter(|it| it.stuck.is_none());
        let graces = waiting.filter_map(|it| Some(it.leaked_since? + self.grace));
        graces
            .chain(history.repeated_unmounts().map(FailedUnmount::expiry))
            .min()
    }

    /// When the next namespace's grace runs out.
    pub fn next_risk(&self) -> Option<BootTime> {
        Some(self.risks.oldest_unconfirmed()? + self.grace)
    }

    /// For one that has ended. The next often gets its address and its number.
    pub fn remove(
        &mut self,
        id: ObjectId,
        episodes: &mut EpisodeLog,
        clock: Clock,
    ) -> Option<Record> {
        let key = EpisodeKey::Filesystem(self.troubled.remove(&id)?.number);
        self.exported = None;
        Some(Record::Resolved(
            episodes.end(key, Ending::Freed, None, clock)?.into(),
        ))
    }

    /// The key of its episode, if it has one.
    pub fn episode_of(&self, id: ObjectId) -> Option<EpisodeKey> {
        let troubled = self.troubled.get(&id).filter(|it| it.stuck.is_some())?;
        Some(EpisodeKey::Filesystem(troubled.number))
    }

    /// Takes a census of these, and brings their states up to date. Returns that snapshot.
    pub fn examine(
        &mut self,
        ids: &[ObjectId],
        reader: &mut EventReader<impl Host>,
        episodes: &mut EpisodeLog,
        records: &mut Vec<Record>,
    ) -> Snapshot {
        let clock = reader.host.clock();
        let mounts = reader
            .history
            .repeated_unmounts()
            .filter(|it| ids.contains(&it.filesystem));
        let mounts: Vec<_> = mounts.map(FailedUnmount::subject).collect();
        let subjects = ids
            .iter()
            .copied()
            .map(Subject::Filesystem)
            .chain(mounts.iter().copied());
        let snapshot =
            reader
                .collector
                .snapshot(subjects.collect(), &reader.history, clock, Detail::Grouped);
        reader.history.keep_proofs(&snapshot);
        reader.drain();
        // What a census with gaps did not see may still be there, so it ends nothing.
        let is_blind = snapshot.census.may_have_missed_trouble();
        for &id in ids {
            // It has ended during the census, and its event tells who did that.
            if reader.is_newly_released(id) {
                continue;
            }
            let (mut blocked, mut is_busy) = (Vec::new(), false);
            for &mount in mounts.iter().filter(|it| it.filesystem() == Some(id)) {
                let report = diagnose(&snapshot, mount, Detail::Grouped);
                is_busy |= report.as_ref().is_some_and(|it| it.state == State::InUse);
                match report.filter(|it| it.state == State::Blocked) {
                    Some(report) if snapshot.is_on_volume_mount(&report) => blocked.push(report),
                    None if !is_blind => reader.history.forget_failed_unmount(mount),
                    _ => {}
                }
            }
            let is_volume =
                snapshot.census.device_of(id).is_none() && snapshot.is_persistent_volume(id);
            let assessment = assess_filesystem(&snapshot, id)
                .filter(|_| is_volume)
                .unwrap_or_default();
            if !is_blind
                || assessment.leaked
                || !blocked.is_empty()
                || !self.troubled.contains_key(&id)
            {
                let found = Found {
                    id,
                    assessment,
                    blocked,
                    is_busy,
                };
                self.update(&snapshot, found, episodes, records);
                let troubled = self.troubled.get_mut(&id).into_iter();
                troubled.for_each(|it| it.processes.retain(|&pid| reader.host.is_alive(pid)));
            }
        }
        snapshot
    }

    fn update(
        &mut self,
        snapshot: &Snapshot,
        found: Found,
        episodes: &mut EpisodeLog,
        records: &mut Vec<Record>,
    ) {
        let (
            Found {
                id,
                assessment,
                blocked,
                is_busy,
            },
            clock,
        ) = (found, snapshot.clock);
        let number = snapshot.census.filesystems.get(&id).map(|it| it.device);
        // The probes do not report the end of a tmpfs, whose address or number another may have now.
        let others = self
            .troubled
            .iter()
            .filter(|&(&own, it)| (own == id) != (Some(it.number) == number));
        for gone in others.map(|(&own, _)| own).collect::<Vec<_>>() {
            records.extend(self.remove(gone, episodes, clock));
        }
        let Some(number) = number else { return };
        let before = self.troubled.remove(&id).unwrap_or_default();
        let leaked_since = assessment
            .leaked
            .then(|| before.leaked_since.unwrap_or(clock.boot));
        let leak = leaked_since
            .and_then(|_| diagnose(snapshot, Subject::Filesystem(id), Detail::Grouped))
            .map(Arc::new);
        if assessment.trapped && before.leaked_since.is_none() {
            records.extend(leak.clone().map(Record::TrappedMount));
        }
        self.risks.see(snapshot, &assessment, self.grace);

        let leak =
            leak.filter(|_| leaked_since.is_some_and(|it| clock.boot.since(it) >= self.grace));
        let reports: Vec<_> = blocked.into_iter().map(Arc::new).chain(leak).collect();
        let (key, info) = (
            EpisodeKey::Filesystem(number),
            snapshot.census.device_of(id).map(|it| &it.info),
        );
        for report in &reports {
            records.extend(episodes::go_on(
                episodes,
                key,
                info.cloned(),
                report,
                leaked_since,
                clock,
            ));
        }
        let stuck = episodes
            .get(key)
            .filter(|_| !reports.is_empty())
            .and_then(|it| as_it_is(it, &reports));
        if stuck.is_none() {
            let was_blocked = before.stuck.is_some_and(|it| it.state == State::Blocked);
            let is_in_use = if was_blocked {
                is_busy
            } else {
                !assessment.leaked
            };
            let ending = if is_in_use {
                Ending::InUse
            } else {
                Ending::Freed
            };
            records.extend(
                episodes
                    .end(key, ending, None, clock)
                    .map(|it| Record::Resolved(it.into())),
            );
        }
        if stuck.is_some() || assessment.leaked || !assessment.risky_copies.is_empty() {
            let holders = stuck.iter().flat_map(|it| &it.holders);
            let processes = holders.filter_map(|it| it.pid).collect();
            let risky_namespaces = assessment.risky_copies.into_keys().collect();
            self.troubled.insert(
                id,
                Troubled {
                    number,
                    leaked_since,
                    stuck,
                    processes,
                    risky_namespaces,
                },
            );
        }
        self.exported = None;
    }
}

/// What a census says of one filesystem.
struct Found {
    id: ObjectId,
    /// Empty unless it is a persistent volume on no device.
    assessment: Assessment,
    /// The reports on those of its mounts that are blocked, and that are volumes'.
    blocked: Vec<Report>,
    /// Whether one that was blocked is still in use.
    is_busy: bool,
}

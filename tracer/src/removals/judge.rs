//! When a finished removal gets its verdict. It waits for a holder that may be passing, and for a
//! census that can see.

use std::time::Duration;

use tracer_model::census::Census;
use tracer_model::history::{Actor, Attempt, History, Opener, Tool};
use tracer_model::{BootTime, Clock, Detail, DeviceKey, Gap, Snapshot, Subject};

use super::images::NbdImages;
use super::targets::{self, RemovalTarget};
use super::{Removal, verdict};
use crate::collect::census::Scope;
use crate::collect::{BATCH, Collector};

/// A process that has only just opened a device gets this long to show that it is passing.
const BENEFIT_OF_THE_DOUBT: Duration = Duration::from_secs(1);
/// The same where the removal is only deferred, and nobody has been told of a failure.
const BENEFIT_IF_DEFERRED: Duration = Duration::from_secs(4);
const JUST_OPENED: Duration = Duration::from_secs(5);
/// How long a removal waits for a census that can see its devices.
const BLIND_PATIENCE: Duration = Duration::from_secs(30);
/// The most that are left for a later batch.
const MAX_WAITING: usize = 4096;

#[derive(Default)]
pub struct Judge {
    /// Each with the time of its next try.
    waiting: Vec<(BootTime, Removal)>,
    nbd: NbdImages,
    /// Whether `rbd-nbd` has not run since that was refreshed.
    is_nbd_current: bool,
}

/// Finished removals, and the census of their devices.
pub struct Cases {
    removals: Vec<(Removal, Vec<RemovalTarget>)>,
    subjects: Vec<Subject>,
    census: Census,
    /// When that began.
    time: BootTime,
    /// Why a removal may have had more targets: any, or only a sweep.
    search_gap: Option<Gap>,
    sweep_gap: Option<Gap>,
}

pub struct Verdict {
    pub removal: Removal,
    /// The held devices that it left in place.
    pub failed: Vec<DeviceKey>,
    /// Whether any device that it was aimed at is still there, held or not.
    pub left_any: bool,
    /// Why it may have failed on more, if no census could tell in time.
    pub gap: Option<Gap>,
}

#[derive(Default)]
pub struct Verdicts {
    pub verdicts: Vec<Verdict>,
    /// Of the devices that a removal failed on, with that failure in its history.
    pub snapshot: Snapshot,
}

impl Judge {
    pub fn next_due(&self) -> Option<BootTime> {
        self.waiting.iter().map(|&(due, _)| due).min()
    }

    /// Whether a removal that had ended by `time` still waits.
    pub fn is_behind(&self, time: BootTime) -> bool {
        self.waiting
            .iter()
            .any(|(_, removal)| removal.ended <= time)
    }

    /// Any storage tool has started or ended, whether it removes something or not.
    pub fn note_command(&mut self, actor: &Actor) {
        self.is_nbd_current &= Tool::named(actor.command()) != Tool::RbdNbd;
    }

    /// Takes a census for a batch of the removals that have just finished, or have waited enough.
    pub fn investigate(
        &mut self,
        finished: Vec<Removal>,
        collector: &mut Collector,
        now: BootTime,
    ) -> Option<Cases> {
        if !std::mem::replace(&mut self.is_nbd_current, true) {
            collector.sysfs.refresh();
            self.nbd.refresh(collector);
        }
        self.waiting
            .extend(finished.into_iter().map(|it| (now, it)));
        let count = BATCH.max(self.waiting.len().saturating_sub(MAX_WAITING));
        let due = self.waiting.extract_if(.., |(due, _)| *due <= now);
        let removals: Vec<_> = due.map(|(_, removal)| removal).take(count).collect();
        if removals.is_empty() {
            return None;
        }
        collector.sysfs.refresh();
        let with_targets = |removal| {
            let targets = targets::of(collector, &self.nbd, &removal);
            (removal, targets)
        };
        let mut removals: Vec<_> = removals.into_iter().map(with_targets).collect();
        let (search_gap, mut sweep_gap) = (collector.sysfs.take_gap(), None);
        // A sweep can fail only on a leaked device, so the others need no census.
        if removals
            .iter()
            .flat_map(|(_, targets)| targets)
            .any(|target| target.sweep)
        {
            let summary = collector.node_summary();
            let orphans = collector.orphans(&summary);
            sweep_gap = summary.gaps.first().copied();
            for (_, targets) in removals.iter_mut().filter(|_| sweep_gap.is_none()) {
                targets.retain(|target| !target.sweep || orphans.contains(&target.info.key));
            }
        }
        let targets = removals.iter().flat_map(|(_, targets)| targets);
        let targets = targets.filter(|target| !target.sweep || sweep_gap.is_none());
        let mut subjects: Vec<_> = targets
            .map(|target| Subject::Device(target.info.key))
            .collect();
        subjects.sort_unstable();
        subjects.dedup();
        let census = if subjects.is_empty() {
            Census::default()
        } else {
            collector.census(&subjects, Scope::Holders)
        };
        Some(Cases {
            removals,
            subjects,
            census,
            time: now,
            search_gap,
            sweep_gap,
        })
    }

    /// `history` must reach up to the census, or a map made since would pass for the old one.
    pub fn decide(
        &mut self,
        cases: Cases,
        collector: &mut Collector,
        history: &mut History,
        clock: Clock,
    ) -> Verdicts {
        let Cases {
            removals,
            mut subjects,
            census,
            time,
            search_gap,
            sweep_gap,
        } = cases;
        history.learn(&census, time);
        let before = Snapshot::new(Vec::new(), census, history, clock, Detail::Grouped);
        let mut verdicts = Vec::new();
        for (removal, targets) in removals {
            let mut gap =
                search_gap.or(sweep_gap.filter(|_| targets.iter().any(|target| target.sweep)));
            let (mut failures, mut left_any) = (Vec::new(), false);
            for target in &targets {
                let key = target.info.key;
                if let Some(device) = before.census.devices.get(&key) {
                    left_any = true;
                    failures.extend(
                        verdict::failure(&before, &removal, device, target.sweep)
                            .map(|attempt| (key, attempt)),
                    );
                } else {
                    // Only a census without gaps shows that a device has gone.
                    gap = gap.or(before.census.gaps.first().copied());
                }
            }
            let age = clock.boot.since(removal.ended);
            let benefit = if removal.intent.tool.defers() {
                BENEFIT_IF_DEFERRED
            } else {
                BENEFIT_OF_THE_DOUBT
            };
            if gap.is_some() && age < BLIND_PATIENCE {
                self.waiting
                    .push((clock.boot + age.max(BENEFIT_OF_THE_DOUBT / 4), removal));
            } else if age < benefit
                && failures
                    .iter()
                    .any(|(key, attempt)| may_pass(history, *key, attempt))
            {
                let wait = (age * 2).clamp(BENEFIT_OF_THE_DOUBT, benefit);
                self.waiting.push((removal.ended + wait, removal));
            } else {
                let failed = failures.iter().map(|&(key, _)| key).collect();
                for (key, attempt) in failures {
                    history.device(key.number).failed(attempt);
                }
                verdicts.push(Verdict {
                    removal,
                    failed,
                    left_any,
                    gap,
                });
            }
        }
        subjects.retain(|subject| {
            verdicts
                .iter()
                .flat_map(|verdict| &verdict.failed)
                .any(|&key| subject.device() == Some(key))
        });
        if subjects.is_empty() {
            return Verdicts {
                verdicts,
                ..Verdicts::default()
            };
        }
        let after = Snapshot::new(subjects, before.census, history, clock, Detail::Grouped);
        Verdicts {
            verdicts,
            snapshot: collector.name(after, Detail::Grouped),
        }
    }
}

/// Whether all that was in the way had only just opened the device, as udev's helpers do.
fn may_pass(history: &History, key: DeviceKey, attempt: &Attempt) -> bool {
    let is_young = |opener: &Opener| {
        let mut opens = history
            .devices
            .get(&key.number)
            .into_iter()
            .flat_map(|past| &past.opens);
        opens.any(|open| {
            Opener::File(open.file) == *opener
                && attempt.actor.time.since(open.actor.time) < JUST_OPENED
        })
    };
    !attempt.openers.is_empty() && attempt.openers.iter().all(is_young)
}

//! The censuses that the agent takes unasked: of the whole node, and of the stuck devices.

use std::collections::BTreeSet;
use std::time::Duration;

use super::journal;
use super::schedule::{ROUNDS, effort};
use super::worker::Worker;
use crate::census::{DeviceKey, DeviceSummary, Scope};
use crate::diagnosis::{Assessment, Clock, Detail};
use crate::export::status::LastCensus;
use crate::inspector::{BATCH, Finding, Staged};
use crate::kernel::{self, BootTime};

/// A census of the whole node, taken a batch at a time so that a failed flush need not wait.
pub(super) struct Round {
    /// The devices whose paths may say which volume they are.
    unnamed: Vec<DeviceSummary>,
    /// Those that still need a census.
    suspects: Vec<DeviceKey>,
    /// Those that need one only if the screen leaves doubt.
    volumes: Vec<Staged>,
    cost: Duration,
    complete: bool,
}

fn batch<T>(items: &mut Vec<T>) -> Vec<T> {
    items.split_off(items.len().saturating_sub(BATCH))
}

impl Worker {
    pub fn recheck(&mut self) {
        let start = effort();
        self.rechecks.begin();
        let inspector = &mut self.observer.inspector;
        inspector.refresh_names(&self.watch.urgent());
        let new = self
            .maybe_trapped
            .drain(..)
            .filter_map(|number| inspector.sysfs.by_number(number));
        let mut subjects: Vec<_> = new
            .filter(|info| !inspector.is_excluded(info))
            .map(|info| info.key)
            .collect();
        subjects.extend(self.watch.urgent());
        subjects.sort_unstable();
        subjects.dedup();
        self.examine(&subjects);
        self.rechecks
            .finish(BootTime::now(), effort().saturating_sub(start));
        self.await_graces();
    }

    pub fn begin_round(&mut self) {
        let start = effort();
        self.rounds.begin();
        let inspector = &mut self.observer.inspector;
        let summary = inspector.summary();
        let suspects: BTreeSet<_> = inspector
            .orphans(&summary)
            .into_iter()
            .chain(self.watch.all())
            .collect();
        let mut volumes = inspector.staged(&summary);
        volumes.retain(|volume| !suspects.contains(&volume.key));

        let (clock, complete) = (Clock::now(), summary.gaps.is_empty());
        if complete {
            let included = summary
                .devices
                .iter()
                .filter(|(_, device)| !inspector.is_excluded(&device.info));
            self.watch.surveyed(
                included
                    .map(|(&key, device)| (key, device.open_count > 0))
                    .collect(),
                clock,
            );
        }
        if self.storms.surveyed(summary.largest, clock.boot) {
            self.rounds.prompt(clock.boot);
        }
        self.observer
            .probes
            .report_crowds_from(self.storms.threshold().unwrap_or(0));
        self.round = Some(Round {
            unnamed: summary
                .devices
                .into_values()
                .filter(|device| device.paths().next().is_some())
                .collect(),
            suspects: suspects.into_iter().collect(),
            volumes,
            cost: effort().saturating_sub(start),
            complete,
        });
    }

    pub fn continue_round(&mut self) {
        let Some(mut round) = self.round.take() else {
            return;
        };
        if !(round.unnamed.is_empty() && round.suspects.is_empty() && round.volumes.is_empty()) {
            let start = effort();
            if !round.unnamed.is_empty() {
                self.observer
                    .inspector
                    .name_volumes(&batch(&mut round.unnamed));
            } else if round.suspects.is_empty() {
                round.suspects = self.observer.inspector.doubtful(&batch(&mut round.volumes));
            } else {
                round.complete &= self.examine(&batch(&mut round.suspects));
            }
            round.cost += effort().saturating_sub(start);
            self.round = Some(round);
            return;
        }
        let clock = Clock::now();
        self.status.census = Some(LastCensus {
            time: clock.at(clock.boot),
            took: round.cost,
            complete: round.complete,
        });
        self.rounds.finish(clock.boot, round.cost);
        if !round.complete {
            self.rounds.prompt(clock.boot);
        }
        self.await_graces();
        kernel::trim_heap();
    }

    pub fn whole_round(&mut self) {
        self.begin_round();
        while self.round.is_some() {
            self.continue_round();
        }
    }

    /// A leak or a risk is exported only once a census has found it again after the grace.
    fn await_graces(&mut self) {
        self.watch.picture();
        let soonest = BootTime::now() + ROUNDS.debounce;
        for (schedule, time) in [
            (&mut self.rechecks, self.watch.next_change()),
            (&mut self.rounds, self.watch.next_risk()),
        ] {
            if let Some(time) = time {
                schedule.by(time.max(soonest));
            }
        }
    }

    /// Brings the watch on these devices up to date. Returns whether the census was complete.
    fn examine(&mut self, subjects: &[DeviceKey]) -> bool {
        let census = self.observer.inspector.census(subjects, Scope::Holders);
        let needs_report = |key, standing: &Assessment| {
            standing.leaked || standing.blocked || self.watch.is_stuck(key)
        };
        let detail =
            |key, standing: &Assessment| needs_report(key, standing).then_some(Detail::Grouped);
        let mut findings = self.observer.inspector.findings(&census, subjects, detail);
        if census.gaps.is_empty() {
            for &key in subjects
                .iter()
                .filter(|key| !census.devices.contains_key(key))
            {
                self.watch.removed(key, Clock::now());
            }
        } else {
            // What an incomplete census did not see may still be there, so it ends no episode.
            findings.retain(|found| {
                found.standing.leaked
                    || found.standing.blocked
                    || !self.watch.is_stuck(found.info.key)
            });
        }
        self.take_in(&findings);
        census.gaps.is_empty()
    }

    pub fn take_in(&mut self, findings: &[Finding]) {
        for finding in findings
            .iter()
            .filter(|finding| !self.observer.inspector.is_excluded(&finding.info))
        {
            let is_news = finding.standing.trapped && !self.watch.is_leaked(finding.info.key);
            if let Some(report) = finding.report.as_ref().filter(|_| is_news) {
                journal::trapped(report);
            }
            self.watch.update(finding, Clock::now());
        }
    }
}

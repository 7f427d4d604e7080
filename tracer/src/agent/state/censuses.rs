//! The state machine's own censuses: scans of the node, rechecks of what is stuck, and polls for faults.

use super::Agent;
use crate::agent::node_scan::NodeScan;
use crate::agent::pacing::{Backoff, POLLS, SCANS};
use crate::agent::record::Record;
use crate::agent::round::{Round, examine};
use crate::agent::saving::Findings;
use crate::agent::status::LastCensus;
use crate::collect::BATCH;
use crate::events::Host;

impl<H: Host> Agent<H> {
    pub(super) fn begin_recheck(&mut self) {
        let start = self.reader.host.effort();
        self.rechecks.begin();
        let (collector, mut devices) = (&mut self.reader.collector, self.devices.urgent());
        collector.refresh_names(&devices);
        let new = self
            .maybe_trapped
            .drain(..)
            .filter_map(|number| collector.sysfs.by_number(number));
        devices.extend(
            new.filter(|info| !collector.is_excluded(info))
                .map(|info| info.key),
        );
        devices.sort_unstable();
        devices.dedup();
        let filesystems = self.filesystems.urgent(&self.reader.history);
        self.recheck = Some(Round {
            suspects: devices,
            filesystems: filesystems.into_iter().collect(),
            cost: self.reader.host.effort().saturating_sub(start),
            ..Round::default()
        });
        self.continue_recheck();
    }

    /// Does one batch of the round, and returns it if that was its last.
    fn go_on(&mut self, round: fn(&mut Self) -> &mut Option<Round>) -> Option<Round> {
        let mut under_way = round(self).take()?;
        let (reader, records) = (&mut self.reader, &mut self.records);
        if under_way.go_on(reader, &mut self.devices, &mut self.filesystems, records) {
            return Some(under_way);
        }
        *round(self) = Some(under_way);
        None
    }

    pub(super) fn continue_recheck(&mut self) {
        if let Some(round) = self.go_on(|it| &mut it.recheck) {
            self.rechecks.finish(self.reader.host.now(), round.cost);
            self.after_recheck(round.lacks_names);
        }
    }

    /// Of the stuck devices that an event has told of, and no others.
    pub(super) fn examine_changed(&mut self) {
        let devices = self.devices.take_changed(BATCH);
        self.reader.collector.refresh_names(&devices);
        let seen = examine(
            &devices,
            &mut self.reader,
            &mut self.devices,
            &mut self.records,
        );
        self.after_recheck(seen.lacks_names);
    }

    fn after_recheck(&mut self, lacks_names: bool) {
        self.note_findings(false);
        self.retry_names(lacks_names);
        self.await_graces();
    }

    /// Does one batch of a poll. Returns whether that was the last.
    pub(super) fn poll_faults(&mut self) -> bool {
        let Some(cost) = self.faults.poll(&mut self.reader, &mut self.records) else {
            return false;
        };
        let now = self.reader.host.now();
        self.polls.begin();
        self.polls.finish(now, cost);
        if let Some(time) = self.faults.next_change() {
            self.polls.by(time.max(now + POLLS.debounce));
        }
        if self.faults.needs_scan(&self.reader) {
            self.scans.prompt(now);
        }
        // Nor does an event tell that a process has closed a file.
        if self.reader.history.repeated_unmounts().next().is_some() {
            self.rechecks.prompt(now);
        }
        self.note_findings(false);
        true
    }

    pub(super) fn findings(&mut self) -> Findings {
        Findings::of(
            &self.reader,
            &mut self.devices,
            &mut self.filesystems,
            &self.faults,
        )
    }

    fn note_findings(&mut self, is_scan: bool) {
        let found = self.findings();
        self.saving
            .after_census(found, is_scan, self.reader.host.now());
    }

    pub(super) fn begin_scan(&mut self) {
        self.scans.begin();
        self.saving.begin_scan();
        let scan = NodeScan::begin(
            &mut self.reader,
            &mut self.devices,
            &self.filesystems,
            &mut self.faults,
            &mut self.records,
        );
        if scan.may_change_faults {
            self.polls.prompt(self.reader.host.now());
        }
        let ((namespace, mounts), host) = (scan.largest, &mut self.reader.host);
        self.storms.limit = host.mount_limit();
        if self.storms.scanned(mounts, host.now()) {
            let limit = self.storms.limit.unwrap_or_default();
            self.records.push(Record::MountStorm {
                namespace,
                mounts,
                limit,
                by: None,
            });
        }
        if self.storms.needs_second_scan {
            self.scans.prompt(host.now());
        }
        host.report_crowds_from(self.storms.threshold().unwrap_or(0));
        self.scan = Some(scan.round);
    }

    pub(super) fn continue_scan(&mut self) {
        let Some(scan) = self.go_on(|it| &mut it.scan) else {
            return;
        };
        let clock = self.reader.host.clock();
        self.status.census = Some(LastCensus {
            time: clock.at(clock.boot),
            took: scan.cost,
            complete: !scan.has_gaps,
        });
        self.scans.finish(clock.boot, scan.cost);
        if scan.has_gaps {
            self.scans.prompt(clock.boot);
        } else {
            self.devices.risks.earlier.clear();
            self.filesystems.risks.earlier.clear();
        }
        let lacks_names = scan.lacks_names || self.reader.collector.has_unread_volumes();
        if !lacks_names {
            self.name_retries = Backoff::default();
        }
        self.retry_names(lacks_names);
        // An alert must not find an agent up that has yet to look for the faults.
        while !self.status.up && !self.poll_faults() {}
        self.note_findings(true);
        self.await_graces();
        if !std::mem::replace(&mut self.status.up, true) {
            self.records.push(Record::Ready);
        }
        crate::heap::trim();
    }

    pub(super) fn retry_names(&mut self, are_missing: bool) {
        if are_missing {
            self.scans
                .by(self.name_retries.next_try(self.reader.host.now()));
        }
    }

    /// A leak or a risk is exported only once a census has found it again after the grace.
    pub(super) fn await_graces(&mut self) {
        self.devices.exported();
        self.filesystems.exported();
        if let Some(automatic) = &mut self.automatic {
            automatic.update(self.devices.at_risk());
        }
        let now = self.reader.host.now();
        for (schedule, times) in [
            (
                &mut self.rechecks,
                [
                    self.devices.next_change(),
                    self.filesystems.next_change(&self.reader.history),
                ],
            ),
            (
                &mut self.scans,
                [self.devices.next_risk(), self.filesystems.next_risk()],
            ),
        ] {
            match times.into_iter().flatten().min() {
                // A census with gaps has left it undecided, and may do so for long.
                Some(time) if time <= now => schedule.prompt(now),
                Some(time) => schedule.by(time.max(now + SCANS.debounce)),
                None => {}
            }
        }
    }
}

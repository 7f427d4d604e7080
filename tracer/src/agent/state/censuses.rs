//! The state machine's own censuses: scans of the node, rechecks of what is stuck, and polls for faults.

use super::Agent;
use crate::agent::node_scan::{NodeScan, examine};
use crate::agent::pacing::{Backoff, POLLS, SCANS};
use crate::agent::record::Record;
use crate::agent::saving::Findings;
use crate::agent::status::LastCensus;
use crate::collect::BATCH;
use crate::events::Host;

impl<H: Host> Agent<H> {
    pub(super) fn recheck(&mut self) {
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
        let mut lacks_names = false;
        if !devices.is_empty() {
            lacks_names = examine(
                &devices,
                &mut self.reader,
                &mut self.devices,
                &mut self.records,
            )
            .lacks_names;
        }
        let filesystems: Vec<_> = self
            .filesystems
            .urgent(&self.reader.history)
            .into_iter()
            .collect();
        for batch in filesystems.chunks(BATCH) {
            let episodes = &mut self.devices.episodes;
            lacks_names |= self
                .filesystems
                .examine(batch, &mut self.reader, episodes, &mut self.records)
                .lacks_names();
        }
        let host = &self.reader.host;
        self.rechecks
            .finish(host.now(), host.effort().saturating_sub(start));
        self.note_findings(false);
        self.retry_names(lacks_names);
        self.await_graces();
    }

    pub(super) fn poll_faults(&mut self) {
        let start = self.reader.host.effort();
        self.polls.begin();
        self.faults.poll(&mut self.reader, &mut self.records);
        let (host, now) = (&self.reader.host, self.reader.host.now());
        self.polls.finish(now, host.effort().saturating_sub(start));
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
        self.scan = Some(scan);
    }

    pub(super) fn continue_scan(&mut self) {
        let is_done = |scan: &mut NodeScan| {
            !scan.go_on(
                &mut self.reader,
                &mut self.devices,
                &mut self.filesystems,
                &mut self.records,
            )
        };
        let Some(scan) = self.scan.take_if(is_done) else {
            return;
        };
        let clock = self.reader.host.clock();
        self.status.census = Some(LastCensus {
            time: clock.at(clock.boot),
            took: scan.cost,
            complete: scan.complete,
        });
        self.scans.finish(clock.boot, scan.cost);
        if scan.complete {
            self.devices.risks.earlier.clear();
            self.filesystems.risks.earlier.clear();
        } else {
            self.scans.prompt(clock.boot);
        }
        let lacks_names = scan.lacks_names || self.reader.collector.has_unread_volumes();
        if !lacks_names {
            self.name_retries = Backoff::default();
        }
        self.retry_names(lacks_names);
        // An alert must not find an agent up that has yet to look for the faults.
        if !self.status.up {
            self.poll_faults();
        }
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

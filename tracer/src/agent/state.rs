//! The agent as a state machine: events and time go in, records and a status come out.
//!
//! It does no waiting and no output of its own. Time and the probes come through a [`Host`], and
//! the kernel through a collector, so the tests run hours of its life in milliseconds.

use std::time::Duration;

use strum::VariantArray as _;
use tracer_model::{BootTime, Detail, DeviceNumber, Subject, diagnose};

use super::device_states::DeviceStates;
use super::failed_unmounts::FailedUnmounts;
use super::node_scan::NodeScan;
use super::pacing::{RECHECKS, SCANS, Schedule, Throttle};
use super::record::Record;
use super::status::{LastCensus, Status};
use super::storms::Storms;
use crate::collect::BATCH;
use crate::events::{EventReader, Host};
use crate::kernel::event::{Event, EventKind};
use crate::kernel::{Address, Probe};
use crate::removals::Verdicts;

/// In a storm, events are left to gather for this long: one wake-up serves thousands.
const GATHER: Duration = Duration::from_millis(25);
/// How often it looks for what no event tells: device-mapper's module, and holders that have exited.
const TICK: Duration = Duration::from_secs(4);

pub(super) struct Agent<H> {
    pub reader: EventReader<H>,
    pub devices: DeviceStates,
    status: Status,
    scans: Schedule,
    scan: Option<NodeScan>,
    rechecks: Schedule,
    /// Until its first mount has been seen.
    newest_filesystem: Option<Address>,
    /// Devices whose filesystem was first mounted off the node. They do not wait for a scan.
    maybe_trapped: Vec<DeviceNumber>,
    failed_unmounts: FailedUnmounts,
    storms: Storms,
    losses: Throttle,
    ticks: Throttle,
    gathering_until: BootTime,
    records: Vec<Record>,
}

impl<H: Host> Agent<H> {
    /// Begins the first scan of the node.
    pub fn new(reader: EventReader<H>, grace: Duration) -> Self {
        let mut agent = Self {
            reader,
            devices: DeviceStates::new(grace),
            status: Status::default(),
            scans: Schedule::new(SCANS),
            scan: None,
            rechecks: Schedule::new(RECHECKS),
            newest_filesystem: None,
            maybe_trapped: Vec::new(),
            failed_unmounts: FailedUnmounts::default(),
            storms: Storms::new(),
            losses: Throttle::new(Duration::from_mins(1)),
            ticks: Throttle::new(TICK),
            gathering_until: BootTime::default(),
            records: Vec::new(),
        };
        agent.begin_scan();
        agent
    }

    /// When it has something to do without a further event.
    pub fn next_due(&self) -> BootTime {
        let times = [
            Some(if self.scan.is_some() {
                BootTime::default()
            } else {
                self.scans.due()
            }),
            self.has_rechecks().then(|| self.rechecks.due()),
            self.failed_unmounts.due(),
            self.is_gathering().then_some(self.gathering_until),
            self.reader.next_due(),
        ];
        times
            .into_iter()
            .flatten()
            .fold(self.ticks.next, BootTime::min)
    }

    /// Whether mounts and opens need not wake it just now.
    pub fn is_gathering(&self) -> bool {
        self.reader.host.now() < self.gathering_until
    }

    /// Whether a failed unmount, or a sign that a stuck device may be free, had come by `time` and
    /// is not yet dealt with.
    pub fn is_behind(&self, time: BootTime) -> bool {
        self.failed_unmounts.is_behind(time) || self.has_rechecks() && self.rechecks.is_behind(time)
    }

    /// Deals with all that the probes have seen.
    pub fn read_events(&mut self) {
        let (events, now) = (self.reader.events(), self.reader.host.now());
        if !events.is_empty() {
            self.gathering_until = now + GATHER;
        }
        let mut has_changed = false;
        for event in &events {
            has_changed |= self.note(event, now);
        }
        if has_changed {
            self.scans.prompt(now);
        }
        let lost = self.reader.lost();
        if std::mem::replace(&mut self.status.counts.lost, lost) != lost {
            self.scans.prompt(now);
            self.rechecks.prompt(now);
            if self.losses.allows(now) {
                self.records.push(Record::EventsLost(lost));
            }
        }
        let verdicts = self.reader.verdicts();
        self.count(&verdicts);
        if self.failed_unmounts.due().is_some_and(|due| due <= now) {
            self.failed_unmounts
                .explain(&mut self.reader, &mut self.records);
        }
    }

    /// Takes at most one census that is due.
    pub fn do_what_is_due(&mut self) {
        let now = self.reader.host.now();
        if self.ticks.allows(now) {
            let host = &mut self.reader.host;
            host.follow_dm();
            let sees_releases = host.probes().iter().all(|hook| {
                hook.problem.is_none() || !matches!(hook.probe, Probe::Release | Probe::Open)
            });
            if self.devices.has_lost_a_holder(host) || !sees_releases {
                self.rechecks.by(now);
            }
            self.count_skipped(now);
        }
        if self.rechecks.due() <= now && self.has_rechecks() {
            self.recheck();
        } else if self.scan.is_some() {
            self.continue_scan();
        } else if self.scans.due() <= now {
            self.begin_scan();
        }
    }

    /// What it has to say since the last call, and what it exports now.
    pub fn output(&mut self) -> (Vec<Record>, &Status) {
        let probes = self.reader.host.probes();
        if *self.status.probes != *probes {
            let new = |hook: &&_| !self.status.probes.contains(hook);
            let missing = probes
                .chunk_by(|a, b| a.probe == b.probe)
                .filter_map(|hooks| hooks.iter().filter(new).find(|hook| hook.problem.is_some()));
            self.records
                .extend(missing.cloned().map(Record::ProbeMissing));
            self.status.probes = probes.into();
        }
        self.status.devices = self.devices.exported();
        self.status.largest_namespace = self.storms.largest;
        self.status.mount_limit = self.storms.limit;
        (std::mem::take(&mut self.records), &self.status)
    }

    pub fn record(&mut self, record: Record) {
        self.records.push(record);
    }

    /// Whether a mount may have been missed since the last tick.
    pub fn has_skipped_a_mount(&self) -> bool {
        self.reader.host.skipped(Probe::Mount)
            > self
                .status
                .counts
                .skipped
                .get(&Probe::Mount)
                .copied()
                .unwrap_or(0)
    }

    /// Most runs that the kernel skips would have made no event. So history is kept, and only no
    /// longer taken to have every mount.
    fn count_skipped(&mut self, now: BootTime) {
        // The commands' probes stand in for one another, and a missed end is looked for anyway.
        for probe in Probe::VARIANTS
            .iter()
            .copied()
            .filter(|probe| !matches!(probe, Probe::FlushCommand | Probe::DmRemove))
        {
            let (skipped, known) = (
                self.reader.host.skipped(probe),
                self.status.counts.skipped.entry(probe).or_default(),
            );
            if skipped > *known {
                *known = skipped;
                self.scans.prompt(now);
                self.rechecks.prompt(now);
                if probe == Probe::Mount {
                    self.reader.history.whole_since = now;
                }
            }
        }
    }

    fn has_rechecks(&self) -> bool {
        !self.maybe_trapped.is_empty() || !self.devices.urgent().is_empty()
    }

    /// Returns whether the event may have changed what a scan of the node would find.
    fn note(&mut self, event: &Event, now: BootTime) -> bool {
        match event.kind {
            EventKind::Unmounted {
                mount, privileged, ..
            } => {
                self.status.counts.unmounts += 1;
                self.status.counts.unmount_failures += u64::from(mount.result != 0);
                // Any user can make unmounts fail in a namespace of their own.
                if mount.result == -libc::EBUSY && privileged {
                    self.failed_unmounts.add(mount, self.reader.actor(event));
                }
            }
            EventKind::Mounted {
                mount,
                namespace_mounts: mounts,
            } if self.storms.mounted(mounts, now) => {
                let actor = self.reader.actor(event);
                let (limit, by) = (
                    self.storms.limit.unwrap_or_default(),
                    Some(self.reader.named(&actor)),
                );
                self.records.push(Record::MountStorm {
                    namespace: mount.namespace,
                    mounts,
                    limit,
                    by,
                });
            }
            EventKind::Created { filesystem, .. } => self.newest_filesystem = Some(filesystem),
            EventKind::Mounted { mount, .. }
                if self.newest_filesystem == Some(mount.filesystem) =>
            {
                self.newest_filesystem = None;
                if !self.reader.reaches_node(&mount) && self.maybe_trapped.len() < BATCH {
                    self.maybe_trapped.extend(mount.device);
                    self.rechecks.prompt(now);
                }
            }
            EventKind::NamespaceCopied(copy) => {
                self.status.counts.namespaces += u64::from(copy.result == 0);
            }
            // The last sign of a stuck device's holder comes just before the device is closed.
            EventKind::Released { .. } | EventKind::DeviceGone(_) => {
                self.rechecks.prompt(now);
                self.rechecks.by(now + RECHECKS.debounce);
            }
            EventKind::NamespaceEnded => self.rechecks.prompt(now),
            EventKind::Closed { .. } => {
                self.rechecks.prompt(now);
                return false;
            }
            EventKind::Mounted { .. } | EventKind::DeviceAdded(_) => {}
            _ => return false,
        }
        true
    }

    fn count(&mut self, Verdicts { verdicts, snapshot }: &Verdicts) {
        for verdict in verdicts {
            let (tool, failures) = (verdict.removal.intent.tool, verdict.failed.len() as u64);
            *self.status.counts.flushes.entry(tool).or_default() += failures.max(1);
            *self.status.counts.flush_failures.entry(tool).or_default() += failures;
            if let Some(gap) = verdict.gap {
                let by = self.reader.named(&verdict.removal.end());
                self.records.push(Record::FlushUnjudged { tool, by, gap });
            }
        }
        for device in snapshot
            .devices()
            .filter_map(|key| snapshot.census.devices.get(&key))
        {
            let key = device.info.key;
            let mut is_retry = self.devices.is_blocked(key);
            let report =
                self.devices
                    .update(snapshot, device, &self.reader.host, &mut self.records);
            let Some(report) = report.or_else(|| {
                diagnose(snapshot, Subject::Device(key), Detail::Grouped).map(Into::into)
            }) else {
                continue;
            };
            for verdict in verdicts
                .iter()
                .filter(|verdict| verdict.failed.contains(&key))
            {
                self.records.push(Record::FlushFailed {
                    report: report.clone(),
                    tool: verdict.removal.intent.tool,
                    by: self.reader.named(&verdict.removal.end()),
                    episode: self.devices.episodes.id(key),
                    is_retry,
                });
                is_retry = self.devices.is_blocked(key);
            }
        }
        if !snapshot.subjects.is_empty() {
            self.await_graces();
        }
    }

    fn recheck(&mut self) {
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
        super::node_scan::examine(
            &devices,
            &mut self.reader,
            &mut self.devices,
            &mut self.records,
        );
        let host = &self.reader.host;
        self.rechecks
            .finish(host.now(), host.effort().saturating_sub(start));
        self.await_graces();
    }

    fn begin_scan(&mut self) {
        self.scans.begin();
        let scan = NodeScan::begin(&mut self.reader, &mut self.devices, &mut self.records);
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

    fn continue_scan(&mut self) {
        let is_done = |scan: &mut NodeScan| {
            !scan.go_on(&mut self.reader, &mut self.devices, &mut self.records)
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
        if !scan.complete {
            self.scans.prompt(clock.boot);
        }
        self.await_graces();
        if !std::mem::replace(&mut self.status.up, true) {
            self.records.push(Record::Ready);
        }
        crate::heap::trim();
    }

    /// A leak or a risk is exported only once a census has found it again after the grace.
    fn await_graces(&mut self) {
        self.devices.exported();
        let now = self.reader.host.now();
        for (schedule, time) in [
            (&mut self.rechecks, self.devices.next_change()),
            (&mut self.scans, self.devices.next_risk()),
        ] {
            match time {
                // A census with gaps has left it undecided, and may do so for long.
                Some(time) if time <= now => schedule.prompt(now),
                Some(time) => schedule.by(time.max(now + SCANS.debounce)),
                None => {}
            }
        }
    }
}

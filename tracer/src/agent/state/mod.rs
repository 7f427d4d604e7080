//! The agent as a state machine: events and time go in, records and a status come out.
//!
//! It does no waiting and no output of its own. Time and the probes come through a [`Host`], and
//! the kernel through a collector, so the tests run hours of its life in milliseconds.

mod censuses;
mod events;
mod releases;

use std::time::Duration;

use strum::VariantArray as _;
use tracer_model::episode::Episode;
use tracer_model::state::State;
use tracer_model::{BootTime, Clock, DeviceNumber, Gap, Printable};

use super::automatic::Automatic;
use super::device_states::DeviceStates;
use super::failed_unmounts::FailedUnmounts;
use super::faults::Faults;
use super::filesystem_states::FilesystemStates;
use super::pacing::{Backoff, POLLING_SCANS, POLLS, RECHECKS, SCANS, Schedule, Throttle};
use super::record::Record;
use super::round::Round;
use super::saving::{self, Saving};
use super::status::Status;
use super::storms::Storms;
use crate::events::{EventReader, Host};
use crate::kernel::{Address, Probe};

/// How often it looks for what no event tells: device-mapper's module, and holders that have exited.
const TICK: Duration = Duration::from_secs(4);
const TRIES_AT_EXIT: usize = 5;

pub(super) struct Agent<H> {
    pub reader: EventReader<H>,
    pub devices: DeviceStates,
    filesystems: FilesystemStates,
    faults: Faults,
    polls: Schedule,
    pub status: Status,
    /// With `--release.automatic`.
    pub automatic: Option<Automatic>,
    saving: Saving,
    /// For the names that could not be read.
    name_retries: Backoff,
    scans: Schedule,
    scan: Option<Round>,
    rechecks: Schedule,
    recheck: Option<Round>,
    /// Until its first mount has been seen.
    newest_filesystem: Option<Address>,
    /// Devices whose filesystem was first mounted off the node. They do not wait for a scan.
    maybe_trapped: Vec<DeviceNumber>,
    failed_unmounts: FailedUnmounts,
    storms: Storms,
    losses: Throttle,
    ticks: Throttle,
    last_tick: Clock,
    gathering_until: BootTime,
    records: Vec<Record>,
}

impl<H: Host> Agent<H> {
    /// Goes on from `earlier`, and begins the first scan of the node.
    pub fn new(mut reader: EventReader<H>, grace: Duration, earlier: State) -> Self {
        let (mut devices, filesystems, faults) = saving::resume(earlier, &mut reader, grace);
        let over = filesystems.end_others(&mut devices.episodes, reader.host.clock());
        let polls = (Probe::VARIANTS.iter())
            .any(|&probe| probe.is_replaced_by_polling() && reader.host.lacks(probe));
        let mut agent = Self {
            last_tick: reader.host.clock(),
            reader,
            devices,
            filesystems,
            faults,
            polls: Schedule::new(POLLS),
            status: Status::default(),
            automatic: None,
            saving: Saving::new(),
            name_retries: Backoff::default(),
            scans: Schedule::new(if polls { POLLING_SCANS } else { SCANS }),
            scan: None,
            rechecks: Schedule::new(RECHECKS),
            recheck: None,
            newest_filesystem: None,
            maybe_trapped: Vec::new(),
            failed_unmounts: FailedUnmounts::default(),
            storms: Storms::new(),
            losses: Throttle::new(Duration::from_mins(1)),
            ticks: Throttle::new(TICK),
            gathering_until: BootTime::default(),
            records: Vec::new(),
        };
        agent.ended(over);
        agent.begin_scan();
        agent
    }

    /// When it has something to do without a further event.
    pub fn next_due(&self) -> BootTime {
        let times = [
            Some(if self.scan.is_some() || self.recheck.is_some() {
                BootTime::default()
            } else {
                self.scans.due()
            }),
            self.has_rechecks().then(|| self.rechecks.due()),
            self.failed_unmounts.due(),
            self.changed_due(),
            self.status.up.then(|| self.polls.due()),
            self.status.up.then(|| self.saving.due()),
            self.is_gathering().then_some(self.gathering_until),
            self.reader.next_due(),
            self.automatic.as_ref().and_then(Automatic::due),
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

    /// Whether an unmount that had failed by `time` is not yet in history.
    pub fn has_unexplained_unmount(&self, time: BootTime) -> bool {
        self.failed_unmounts.is_behind(time)
    }

    /// Why a mount that is blocked may be missing from history.
    pub fn gap_in_unmounts(&self) -> Option<Gap> {
        let EventReader { history, host, .. } = &self.reader;
        if history.is_full_of_failed_unmounts(host.now()) {
            Some(Gap::TooManyUnmounts)
        } else {
            (self.failed_unmounts.has_backlog()).then_some(Gap::UnmountsWaiting)
        }
    }

    /// Whether a failed unmount, or a sign that a stuck device may be free, had come by `time` and
    /// is not yet dealt with. A recheck that the pacing puts off past `limit` does not count.
    pub fn is_behind(&self, time: BootTime, limit: BootTime) -> bool {
        self.failed_unmounts.is_behind(time)
            || self.devices.changed_since().is_some_and(|it| it <= time)
            || self.has_rechecks() && self.rechecks.is_behind(time, limit)
    }

    /// The last sign of a stuck device's holder comes just before the device is closed.
    fn changed_due(&self) -> Option<BootTime> {
        Some(self.devices.changed_since()? + RECHECKS.debounce)
    }

    /// Takes at most one census that is due.
    pub fn do_what_is_due(&mut self) {
        let now = self.reader.host.now();
        if self.ticks.allows(now) {
            let host = &mut self.reader.host;
            host.follow_dm();
            let sees_releases = !host.lacks(Probe::Release) && !host.lacks(Probe::Open);
            if self.devices.has_lost_a_holder(host)
                || self.filesystems.has_lost_a_holder(host)
                || !sees_releases
            {
                self.rechecks.prompt(now);
            }
            let clock = host.clock();
            // The times that are exported are by the wall clock as it was.
            if clock.has_stepped_since(std::mem::replace(&mut self.last_tick, clock)) {
                self.scans.prompt(now);
            }
            self.count_skipped(now);
        }
        let is_due = |time: Option<BootTime>| time.is_some_and(|it| it <= now);
        if is_due(self.failed_unmounts.due()) {
            if self
                .failed_unmounts
                .explain(&mut self.reader, &mut self.records)
            {
                self.rechecks.prompt(now);
                self.saving.prompt(now);
            }
        } else if is_due(self.changed_due()) {
            self.examine_changed();
        } else if self.recheck.is_some() {
            self.continue_recheck();
        } else if self.rechecks.due() <= now && self.has_rechecks() {
            self.begin_recheck();
        } else if self.status.up && self.polls.due() <= now {
            self.poll_faults();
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
                .filter_map(|hooks| hooks.iter().filter(new).find(|hook| hook.attached.is_err()));
            self.records
                .extend(missing.cloned().map(Record::ProbeMissing));
            self.status.probes = probes.into();
        }
        self.status.devices = self.devices.exported();
        self.status.filesystems = self.filesystems.exported();
        self.status.faults = self.faults.exported.clone();
        self.status.faults_omitted = self.faults.omitted;
        self.status.largest_namespace = self.storms.largest;
        self.status.mount_limit = self.storms.limit;
        (std::mem::take(&mut self.records), &self.status)
    }

    /// The state to be saved, if that is due, or `at_once`. There is none before the first scan.
    pub fn state_to_save(&mut self, at_once: bool) -> Option<State> {
        let is_due = at_once || self.saving.due() <= self.reader.host.now();
        if !is_due || !self.status.up {
            return None;
        }
        // A list can change under a walk, and the save at the exit has no later turn.
        let tries = if at_once { TRIES_AT_EXIT } else { 1 };
        (0..tries).find_map(|_| {
            let found = self.findings();
            self.saving
                .state(&mut self.reader, &self.devices.episodes, found)
        })
    }

    /// For a state file that could be read only after the start. Only its episodes are kept.
    pub fn add_earlier(&mut self, earlier: State) {
        let clock = self.reader.host.clock();
        let given_up = self.devices.episodes.add_earlier(earlier.episodes, clock);
        self.ended(given_up);
        self.saving.prompt(self.reader.host.now());
    }

    /// Takes in why the state is not being saved, if it is not.
    pub fn set_state_problem(&mut self, problem: Option<Printable>) {
        if self.status.state_problem != problem {
            self.records.push(
                problem
                    .clone()
                    .map_or(Record::StateSaved, Record::StateFailed),
            );
            self.status.state_problem = problem;
        }
    }

    /// Logs episodes that a census did not end.
    pub fn ended(&mut self, episodes: Vec<Episode>) {
        self.records.extend(
            episodes
                .into_iter()
                .map(|episode| Record::Resolved(episode.into())),
        );
    }

    pub fn record(&mut self, record: Record) {
        self.records.push(record);
    }

    fn has_rechecks(&self) -> bool {
        !self.maybe_trapped.is_empty()
            || self.devices.has_urgent()
            || !self.filesystems.urgent(&self.reader.history).is_empty()
    }
}

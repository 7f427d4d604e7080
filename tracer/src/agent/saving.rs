//! The state machine's side of the state file: what goes into it, and when.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tracer_model::episode::EpisodeLog;
use tracer_model::state::{FaultLabels, Leak, Live, State};
use tracer_model::{BootTime, DeviceKey, ObjectId, Subject, Volume};

use super::device_states::DeviceStates;
use super::faults::Faults;
use super::filesystem_states::FilesystemStates;
use super::pacing::{SAVES, Schedule};
use super::status::{Devices, Filesystems};
use crate::events::{EventReader, Host};

pub(super) struct Saving {
    schedule: Schedule,
    /// Whether an event has changed history since the last scan began.
    has_events: bool,
    /// Whether the scan that is under way follows any.
    follows_events: bool,
    findings: Findings,
}

/// What a census can change without any event.
#[derive(Default, PartialEq)]
pub(super) struct Findings {
    devices: Arc<Devices>,
    filesystems: Arc<Filesystems>,
    leaks: BTreeMap<DeviceKey, Leak>,
    filesystem_leaks: Vec<Leak>,
    faults: BTreeSet<FaultLabels>,
    risks: BTreeMap<u64, BootTime>,
    volumes: BTreeMap<DeviceKey, Volume>,
    /// Those on no device.
    other_volumes: BTreeMap<ObjectId, Volume>,
}

impl Findings {
    pub fn of(
        reader: &EventReader<impl Host>,
        devices: &mut DeviceStates,
        filesystems: &mut FilesystemStates,
        faults: &Faults,
    ) -> Self {
        Self {
            devices: devices.exported(),
            filesystems: filesystems.exported(),
            leaks: devices.leaks(),
            filesystem_leaks: filesystems.leaks(),
            faults: faults.labels(),
            risks: filesystems
                .risks
                .starts()
                .into_iter()
                .chain(devices.risks.starts())
                .collect(),
            volumes: reader.collector.volumes().clone(),
            other_volumes: (reader.history.filesystems.iter())
                .filter_map(|(&id, past)| Some((id, past.volume.clone()?)))
                .collect(),
        }
    }
}

/// Takes over an earlier agent's state, before the first scan.
pub(super) fn resume(
    earlier: State,
    reader: &mut EventReader<impl Host>,
    grace: Duration,
) -> (DeviceStates, FilesystemStates, Faults) {
    let (State { episodes, mut live }, now) = (earlier, reader.host.now());
    reader.collector.resume(&mut live, now);
    let number = |id| {
        reader
            .collector
            .filesystem_numbers(&[Subject::Filesystem(id)])
            .pop()
    };
    let filesystems = FilesystemStates::new(grace, &live, &episodes, number);
    let mut devices = DeviceStates::new(grace);
    devices.resume(episodes, &live, now);
    if live.history.since.is_some() {
        reader.history = live.history;
    }
    (devices, filesystems, Faults::new(live.faults))
}

impl Saving {
    /// The first save is due at once, which shows whether the disk takes it.
    pub fn new() -> Self {
        Self {
            schedule: Schedule::new(SAVES),
            has_events: false,
            follows_events: false,
            findings: Findings::default(),
        }
    }

    pub fn due(&self) -> BootTime {
        self.schedule.due()
    }

    pub fn prompt(&mut self, now: BootTime) {
        self.schedule.prompt(now);
    }

    /// The save waits for the scan that follows, which adds to what the events said.
    pub fn note_events(&mut self) {
        self.has_events = true;
    }

    /// An event that comes from now on may be too late for this scan.
    pub fn begin_scan(&mut self) {
        self.follows_events = std::mem::take(&mut self.has_events);
    }

    pub fn after_census(&mut self, findings: Findings, is_scan: bool, now: BootTime) {
        if is_scan && self.follows_events || findings != self.findings {
            self.findings = findings;
            self.prompt(now);
        }
    }

    /// `None` if the kernel cannot be read just now.
    pub fn state(
        &mut self,
        reader: &mut EventReader<impl Host>,
        episodes: &EpisodeLog,
        findings: Findings,
    ) -> Option<State> {
        let start = reader.host.effort();
        self.schedule.begin();
        let live = reader.collector.prepare_to_save(Live {
            history: reader.history.clone(),
            leaks: findings.leaks,
            filesystem_leaks: findings.filesystem_leaks,
            faults: findings.faults,
            risks: findings.risks,
            ..Live::default()
        });
        let now = reader.host.now();
        self.schedule
            .finish(now, reader.host.effort().saturating_sub(start));
        if live.is_none() {
            self.prompt(now);
        }
        Some(State {
            episodes: episodes.clone(),
            live: live?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_that_comes_during_a_scan_has_the_next_one_saved() {
        let (mut saving, now) = (Saving::new(), BootTime::default());
        saving.begin_scan();
        saving.note_events();
        saving.after_census(Findings::default(), true, now);
        saving.schedule.begin();
        saving.schedule.finish(now, Duration::ZERO);

        saving.begin_scan();
        saving.after_census(Findings::default(), true, now);

        assert!(saving.due() < now + Duration::from_mins(1));
    }
}

//! The state machine's side of the state file: what goes into it, and when.

use std::collections::BTreeMap;
use std::sync::Arc;

use tracer_model::state::{Leak, Live, State};
use tracer_model::{BootTime, DeviceKey, Volume};

use super::device_states::DeviceStates;
use super::pacing::{SAVES, Schedule};
use super::status::Devices;
use crate::events::{EventReader, Host};

pub(super) struct Saving {
    schedule: Schedule,
    /// Whether an event has changed history since the last scan.
    has_events: bool,
    findings: Findings,
}

/// What a census can change without any event.
#[derive(Default, PartialEq)]
struct Findings {
    devices: Arc<Devices>,
    leaks: BTreeMap<DeviceKey, Leak>,
    risks: BTreeMap<u64, BootTime>,
    volumes: BTreeMap<DeviceKey, Volume>,
}

/// Takes over an earlier agent's state, before the first scan.
pub(super) fn resume(
    earlier: State,
    reader: &mut EventReader<impl Host>,
    devices: &mut DeviceStates,
) {
    let (State { episodes, mut live }, now) = (earlier, reader.host.now());
    reader.collector.resume(&mut live, now);
    devices.resume(episodes, &live, now);
    if live.history.since.is_some() {
        reader.history = live.history;
    }
}

impl Saving {
    /// The first save is due at once, which shows whether the disk takes it.
    pub fn new() -> Self {
        Self {
            schedule: Schedule::new(SAVES),
            has_events: false,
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

    pub fn after_census(
        &mut self,
        reader: &EventReader<impl Host>,
        devices: &mut DeviceStates,
        is_scan: bool,
    ) {
        let findings = Findings {
            devices: devices.exported(),
            leaks: devices.leaks(),
            risks: devices.risks.starts(),
            volumes: reader.collector.volumes().clone(),
        };
        if is_scan && std::mem::take(&mut self.has_events) || findings != self.findings {
            self.findings = findings;
            self.prompt(reader.host.now());
        }
    }

    /// `None` if the kernel cannot be read just now.
    pub fn state(
        &mut self,
        reader: &mut EventReader<impl Host>,
        devices: &DeviceStates,
    ) -> Option<State> {
        let start = reader.host.effort();
        self.schedule.begin();
        let live = reader.collector.prepare_to_save(Live {
            history: reader.history.clone(),
            leaks: devices.leaks(),
            risks: devices.risks.starts(),
            ..Live::default()
        });
        let now = reader.host.now();
        self.schedule
            .finish(now, reader.host.effort().saturating_sub(start));
        if live.is_none() {
            self.prompt(now);
        }
        Some(State {
            episodes: devices.episodes.clone(),
            live: live?,
        })
    }
}

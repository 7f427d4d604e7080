//! A host for tests: its time moves only when told to, and its events are the test's own.

use std::cell::Cell;
use std::time::Duration;

use tracer_model::history::{Actor, Loss};
use tracer_model::{BootTime, Clock, Pid};

use super::Host;
use crate::kernel::event::{Command, Event, EventKind, Origin};
use crate::kernel::{Probe, ProbeStatus};

pub struct FakeHost {
    pub now: BootTime,
    pub events: Vec<Event>,
    pub lost: u64,
    pub losses: Vec<Loss>,
    /// How far the wall clock has been set forward.
    pub step: jiff::SignedDuration,
    /// How much more effort there is each time that it is read.
    pub cost: Duration,
    pub effort: Cell<Duration>,
    pub skipped_mounts: u64,
}

pub fn actor(pid: u32, name: &str) -> Actor {
    let command = std::array::from_fn(|index| name.as_bytes().get(index).copied().unwrap_or(0));
    Actor {
        pid: Pid(pid),
        command,
        ..Actor::default()
    }
}

impl FakeHost {
    /// An hour after boot.
    pub fn new() -> Self {
        Self {
            now: BootTime(0) + Duration::from_hours(1),
            events: Vec::new(),
            lost: 0,
            losses: Vec::new(),
            step: jiff::SignedDuration::ZERO,
            cost: Duration::ZERO,
            effort: Cell::default(),
            skipped_mounts: 0,
        }
    }

    pub fn send(&mut self, pid: u32, name: &str, kind: EventKind) {
        let Actor { pid, command, .. } = actor(pid, name);
        let origin = Origin {
            pid,
            tid: pid,
            command,
            ..Origin::default()
        };
        self.events.push(Event {
            time: self.now,
            origin,
            kind,
        });
    }

    pub fn start_flush(&mut self, pid: u32) {
        let arguments = ["dmsetup", "remove", "data"].map(Vec::from).into();
        self.send(
            pid,
            "dmsetup",
            EventKind::CommandStarted(Box::new(Command {
                arguments,
                ..Command::default()
            })),
        );
    }

    pub fn fail_flush(&mut self, pid: u32) {
        self.start_flush(pid);
        self.send(pid, "dmsetup", EventKind::CommandEnded { status: 1 << 8 });
    }
}

impl Host for FakeHost {
    fn clock(&self) -> Clock {
        let boot: jiff::Timestamp = "2026-03-02T13:14:09Z".parse().unwrap();
        Clock {
            boot: self.now,
            wall: boot + self.now.since(BootTime(0)) + self.step,
        }
    }

    fn effort(&self) -> Duration {
        self.effort.replace(self.effort.get() + self.cost)
    }

    fn events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    fn lost(&self) -> u64 {
        self.lost
    }

    fn take_losses(&mut self) -> Vec<Loss> {
        std::mem::take(&mut self.losses)
    }

    fn skipped(&self, probe: Probe) -> u64 {
        if probe == Probe::Mount {
            self.skipped_mounts
        } else {
            0
        }
    }

    fn probes(&self) -> &[ProbeStatus] {
        &[]
    }

    fn follow_dm(&mut self) {}

    fn report_crowds_from(&mut self, _: u32) {}

    fn mount_limit(&self) -> Option<u32> {
        Some(100_000)
    }

    fn is_alive(&self, _: Pid) -> bool {
        true
    }
}

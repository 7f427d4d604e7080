//! From a census and its history to a report: holders, causes, state and advice. No I/O here.

mod advice;
mod copies;
mod culprits;
mod mounts;
mod past;
pub mod plan;
mod propagation;
pub mod report;
mod state;
#[cfg(test)]
pub(crate) mod tests;
mod tree;
mod unmount;
mod verdict;

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use culprits::{HolderSummary, RiskyNamespace, culprits};
pub use report::{Cause, Report, State};
pub use state::{Assessment, is_risky_path};
pub use unmount::BusyMount;
pub use verdict::openers;

use crate::census::{Census, Cgroups, Device, Health, Task};
use crate::history::History;
use crate::identity::{Volume, Workload};
use crate::kernel::BootTime;

/// Where names come from. They are asked for only as a report needs them.
pub trait Names {
    /// Whether the task is the first of a pid namespace, which ignores signals that it has not asked for.
    fn is_init(&self, task: &Task) -> bool;
    fn of_task(&self, task: &Task) -> Option<Arc<Workload>>;
    fn of_cgroups(&self, cgroups: &Cgroups) -> Option<Arc<Workload>>;
}

/// One moment on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub boot: BootTime,
    pub wall: Timestamp,
}

impl Clock {
    pub fn now() -> Self {
        Self {
            boot: BootTime::now(),
            wall: Timestamp::now(),
        }
    }

    /// To the millisecond, so that one event has one time in every report.
    pub fn at(self, time: BootTime) -> Timestamp {
        let wall = self
            .wall
            .checked_sub(self.boot.since(time))
            .unwrap_or(self.wall);
        Timestamp::from_millisecond(wall.as_millisecond()).unwrap_or(wall)
    }
}

/// Everything that a diagnosis rests on.
pub struct Evidence<'a> {
    pub census: &'a Census,
    pub history: &'a History,
    /// When history begins; `None` without an agent.
    pub since: Option<BootTime>,
    pub names: &'a dyn Names,
    pub clock: Clock,
    /// Directories whose mounts count as volumes, besides kubelet's and Nomad's.
    pub volume_directories: &'a [Vec<u8>],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Detail {
    /// Like mounts grouped, and a bounded number of entries.
    #[default]
    Grouped,
    /// Every mount and process, each on its own.
    All,
}

impl<'a> Evidence<'a> {
    pub fn report(
        &self,
        device: &Device,
        standing: &Assessment,
        volume: Option<Volume>,
        detail: Detail,
    ) -> Report {
        let (holders, omitted) = tree::Builder::new(self, detail).openers(device);
        let past = self.history.devices.get(&device.info.key.number);
        let mut report = Report {
            schema: report::SCHEMA,
            device: device.into(),
            volume,
            state: standing.state(),
            complete: self.census.gaps.is_empty(),
            gaps: self.census.gaps.iter().copied().collect(),
            time: self.clock.at(self.clock.boot),
            holders,
            omitted,
            attempts: past.map(|past| self.attempts(past)).unwrap_or_default(),
            failures: past.map_or(0, |past| past.failures),
            failing_since: past
                .and_then(|past| past.first_failure)
                .map(|time| self.clock.at(time)),
            history_since: self.since.map(|time| self.clock.at(time)),
            history: Vec::new(),
            advice: Vec::new(),
            leaked_above: None,
            unabridged: detail == Detail::All,
        };
        report.history = self.entries(device, &report);
        let leak = self
            .stack(device)
            .into_iter()
            .find(|device| self.is_leaked(device));
        report.leaked_above = leak
            .filter(|_| !standing.leaked)
            .map(|upper| upper.info.name.clone());
        let releasable = leak.is_some() && self.plan(device, &self.witness(device)).would_free();
        report.advice = advice::of(&report, &device.info, self.health(device), releasable);
        report
    }

    /// The worst health of all that freeing the device would write to.
    fn health(&self, device: &'a Device) -> &Health {
        let each = self.stack(device).into_iter().flat_map(|device| {
            self.filesystems(device)
                .map(|(_, filesystem)| &filesystem.health)
                .chain([&device.health])
        });
        Health::worst(each)
    }

    /// The device and every device above it, each once.
    pub fn stack(&self, device: &'a Device) -> Vec<&'a Device> {
        let mut stack = vec![device];
        let mut index = 0;
        while let Some(&lower) = stack.get(index) {
            for upper in lower
                .uppers()
                .filter_map(|key| self.census.devices.get(&key))
            {
                if !stack.iter().any(|known| known.info.key == upper.info.key) {
                    stack.push(upper);
                }
            }
            index += 1;
        }
        stack
    }
}

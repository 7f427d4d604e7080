//! `check`, a batch at a time, so that the agent can see to failed flushes in between.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tracer_model::{Check, Detail, DeviceKey, Others, Snapshot, Subject};

use super::census::Scope;
use super::{BATCH, Background, Collector, StagedVolume};

/// What a check is of.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extent {
    /// Whether volumes at risk count.
    pub at_risk: bool,
    pub others: Others,
    /// Whether the reports must be whole, with their trees of holders.
    pub with_holders: bool,
}

/// A check under way.
pub struct Checking {
    pub check: Check,
    pub extent: Extent,
    /// Those that need a census only if the prefilter leaves doubt.
    volumes: Vec<StagedVolume>,
    devices: BTreeSet<Subject>,
    /// What only `check --all` shows.
    others: BTreeSet<Subject>,
}

/// What one batch has found.
pub enum Found {
    Doubtful(Vec<DeviceKey>),
    Devices(Snapshot),
    /// Its reloads have yet to be waited out.
    Others(Snapshot),
}

impl Checking {
    /// Summarises the node.
    pub fn begin(collector: &mut Collector, extent: Extent, background: &Background) -> Self {
        let (history, has_others) = (background.history, extent.others != Others::Ignored);
        let summary = collector.settled_summary(has_others);
        let mut gaps = summary.gaps.clone();
        gaps.extend(background.gap);
        let mut check = Check::new(extent.at_risk, history.since.is_some(), gaps);
        if !extent.with_holders {
            check.detail = Detail::Steps;
        }
        let (mut volumes, mut others) = (Vec::new(), BTreeSet::new());
        if extent.at_risk || has_others {
            volumes = collector.staged(&summary);
        }
        if has_others {
            others = collector.further_suspects(&summary, history);
            // With nothing to look at, it is still a check of everything.
            check.add_others(&Snapshot::default(), extent.others);
        }
        if extent.others == Others::Counted {
            others.retain(|&it| summary.storms.iter().all(|storm| storm.top != it));
            check.count_storms(summary.storms.len());
        }
        let devices = collector.stuck_suspects(&summary, history).into_iter();
        Self {
            check,
            extent,
            volumes,
            devices: devices.map(Subject::Device).collect(),
            others,
        }
    }

    /// Looks at the next batch, if there is one. It stays the next until it has been taken in.
    pub fn look(&self, collector: &mut Collector, background: &Background) -> Option<Found> {
        if let Some(volumes) = self.volumes.chunks(BATCH).next() {
            return Some(Found::Doubtful(collector.doubtful(volumes)));
        }
        let mut batch_of = |all: &BTreeSet<Subject>| {
            let batch: Vec<_> = all.iter().copied().take(BATCH).collect();
            (!batch.is_empty())
                .then(|| collector.answer_in(Scope::Users, batch, Detail::Grouped, background))
        };
        (batch_of(&self.devices).map(Found::Devices))
            .or_else(|| batch_of(&self.others).map(Found::Others))
    }

    pub fn take_in(&mut self, found: Found) {
        match found {
            Found::Doubtful(keys) => {
                self.volumes.drain(..self.volumes.len().min(BATCH));
                let suspects = if self.extent.at_risk {
                    &mut self.devices
                } else {
                    &mut self.others
                };
                suspects.extend(keys.into_iter().map(Subject::Device));
            }
            Found::Devices(snapshot) => {
                self.check.add(&snapshot);
                for key in snapshot.devices() {
                    self.devices.remove(&Subject::Device(key));
                    if self.check.has(key) {
                        self.others.remove(&Subject::Device(key));
                    }
                }
            }
            Found::Others(snapshot) => {
                self.check.add_others(&snapshot, self.extent.others);
                self.others.retain(|it| !snapshot.subjects.contains(it));
            }
        }
    }
}

impl Collector {
    /// All at once, for a command that has no agent.
    pub fn check(&mut self, extent: Extent, background: &Background) -> Check {
        let mut checking = Checking::begin(self, extent, background);
        while let Some(mut found) = checking.look(self, background) {
            if let Found::Others(snapshot) = &mut found {
                self.wait_out_reloads(&mut snapshot.census);
            }
            checking.take_in(found);
            if !extent.with_holders {
                checking.check.take_holders();
            }
        }
        checking.check
    }
}

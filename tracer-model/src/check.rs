//! Which devices are in trouble. This is the only `check`, with an agent, without, or on a file.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::census::Device;
use crate::diagnosis::{RiskyNamespace, assess};
use crate::plan::Goal;
use crate::{Detail, DeviceKey, Gap, Printable, Report, Snapshot, State, Subject, diagnose};

/// It takes the node in as any number of snapshots, so that none need be large.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Check {
    /// Whether it is for a drain: volumes at risk count, and a leak has no grace.
    pub(crate) at_risk: bool,
    pub(crate) has_history: bool,
    pub(crate) findings: Vec<Finding>,
    /// By serial.
    pub(crate) namespaces: BTreeMap<u64, RiskyNamespace>,
    /// The devices whose trouble is too new to count.
    pub(crate) pending: Vec<(Printable, State)>,
    /// Those that only an inference calls leaked. They count for a drain alone.
    pub(crate) maybe_leaked: Vec<Printable>,
    /// Why there may be more.
    pub(crate) gaps: BTreeSet<Gap>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Finding {
    key: DeviceKey,
    pub report: Report,
    /// The serials of the namespaces that put it at risk.
    pub namespaces: Vec<u64>,
}

impl Check {
    /// `gaps` are those of the search for the devices that will be added.
    pub fn new(at_risk: bool, has_history: bool, gaps: BTreeSet<Gap>) -> Self {
        Self {
            at_risk,
            has_history,
            gaps,
            ..Self::default()
        }
    }

    /// Of a saved snapshot.
    pub fn of(snapshot: &Snapshot, at_risk: bool) -> Self {
        let gaps = (!snapshot.whole_node).then_some(Gap::PartialSnapshot);
        let mut check = Self::new(
            at_risk,
            snapshot.history.since.is_some(),
            gaps.into_iter().collect(),
        );
        check.add(snapshot);
        check
    }

    pub fn add(&mut self, snapshot: &Snapshot) {
        self.gaps.extend(
            snapshot
                .all_gaps()
                .into_iter()
                .filter(|gap| gap.may_hide_trouble()),
        );
        let least = if self.at_risk {
            State::AtRisk
        } else {
            State::Leaked
        };
        // A subject that a census without gaps did not find has been removed.
        for device in snapshot
            .devices()
            .filter_map(|key| snapshot.census.devices.get(&key))
        {
            let (key, assessment) = (device.info.key, assess(snapshot, device));
            let state = assessment.state();
            if state < least {
                continue;
            }
            if state == State::Leaked && !self.at_risk && assessment.maybe_leaked {
                self.maybe_leaked.push(device.info.name.clone());
                continue;
            }
            if state == State::Leaked && !self.at_risk && is_within_grace(snapshot, device) {
                self.pending.push((device.info.name.clone(), state));
                continue;
            }
            for (&serial, &copy) in &assessment.risky_copies {
                if !self.namespaces.contains_key(&serial) {
                    self.namespaces
                        .extend(RiskyNamespace::of(snapshot, copy).map(|found| (serial, found)));
                }
            }
            let namespaces = assessment.risky_copies.into_keys().collect();
            let report = diagnose(snapshot, Subject::Device(key), Detail::Grouped);
            self.findings.extend(report.map(|report| Finding {
                key,
                report,
                namespaces,
            }));
        }
    }

    /// Whether a finding has had no grace, and may be a pod that is starting or stopping.
    pub fn needs_second_look(&self) -> bool {
        (self.at_risk || !self.has_history)
            && self.reports().any(|report| report.state != State::Blocked)
    }

    /// Keeps the findings that an earlier look had too. The others are pending.
    pub fn confirm_by(&mut self, earlier: &Self) {
        self.gaps.extend(&earlier.gaps);
        let earlier: BTreeMap<_, _> = earlier
            .findings
            .iter()
            .map(|found| (found.key, &found.namespaces))
            .collect();
        self.findings.retain_mut(|finding| {
            let (state, before) = (finding.report.state, earlier.get(&finding.key));
            finding
                .namespaces
                .retain(|serial| before.is_some_and(|before| before.contains(serial)));
            let has_lasted = match state {
                State::Blocked => true,
                State::Leaked => before.is_some(),
                _ => !finding.namespaces.is_empty(),
            };
            if !has_lasted {
                self.pending.push((finding.report.name().clone(), state));
            }
            has_lasted
        });
    }

    pub fn reports(&self) -> impl Iterator<Item = &Report> {
        self.findings.iter().map(|finding| &finding.report)
    }

    pub fn reports_mut(&mut self) -> impl Iterator<Item = &mut Report> {
        self.findings.iter_mut().map(|finding| &mut finding.report)
    }

    /// The devices that a release with this goal is for.
    pub fn devices_for(&self, goal: Goal) -> Vec<DeviceKey> {
        let findings = self.findings.iter().filter(|finding| match goal {
            Goal::Free => finding.report.state >= State::Leaked,
            Goal::AtRisk => !finding.namespaces.is_empty(),
        });
        findings.map(|finding| finding.key).collect()
    }

    /// Why there may be more.
    pub fn gaps(&self) -> &BTreeSet<Gap> {
        &self.gaps
    }

    /// Whether any device is in trouble. An error if none was found, and not all could be seen.
    pub fn found_trouble(&self) -> Result<bool, &BTreeSet<Gap>> {
        match (self.findings.is_empty(), self.gaps.is_empty()) {
            (true, false) => Err(&self.gaps),
            (none, _) => Ok(!none),
        }
    }
}

/// A leak is as old as the node's last unmount, however late the agent's scan came to it.
fn is_within_grace(snapshot: &Snapshot, device: &Device) -> bool {
    let now = snapshot.clock.boot;
    let filesystems = snapshot.census.filesystem_ids_on_stack(device);
    let unmounted = filesystems
        .iter()
        .filter_map(|&id| Some(snapshot.unmounted_on_node(id)?.time))
        .max();
    snapshot.grace.as_ref().is_some_and(|grace| {
        let seen = grace.leaked_since.get(&device.info.key).copied();
        now.since(seen.into_iter().chain(unmounted).min().unwrap_or(now)) < grace.length
    })
}

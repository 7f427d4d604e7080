//! What is in trouble. This is the only `check`, with an agent, without, or on a file.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::census::Device;
use crate::diagnosis::{Assessment, Blame, Culprits, RiskyNamespace, assess, assess_filesystem};
use crate::plan::Goal;
use crate::report::{Fault, FaultKind, Holder};
use crate::{Detail, DeviceKey, Gap, Printable, Report, Snapshot, State, Subject, diagnose};

/// What a check does about all that is neither a blocked nor a leaked device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Others {
    Ignored,
    /// It says how much more there is.
    Counted,
    Shown,
}

/// It takes the node in as any number of snapshots, so that none need be large.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Check {
    /// Whether it is for a drain: volumes at risk count, and a leak has no grace.
    pub(crate) at_risk: bool,
    /// Whether it also has blocked mounts, filesystems on no device, and faults.
    pub(crate) all: bool,
    /// The state of each further finding that it would then have.
    pub(crate) more: Vec<State>,
    pub(crate) has_history: bool,
    pub(crate) findings: Vec<Finding>,
    pub(crate) culprits: Culprits,
    /// Of its reports.
    #[serde(skip)]
    pub detail: Detail,
    /// How many of the findings have had their holders taken out.
    #[serde(skip)]
    abridged: usize,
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
    /// If it is on a device itself.
    key: Option<DeviceKey>,
    pub report: Report,
    pub blame: Blame,
    /// The serials of the namespaces that put it at risk.
    pub namespaces: Vec<u64>,
}

impl Finding {
    fn identity(&self) -> (Option<DeviceKey>, &Printable) {
        (self.key, self.report.name())
    }
}

impl Check {
    /// A finding that has had no grace must at least last this long.
    pub const CONFIRM_AFTER: Duration = Duration::from_secs(1);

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

    /// The same, with all else that the snapshot has.
    pub fn of_all(snapshot: &Snapshot, at_risk: bool, others: Others) -> Self {
        let mut check = Self::of(snapshot, at_risk);
        check.add_others(snapshot, others);
        if others == Others::Shown && !snapshot.has_others {
            check.gaps.insert(Gap::PartialSnapshot);
        }
        check
    }

    pub fn add(&mut self, snapshot: &Snapshot) {
        let known = self.findings.len();
        self.add_devices(snapshot, snapshot.devices());
        self.blame_from(known);
    }

    fn blame_from(&mut self, first: usize) {
        for finding in &mut self.findings[first..] {
            finding.blame = self.culprits.blame(&finding.report);
        }
    }

    /// Takes the trees of holders out of the reports that have been added since the last call. They
    /// are nearly all of a check's size, and its summary needs none of them.
    pub fn take_holders(&mut self) -> Vec<Vec<Holder>> {
        let first = std::mem::replace(&mut self.abridged, self.findings.len());
        let new = self.reports_mut().skip(first);
        new.map(|it| std::mem::take(&mut it.holders)).collect()
    }

    /// Puts back all that was taken out, in that order.
    pub fn restore_holders(&mut self, holders: Vec<Vec<Holder>>) {
        for (report, holders) in self.reports_mut().zip(holders) {
            report.holders = holders;
        }
    }

    fn add_devices(&mut self, snapshot: &Snapshot, keys: impl Iterator<Item = DeviceKey>) {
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
        for device in keys.filter_map(|key| snapshot.census.devices.get(&key)) {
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
            self.add_finding(snapshot, Subject::Device(key), &assessment, |_| true);
        }
    }

    /// Adds what only `check --all` shows, or counts it. The gaps of a count fail no check.
    pub fn add_others(&mut self, snapshot: &Snapshot, others: Others) {
        let mut all = Self {
            at_risk: true,
            detail: self.detail,
            ..Self::default()
        };
        let mut subjects = snapshot.subjects.clone();
        subjects.retain(|it| it.device().is_none_or(|key| !self.has(key)));
        all.add_devices(snapshot, subjects.iter().filter_map(|it| it.device()));
        for subject in subjects {
            all.add_other(snapshot, subject);
        }
        let known: BTreeSet<_> = self.findings.iter().map(Finding::identity).collect();
        all.findings.retain(|it| !known.contains(&it.identity()));
        // Each device of a stack has the fault of the lowest.
        let mut faults: Vec<_> = self.reports().flat_map(|it| it.faults.clone()).collect();
        all.findings.retain(|Finding { report, .. }| {
            let is_news = report.faults.iter().any(|it| !faults.contains(it));
            faults.extend_from_slice(&report.faults);
            is_news || report.state >= State::AtRisk
        });
        match others {
            Others::Ignored => {}
            Others::Counted => self.more.extend(all.reports().map(|it| it.state)),
            Others::Shown => {
                self.all = true;
                let known = self.findings.len();
                self.findings.append(&mut all.findings);
                self.blame_from(known);
                self.namespaces.append(&mut all.namespaces);
                self.gaps.append(&mut all.gaps);
            }
        }
    }

    fn add_other(&mut self, snapshot: &Snapshot, subject: Subject) {
        let has_fault = |report: &Report| !report.faults.is_empty();
        let nothing = Assessment::default();
        match subject {
            Subject::Device(key) if !self.has(key) => {
                self.add_finding(snapshot, subject, &nothing, has_fault);
            }
            Subject::Filesystem(id) if let Some(found) = assess_filesystem(snapshot, id) => {
                // A mount that is blocked has a report of its own, with the fault.
                let is_told = |fault: &Fault, it: &Report| {
                    (it.failed_unmounts.iter()).any(|own| {
                        fault.kind != FaultKind::Stale || fault.path.as_ref() == Some(&own.path)
                    })
                };
                let is_wanted = |it: &Report| {
                    found.state() >= State::AtRisk
                        || it.faults.iter().any(|fault| !is_told(fault, it))
                };
                self.add_finding(snapshot, subject, &found, is_wanted);
            }
            Subject::Mount { .. } => self.add_finding(snapshot, subject, &nothing, |report| {
                let mut faults = report.faults.iter();
                report.state == State::Blocked || faults.any(|it| it.kind == FaultKind::MountStorm)
            }),
            _ => {}
        }
    }

    fn add_finding(
        &mut self,
        snapshot: &Snapshot,
        subject: Subject,
        assessment: &Assessment,
        is_wanted: impl Fn(&Report) -> bool,
    ) {
        let Some(report) = diagnose(snapshot, subject, self.detail).filter(is_wanted) else {
            return;
        };
        for (&serial, &copy) in &assessment.risky_copies {
            if !self.namespaces.contains_key(&serial) {
                self.namespaces
                    .extend(RiskyNamespace::of(snapshot, copy).map(|found| (serial, found)));
            }
        }
        self.findings.push(Finding {
            key: subject.device(),
            report,
            blame: Blame::default(),
            namespaces: assessment.risky_copies.keys().copied().collect(),
        });
    }

    /// Counts storms without their reports, which take a census of thousands of mounts.
    pub fn count_storms(&mut self, count: usize) {
        self.more.extend(std::iter::repeat_n(State::InUse, count));
    }

    /// Whether there is a finding on this device already.
    pub fn has(&self, device: DeviceKey) -> bool {
        self.findings.iter().any(|it| it.key == Some(device))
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
            .map(|found| (found.identity(), &found.namespaces))
            .collect();
        self.findings.retain_mut(|finding| {
            let (state, before) = (
                finding.report.state,
                earlier.get(&finding.identity()).copied(),
            );
            finding
                .namespaces
                .retain(|serial| before.is_some_and(|before| before.contains(serial)));
            let has_lasted = match state {
                State::Blocked => true,
                State::AtRisk if finding.report.faults.is_empty() => !finding.namespaces.is_empty(),
                _ => before.is_some(),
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
        findings.filter_map(|finding| finding.key).collect()
    }

    pub fn note_gap(&mut self, gap: Gap) {
        self.gaps.insert(gap);
    }

    /// Why there may be more.
    pub fn gaps(&self) -> &BTreeSet<Gap> {
        &self.gaps
    }

    /// Whether anything is in trouble. An error if none was found, and not all could be seen.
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

//! A node's check without its trees of holders: small enough to fetch from a thousand nodes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::diagnosis::{self, Blame, Culprits, HolderSummary};
use crate::report::{FaultKind, Subject};
use crate::{Basis, Bind, Check, Printable, Report, State, Volume, Workload, printable};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Overview {
    pub findings: Vec<Finding>,
    /// Each once: in a drain, the same few hold every volume.
    pub culprits: Vec<Culprit>,
    /// Why there may be more.
    pub gaps: Vec<Printable>,
    /// Whether it is from an agent that is too old to see anything but block devices.
    #[serde(skip)]
    pub devices_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub subject: Subject,
    pub state: State,
    pub basis: Basis,
    pub volume: Option<Volume>,
    pub faults: Vec<FaultKind>,
    /// Whether another device is built on it, such as a partition or a logical volume.
    #[serde(default)]
    pub has_devices_above: bool,
    /// Whether root cannot unmount one of its mounts.
    #[serde(default)]
    pub has_failed_unmounts: bool,
    /// The pods that cannot end until it is unmounted.
    pub waiting: Vec<Arc<Workload>>,
    /// By their places in [`Overview::culprits`].
    pub culprits: Vec<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Culprit {
    pub holder: HolderSummary,
    /// Whether it holds nothing up yet.
    #[serde(default)]
    pub is_at_risk: bool,
    /// The bind that brought its copy in, if that does not receive the node's unmounts.
    pub private_bind: Option<Bind>,
    pub why: Option<Printable>,
    pub fix: Option<Printable>,
}

impl Overview {
    pub fn of_check(check: &Check) -> Self {
        let findings = check.findings.iter();
        let gaps = check.gaps.iter().map(|gap| printable(gap.to_string()));
        Self {
            findings: (findings.map(|it| Finding::new(&it.report, &it.blame))).collect(),
            culprits: check.culprits.iter().map(Culprit::new).collect(),
            gaps: gaps.collect(),
            devices_only: false,
        }
    }

    pub fn of_reports<'a>(reports: impl IntoIterator<Item = &'a Report>) -> Self {
        let (mut overview, mut culprits) = (Self::default(), Culprits::default());
        for report in reports {
            let finding = Finding::new(report, &culprits.blame(report));
            overview.findings.push(finding);
            overview.gaps.extend_from_slice(&report.gaps);
        }
        overview.culprits = culprits.iter().map(Culprit::new).collect();
        overview.gaps.sort();
        overview.gaps.dedup();
        overview
    }

    /// Those that hold it up now.
    pub fn holders_of<'a>(&'a self, finding: &'a Finding) -> impl Iterator<Item = &'a Culprit> {
        self.culprits_of(finding).filter(|it| !it.is_at_risk)
    }

    pub fn culprits_of<'a>(&'a self, finding: &'a Finding) -> impl Iterator<Item = &'a Culprit> {
        (finding.culprits.iter()).filter_map(|&place| self.culprits.get(place))
    }
}

impl Finding {
    fn new(report: &Report, blame: &Blame) -> Self {
        let unmounts = report.failed_unmounts.iter();
        Self {
            subject: report.subject.clone(),
            state: report.state,
            basis: report.basis,
            volume: report.volume.clone(),
            faults: report.faults.iter().map(|fault| fault.kind).collect(),
            has_failed_unmounts: !report.failed_unmounts.is_empty(),
            waiting: unmounts.filter_map(|it| it.waiting.clone()).collect(),
            has_devices_above: blame.has_devices_above,
            culprits: blame.culprits.clone(),
        }
    }

    /// A leak that is only inferred, of what is no volume, may be a workload's own disk.
    pub fn is_stuck(&self) -> bool {
        self.state == State::Blocked
            || self.state == State::Leaked
                && (self.basis != Basis::Inferred || self.volume.is_some())
    }
}

impl Culprit {
    /// The namespace and the name of its pod.
    pub fn pod(&self) -> Option<(&Printable, &Printable)> {
        self.holder.workload.as_ref()?.namespace_and_pod()
    }

    /// The container, and the `mountPath` in it, whose propagation is wrong.
    pub fn private_mount(&self) -> Option<(&Printable, String)> {
        let path = String::from_utf8(self.private_bind.as_ref()?.destination.to_bytes());
        Some((
            self.holder.workload.as_ref()?.container.as_ref()?,
            path.ok()?,
        ))
    }

    fn new(culprit: &diagnosis::Culprit) -> Self {
        let sentence = |text: &Option<String>| text.as_ref()?.parse().ok();
        Self {
            holder: culprit.holder.clone(),
            is_at_risk: culprit.is_at_risk,
            private_bind: culprit.private_bind.clone(),
            why: sentence(&culprit.why),
            fix: sentence(&culprit.fix),
        }
    }
}

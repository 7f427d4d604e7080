//! What is kept of one node's answer. It is bounded, however much is wrong there.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde::Serialize;
use tracer_model::overview::{Finding, Overview};
use tracer_model::report::FaultKind;
use tracer_model::{Printable, State, Volume};

use crate::agents::{Agent, Silence};
use crate::volumes::Volumes;

const MAX_FINDINGS: usize = 10;
const MAX_HOLDERS: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum NodeState {
    Unknown,
    Ok,
    Latent,
    AtRisk,
    Broken,
    Leaked,
    Blocked,
}

impl NodeState {
    fn of(finding: &Finding) -> Self {
        match finding.state {
            State::Blocked => Self::Blocked,
            _ if finding.is_stuck() => Self::Leaked,
            _ if !finding.faults.is_empty() => Self::Broken,
            _ => Self::AtRisk,
        }
    }
}

#[derive(Serialize)]
pub struct Row {
    pub name: String,
    pub state: NodeState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// Why it gave no answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Silence>,
    /// Why there may be more.
    pub gaps: Vec<Printable>,
    /// Whether its agent is too old to see anything but block devices.
    pub devices_only: bool,
    pub stuck: usize,
    pub at_risk: usize,
    pub faults: usize,
    /// The worst few.
    pub findings: Vec<Shown>,
    pub omitted: usize,
    /// Some of the workloads that hold them.
    pub holders: Vec<String>,
}

#[derive(Serialize)]
pub struct Shown {
    /// What `busymount why` takes on the node.
    pub name: Printable,
    pub state: NodeState,
    pub faults: Vec<FaultKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<Volume>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<Printable>,
    /// What `kubectl busymount why` takes.
    #[serde(skip)]
    pub target: Option<String>,
}

impl Row {
    pub(super) fn new(
        node: &str,
        agent: Option<&Agent>,
        answer: Result<Overview, Silence>,
    ) -> Self {
        let (overview, error) = match answer {
            Ok(overview) => (overview, None),
            Err(silence) => (Overview::default(), Some(silence)),
        };
        let mut all: Vec<_> = overview.findings.iter().collect();
        all.sort_by_key(|it| Reverse(NodeState::of(it)));
        let count = |is_one: fn(&Finding) -> bool| all.iter().filter(|it| is_one(it)).count();
        let holders = all
            .iter()
            .flat_map(|it| overview.culprits_of(it))
            .map(|culprit| {
                let family = culprit.holder.workload.as_ref().and_then(|it| it.family());
                family.unwrap_or_else(|| culprit.holder.to_string())
            });
        let holders: BTreeSet<_> = holders.collect();
        let is_blind = error.is_some() || !overview.gaps.is_empty();
        let otherwise = if is_blind {
            NodeState::Unknown
        } else {
            NodeState::Ok
        };
        Self {
            name: node.to_owned(),
            state: all.first().map_or(otherwise, |it| NodeState::of(it)),
            agent: agent.map(|it| format!("{}/{}", it.namespace, it.pod)),
            error,
            gaps: overview.gaps.clone(),
            devices_only: overview.devices_only,
            stuck: count(Finding::is_stuck),
            at_risk: count(|it| it.state >= State::AtRisk && !it.is_stuck()),
            faults: count(|it| !it.faults.is_empty()),
            findings: all
                .iter()
                .take(MAX_FINDINGS)
                .map(|it| Shown::new(it))
                .collect(),
            omitted: all.len().saturating_sub(MAX_FINDINGS),
            holders: holders.into_iter().take(MAX_HOLDERS).collect(),
        }
    }

    pub(super) fn is_unsure(&self) -> bool {
        self.error.is_some() || !self.gaps.is_empty()
    }

    pub(super) fn name_claims(&mut self, volumes: &Volumes) {
        for finding in &mut self.findings {
            if let Some(volume) = volumes.find(finding.volume.as_ref()) {
                (finding.claim, finding.target) = (volume.claim(), Some(volume.target()));
            }
        }
    }
}

impl Shown {
    fn new(finding: &Finding) -> Self {
        let pod = finding.waiting.iter().find_map(|it| {
            let (namespace, pod) = it.namespace_and_pod()?;
            Some(format!(
                "pod/{} -n {}",
                pod.shell_word(),
                namespace.shell_word()
            ))
        });
        Self {
            name: finding.subject.name().clone(),
            state: NodeState::of(finding),
            faults: finding.faults.clone(),
            volume: finding.volume.clone(),
            claim: None,
            target: pod,
        }
    }
}

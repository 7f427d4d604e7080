//! What a release is for, by the agents' account.

use std::collections::BTreeMap;

use anyhow::Result;
use tracer_model::overview::{Finding, Overview};
use tracer_model::plan::Goal;
use tracer_model::remote::{Question, Reply};
use tracer_model::report::Subject;
use tracer_model::{Printable, State, Volume};

use crate::agents::{Agents, Silence};
use crate::api::Api;
use crate::api::objects::PersistentVolume;
use crate::output::note;
use crate::volumes;

/// A device or a filesystem that a release is for.
pub struct Candidate {
    pub name: Printable,
    pub volume: Option<Volume>,
    pub is_device: bool,
    /// The other nodes whose agents have it too.
    pub also_on: Vec<String>,
}

impl Candidate {
    fn of(finding: &Finding, goal: Goal) -> Option<Self> {
        let is_device = matches!(finding.subject, Subject::Device { .. });
        let is_due = match goal {
            Goal::AtRisk => finding.state == State::AtRisk,
            Goal::Free => finding.is_stuck() && (is_device || finding.state == State::Leaked),
        };
        is_due.then(|| Self {
            name: finding.subject.name().clone(),
            volume: finding.volume.clone(),
            is_device,
            also_on: Vec::new(),
        })
    }

    /// By the name under which the cluster was asked: a device's may have gone to another volume.
    pub fn target(&self) -> String {
        let name = || volumes::raw(&self.name);
        (self.volume.as_ref().and_then(volumes::exact_name)).unwrap_or_else(name)
    }
}

#[derive(Default)]
pub struct Candidates {
    pub by_node: BTreeMap<String, Vec<Candidate>>,
    /// Why there may be more.
    pub unseen: Option<String>,
}

impl Candidates {
    pub async fn on_node(
        api: &Api,
        agents: &Agents,
        node: &str,
        goal: Goal,
    ) -> Result<Self, Silence> {
        let overview = match agents.ask(api, node, &Question::Check).await? {
            Reply::Check(overview) => overview,
            other => return Err(Silence::instead(other)),
        };
        if goal == Goal::AtRisk && overview.findings.iter().any(Finding::is_stuck) {
            note(format_args!(
                "some volumes are stuck already, which --at-risk leaves: kubectl busymount check {node}"
            ));
        }
        let mut found = Self {
            unseen: overview
                .gaps
                .first()
                .map(|it| format!("On the node {node}, {it}")),
            ..Self::default()
        };
        for candidate in overview
            .findings
            .iter()
            .filter_map(|it| Candidate::of(it, goal))
        {
            found.add(node, candidate);
        }
        Ok(found)
    }

    /// On any node, or `only` on that one.
    pub async fn of_volumes(
        api: &Api,
        agents: &Agents,
        wanted: &[PersistentVolume],
        only: Option<&str>,
        goal: Goal,
    ) -> Result<Self> {
        let (located, silent) = volumes::locate(api, agents, wanted, false).await?;
        let mut found = Self {
            unseen: Silence::summary(&silent),
            ..Self::default()
        };
        for sightings in located.iter().map(|it| &it.sightings) {
            for sighting in sightings
                .iter()
                .filter(|it| only.is_none_or(|node| it.node == node))
            {
                let findings = Overview::of_reports([&sighting.report]).findings;
                if let Some(mut candidate) = findings.iter().find_map(|it| Candidate::of(it, goal))
                {
                    let others = sightings
                        .iter()
                        .filter(|it| it.node != sighting.node && it.report.state != State::Free);
                    candidate.also_on = others.map(|it| it.node.clone()).collect();
                    found.add(&sighting.node, candidate);
                }
            }
        }
        Ok(found)
    }

    fn add(&mut self, node: &str, candidate: Candidate) {
        self.by_node
            .entry(node.to_owned())
            .or_default()
            .push(candidate);
    }
}

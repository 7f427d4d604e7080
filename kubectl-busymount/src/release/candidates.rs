//! What a release is for, by the agents' account.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use tracer_model::overview::{Finding, Overview};
use tracer_model::plan::Goal;
use tracer_model::report::Subject;
use tracer_model::{Printable, State, Volume, printable};

use crate::agents::{Agents, Silence};
use crate::api::Api;
use crate::api::objects::PersistentVolume;
use crate::output::note;
use crate::volumes::{self, Survey, Volumes, is_trouble};

/// A device or a filesystem.
pub struct Candidate {
    pub name: Printable,
    pub volume: Option<Volume>,
    pub is_device: bool,
    /// The nodes whose agents find it in use.
    pub by_agents: BTreeSet<String>,
}

impl Candidate {
    fn of(finding: &Finding, goal: Goal) -> Option<Self> {
        let is_device = matches!(finding.subject, Subject::Device { .. });
        let is_due = match goal {
            Goal::AtRisk => finding.state == State::AtRisk,
            Goal::Free => finding.is_stuck() && (is_device || finding.state == State::Leaked),
        };
        // A filesystem that is no volume's can be the node's /dev, of which a raw block volume is a bind.
        (is_due && (is_device || finding.volume.is_some())).then(|| Self {
            name: finding.subject.name().clone(),
            volume: finding.volume.clone(),
            is_device,
            by_agents: BTreeSet::new(),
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
    /// What `why` takes for each thing that is stuck, and that no release would free.
    pub beyond_release: Vec<String>,
    /// Why there may be more.
    pub unseen: Option<String>,
}

impl Candidates {
    /// All of the node's, or those with these names there.
    pub async fn on_node(
        api: &Api,
        agents: &Agents,
        node: &str,
        names: &[String],
        goal: Goal,
    ) -> Result<Self> {
        let Overview {
            mut findings, gaps, ..
        } = agents.check(api, node).await?;
        // The release of a disk takes all that is on it along, unchecked. Each of those is a finding too.
        let disks: Vec<_> = findings.extract_if(.., |it| it.has_devices_above).collect();
        let names: Vec<_> = names.iter().map(|it| printable(it.trim())).collect();
        if let Some(name) = names
            .iter()
            .find(|name| findings.iter().all(|it| it.subject.name() != *name))
        {
            bail!(
                "\"{name}\" is not stuck or at risk, or has other devices on it, which must be named instead. \
                 `kubectl busymount check {node}` lists what is"
            );
        }
        findings.retain(|it| names.is_empty() || names.contains(it.subject.name()));
        let mut found = Self {
            unseen: gaps.first().map(|it| format!("On the node {node}, {it}")),
            ..Self::default()
        };
        let target = |it: &Finding| format!("--node {node} {}", it.subject.name().shell_word());
        for finding in &findings {
            found.add(node, finding, goal, || target(finding));
        }
        if found.by_node.is_empty() && names.is_empty() {
            found
                .beyond_release
                .extend(disks.iter().filter(|it| it.is_stuck()).map(target));
        }
        if goal == Goal::Free {
            found.ask_other_nodes(api, agents).await?;
        }
        Ok(found)
    }

    async fn ask_other_nodes(&mut self, api: &Api, agents: &Agents) -> Result<()> {
        let all = Volumes::list(api).await?;
        let devices = self
            .by_node
            .values_mut()
            .flatten()
            .filter(|it| it.is_device);
        let named = devices.filter_map(|it| Some((all.find_or_infer(it.volume.as_ref())?, it)));
        let (volumes, devices): (Vec<_>, Vec<_>) = named.unzip();
        let survey = Survey::of(api, agents, volumes.clone()).await?;
        for (volume, device) in volumes.iter().zip(devices) {
            device.by_agents = survey.users(volume);
        }
        note_silent(&survey.silent);
        Ok(())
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
        let (mut found, mut is_each_found) = (Self::default(), true);
        for it in &located {
            let mut is_found = false;
            for sighting in it
                .sightings
                .iter()
                .filter(|it| only.is_none_or(|node| it.node == node))
            {
                is_found |= is_trouble(&sighting.report) || goal == Goal::AtRisk;
                for finding in Overview::of_reports([&sighting.report]).findings {
                    if let Some(added) =
                        found.add(&sighting.node, &finding, goal, || it.volume.target())
                    {
                        added.by_agents.clone_from(&it.places.by_agents);
                    }
                }
            }
            is_each_found &= is_found;
        }
        if is_each_found {
            note_silent(&silent);
        } else {
            found.unseen = Silence::summary(&silent);
        }
        Ok(found)
    }

    /// `target` is what `why` takes for it.
    fn add(
        &mut self,
        node: &str,
        finding: &Finding,
        goal: Goal,
        target: impl FnOnce() -> String,
    ) -> Option<&mut Candidate> {
        let Some(candidate) = Candidate::of(finding, goal) else {
            let is_stuck = finding.is_stuck() || finding.has_failed_unmounts;
            self.beyond_release.extend(is_stuck.then(target));
            return None;
        };
        let all = self.by_node.entry(node.to_owned()).or_default();
        all.push(candidate);
        all.last_mut()
    }
}

/// One node that is down is not to keep every other from its cure.
fn note_silent(silent: &BTreeMap<String, Silence>) {
    if let Some(summary) = Silence::summary(silent) {
        note(format_args!(
            "{summary} The cluster's objects must speak for such a node"
        ));
    }
}

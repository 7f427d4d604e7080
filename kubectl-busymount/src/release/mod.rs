//! A release on one node: the cluster's consent, the agent's plan, and a pod that applies it.

mod apply;
mod candidates;
mod job;
mod manifest;
mod session;

use anyhow::{Context as _, Result};
use serde::Serialize;
use serde_json::Value;
use tracer_model::plan::{Goal, Outcome, Release};
use tracer_model::remote::{Question, Reply};
use tracer_model::{Printable, Query, Volume, snapshot_file, text};

pub use self::apply::Apply;
use self::candidates::Candidate;
pub use self::candidates::Candidates;
use crate::agents::{Agent, Silence, SilenceKind};
use crate::api::Api;
use crate::explanation::CUT_OFF;
use crate::volumes::{Places, Volumes};

#[derive(Serialize)]
pub struct Refusal {
    name: Printable,
    #[serde(skip_serializing_if = "Option::is_none")]
    volume: Option<Volume>,
    reason: &'static str,
    summary: String,
    instead: &'static str,
}

impl Refusal {
    pub fn text(&self) -> String {
        let volume = self.volume.as_ref().map(|it| format!(", volume {it},"));
        format!(
            "{}{} cannot be released safely, so nothing was changed\n\nRefused   {}\nInstead   {}\n\n",
            self.name,
            volume.unwrap_or_default(),
            self.summary,
            self.instead
        )
    }
}

/// As `-o json` prints it.
#[derive(Serialize)]
pub struct NodeRelease {
    pub node: String,
    /// By the cluster. The node's own are in its releases.
    pub refusals: Vec<Refusal>,
    /// As `busymount release --json` has them.
    releases: Vec<Value>,
    #[serde(skip)]
    candidates: Vec<Candidate>,
    #[serde(skip)]
    goal: Goal,
    /// Whether the operator vouches for a device of which the cluster knows nothing.
    #[serde(skip)]
    is_vouched: bool,
    #[serde(skip)]
    code: u8,
}

impl NodeRelease {
    pub fn new(node: String, candidates: Vec<Candidate>, goal: Goal, is_vouched: bool) -> Self {
        Self {
            node,
            refusals: Vec::new(),
            releases: Vec::new(),
            candidates,
            goal,
            is_vouched,
            code: 0,
        }
    }

    pub fn has_work(&self) -> bool {
        !self.candidates.is_empty()
    }

    pub fn exit_code(&self) -> u8 {
        self.code.max((!self.refusals.is_empty()).into())
    }

    fn targets(&self) -> Vec<String> {
        let mut targets: Vec<_> = self.candidates.iter().map(Candidate::target).collect();
        targets.sort();
        targets.dedup();
        targets
    }

    /// Refuses each device that another node has or is getting, as of now. A filesystem that a
    /// server keeps can be on any number of nodes.
    pub async fn ask_cluster(&mut self, api: &Api) -> Result<()> {
        let ask = async {
            let all = Volumes::list(api).await?;
            let volumes = self
                .candidates
                .iter()
                .map(|it| all.find_or_infer(it.volume.as_ref()));
            let volumes: Vec<_> = volumes.map(Option::unwrap_or_default).collect();
            let places = Places::of(api, &all, &Vec::from_iter(&volumes)).await?;
            anyhow::Ok((all, places))
        };
        let (all, places) = ask
            .await
            .context("cannot tell whether another node has the volume")?;
        for (candidate, mut places) in std::mem::take(&mut self.candidates).into_iter().zip(places)
        {
            places.by_agents.clone_from(&candidate.by_agents);
            let is_known = all.find(candidate.volume.as_ref()).is_some();
            match self
                .refusal(&candidate, &places, is_known)
                .filter(|_| candidate.is_device)
            {
                Some(refusal) => self.refusals.push(refusal),
                None => self.candidates.push(candidate),
            }
        }
        Ok(())
    }

    fn refusal(&self, candidate: &Candidate, places: &Places, is_known: bool) -> Option<Refusal> {
        let signs = places.other_than(&self.node);
        let (reason, summary, instead) = if !signs.is_empty() {
            ("attached_elsewhere", signs.join("; "), CUT_OFF)
        } else if !is_known && self.goal == Goal::Free && !self.is_vouched {
            (
                "unknown_volume",
                "no PersistentVolume is known to be this device, so the cluster cannot say who else has it".to_owned(),
                "make sure that no other machine has it, then name it alone, and add --yes",
            )
        } else {
            return None;
        };
        Some(Refusal {
            name: candidate.name.clone(),
            volume: candidate.volume.clone(),
            reason,
            summary,
            instead,
        })
    }

    /// Returns its text. `command` would apply it.
    pub async fn plan(&mut self, api: &Api, agent: &Agent, command: &str) -> Result<String> {
        let targets = self.targets();
        let question = Question::Snapshot {
            targets: targets.clone(),
        };
        let file = match agent.ask(api, &question).await {
            Ok(Reply::Snapshot { file }) => file,
            Ok(other) => return Err(Silence::instead(other).into()),
            Err(silence) if silence.reason == SilenceKind::TooOld => {
                let names = text::some_of(self.candidates.iter().map(|it| &it.name), 10);
                return Ok(format!(
                    "Its agent is too old to plan the release of {names}. A newer image makes the plan as it \
                     applies it.\n\nNothing has been changed. To do it: {command}\n"
                ));
            }
            Err(silence) => return Err(silence.into()),
        };
        let snapshot = snapshot_file::read(&file).context("cannot read the agent's snapshot")?;
        let mut subjects = Vec::new();
        for target in &targets {
            subjects.extend(
                snapshot.held_in(snapshot.find(&Query::new(target.as_bytes()))?, self.goal),
            );
        }
        subjects.sort_unstable();
        subjects.dedup();
        let releases = subjects
            .into_iter()
            .filter_map(|it| Release::new(&snapshot, it, self.goal));
        let releases: Vec<_> = releases.collect();
        self.code = releases
            .iter()
            .any(|it| it.outcome == Outcome::Refused)
            .into();
        self.releases = releases
            .iter()
            .map(serde_json::to_value)
            .collect::<Result<_, _>>()?;
        Ok(text::release::plan(&releases, Some(command)))
    }
}

//! Runs `busymount release --apply` in a pod that is made for it, and removes the pod whatever happens.

use std::time::Duration;

use anyhow::{Context as _, Result};
use serde_json::Value;
use tracer_model::plan::Goal;
use tracer_model::remote::Question;

use super::job::Job;
use super::{NodeRelease, manifest};
use crate::agents::exec::{self, Place};
use crate::agents::{Agent, SilenceKind};
use crate::api::Api;
use crate::output::{self, note};
use crate::signals::Signals;

const UNCHANGED: &str = "nothing was changed";
const MAYBE_CHANGED: &str =
    "some copies may have been removed; `kubectl busymount why` shows what is left";

pub struct Apply<'a> {
    pub image: Option<&'a str>,
    /// Whether the results are kept for `-o`, and not shown as they come.
    pub is_structured: bool,
    pub signals: &'a Signals,
}

impl NodeRelease {
    pub async fn apply(&mut self, api: &Api, agent: &Agent, options: &Apply<'_>) -> Result<()> {
        let prepare = self.prepare(api, agent, options);
        let (manifest, agents_container) = options.signals.interrupt(prepare).await?;
        let job = Job::create(api, &agent.namespace, &manifest).await?;
        note(format_args!("starting a pod on the node {}", self.node));
        let mut outcome = UNCHANGED;
        let work = async {
            let pod = job.pod().await?;
            let place = Place {
                namespace: &agent.namespace,
                pod: &pod,
                container: manifest::CONTAINER,
            };
            // The pod may have taken minutes to start.
            self.ask_cluster(api).await?;
            if !self.has_work() {
                return Ok(());
            }
            outcome = MAYBE_CHANGED;
            let process = exec::start(
                api,
                &place,
                &self.arguments(agents_container, options),
                true,
            )
            .await;
            if process
                .as_ref()
                .is_err_and(|it| it.reason == SilenceKind::Forbidden)
            {
                outcome = UNCHANGED;
            }
            self.follow(api, process?, options.is_structured).await
        };
        let work = async {
            let work = tokio::time::timeout(Duration::from_secs(manifest::DEADLINE.into()), work);
            work.await
                .context("the time of the release's pod has run out")?
        };
        let done = options.signals.interrupt(work).await;
        job.delete().await;
        done.context(outcome)
    }

    /// Returns the Job, and the id of the agent's container if the release can ask that.
    async fn prepare<'a>(
        &self,
        api: &Api,
        agent: &'a Agent,
        options: &Apply<'_>,
    ) -> Result<(Value, Option<&'a str>)> {
        let has_port = agent.ask_port(api, &Question::Status).await?.is_some();
        let targets = self.targets();
        let is_old = !has_port
            && (agent.ask(api, &Question::Snapshot { targets }).await)
                .is_err_and(|it| it.reason == SilenceKind::TooOld);
        // A release and an agent understand each other only if they are of one version.
        let own = agent.container.image.as_str();
        let mut image = Some(own);
        if is_old {
            let newest = agent.template.spec.agent();
            image = newest.map(|it| it.image.as_str()).filter(|&it| it != own);
        }
        let image = options.image.or(image).context(
            "its agent's image is too old for this. Upgrade the DaemonSet, or name a newer image with --image",
        )?;
        if is_old {
            note(
                "its agent is too old to tell a release what it has seen, so the kernel's state must do",
            );
        }
        let job = manifest::job(
            &self.node,
            agent,
            image,
            self.goal,
            output::terminal().width,
        );
        Ok((job, agent.container_id.as_deref().filter(|_| !is_old)))
    }

    /// `agent` is the id of the agent's container.
    fn arguments(&self, agent: Option<&str>, options: &Apply) -> Vec<String> {
        let flags = [
            ("release", true),
            ("--apply", true),
            ("--at-risk", self.goal == Goal::AtRisk),
            ("--json", options.is_structured),
            ("--yes", self.is_vouched),
            ("--ask", !self.is_vouched),
        ];
        let flags = flags
            .into_iter()
            .filter(|it| it.1)
            .map(|it| it.0.to_owned());
        let agent = agent.map(|id| format!("--agent.container={id}"));
        flags
            .chain(agent)
            .chain(["--".to_owned()])
            .chain(self.targets())
            .collect()
    }
}

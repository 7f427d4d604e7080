//! Runs `busymount release --apply` in a pod that is made for it, and removes the pod whatever happens.

use std::io::{self, IsTerminal as _, Write as _};
use std::pin::pin;

use anyhow::{Context as _, Result, anyhow};
use kube::api::AttachedProcess;
use serde_json::Value;
use tokio::io::AsyncWriteExt as _;
use tracer_model::plan::Goal;
use tracer_model::remote::Question;

use super::job::Job;
use super::{NodeRelease, manifest};
use crate::agents::exec::{self, Place};
use crate::agents::{Agent, SilenceKind};
use crate::api::Api;
use crate::output::{self, note};
use crate::signals;

pub struct Apply<'a> {
    pub image: Option<&'a str>,
    /// Whether the results are kept for `-o`, and not shown as they come.
    pub is_structured: bool,
}

impl NodeRelease {
    pub async fn apply(&mut self, api: &Api, agent: &Agent, options: &Apply<'_>) -> Result<()> {
        let has_port = agent.ask_port(api, &Question::Status).await?.is_some();
        let question = Question::Snapshot {
            targets: self.targets(),
        };
        let is_old = !has_port
            && matches!(agent.ask(api, &question).await, Err(it) if it.reason == SilenceKind::TooOld);
        // A release and an agent understand each other only if they are of one version.
        let own = &agent.container.image;
        let newer = agent
            .template
            .spec
            .agent()
            .map(|it| &it.image)
            .filter(|it| *it != own);
        let image = options.image.or(if is_old {
            newer.map(String::as_str)
        } else {
            Some(own)
        });
        let image = image.context("its agent's image is too old for this. Upgrade the DaemonSet, or name a newer image with --image")?;
        if is_old {
            note(
                "its agent is too old to tell a release what it has seen, so the kernel's state must do",
            );
        }
        let manifest = manifest::job(
            &self.node,
            agent,
            image,
            self.goal,
            output::terminal().width,
        );

        let mut signal = pin!(signals::listen()?);
        let job = Job::create(api, &agent.namespace, &manifest).await?;
        note(format_args!("starting a pod on the node {}", self.node));
        let mut has_begun = false;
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
            let arguments =
                self.arguments(agent.container_id.as_deref().filter(|_| !is_old), options);
            has_begun = true;
            let process = exec::start(api, &place, &arguments, true).await;
            let process =
                process.inspect_err(|it| has_begun = it.reason != SilenceKind::Forbidden)?;
            self.follow(api, process, options).await
        };
        let done = tokio::select! {
            done = work => done,
            () = &mut signal => Err(anyhow!("interrupted")),
        };
        job.delete().await;
        done.context(if has_begun {
            "some copies may have been removed; `kubectl busymount why` shows what is left"
        } else {
            "nothing was changed"
        })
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

    async fn follow(
        &mut self,
        api: &Api,
        mut process: AttachedProcess,
        options: &Apply<'_>,
    ) -> Result<()> {
        let mut input = process.stdin().context("the pod takes no input")?;
        let mut json = Vec::new();
        // Output that cannot be written is no reason to stop a release halfway. The agent logs it too.
        let output = |bytes: &[u8]| {
            if options.is_structured {
                json.extend_from_slice(bytes);
            } else {
                drop(output::print(bytes));
            }
        };
        let errors = |bytes: &[u8]| drop(io::stderr().write_all(bytes));
        let answer = async {
            // It is read only if the release asks.
            let _ = input.write_all(self.answer(api).await.as_bytes()).await;
            std::future::pending().await
        };
        let code = tokio::select! {
            code = exec::finish(process, output, errors) => code?,
            never = answer => never,
        };
        self.code = code.min(2);
        match serde_json::from_slice(&json) {
            Ok(Value::Array(all)) => self.releases = all,
            one => self.releases.extend(one),
        }
        Ok(())
    }

    /// To the release's question. A script's is no. An operator's yes holds only if the cluster,
    /// asked once more, still agrees.
    async fn answer(&mut self, api: &Api) -> String {
        let no = "no\n".to_owned();
        if self.is_vouched || !io::stdin().is_terminal() {
            return no;
        }
        let Ok(Some(Ok(line))) = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await
        else {
            return no;
        };
        let refused = self.refusals.len();
        match self.ask_cluster(api).await {
            Ok(()) if self.refusals.len() == refused => line + "\n",
            Ok(()) => no,
            Err(error) => {
                note(format_args!("{error:#}"));
                no
            }
        }
    }
}

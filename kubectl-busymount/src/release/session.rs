//! Follows the release in its pod: passes its output on, and puts its question to the operator.

use std::io::{self, IsTerminal as _, Write as _};
use std::time::Duration;

use anyhow::{Context as _, Result};
use kube::api::AttachedProcess;
use serde_json::Value;
use tokio::io::AsyncWriteExt as _;
use tokio::sync::mpsc;
use tracer_model::text::release::QUESTION_END;

use super::NodeRelease;
use crate::agents::exec;
use crate::api::Api;
use crate::output::{self, note};

/// The plan comes by another stream than the question, and may be a little behind it.
const PLAN_LAG: Duration = Duration::from_millis(500);

impl NodeRelease {
    /// With `is_structured`, its results are kept for `-o`, and not shown as they come.
    pub(super) async fn follow(
        &mut self,
        api: &Api,
        mut process: AttachedProcess,
        is_structured: bool,
    ) -> Result<()> {
        let mut input = process.stdin().context("the pod takes no input")?;
        let (mut json, mut line) = (Vec::new(), Vec::new());
        let (asked, mut questions) = mpsc::unbounded_channel();
        // Output that cannot be written is no reason to stop a release halfway. The agent logs it too.
        let output = |bytes: &[u8]| {
            if is_structured {
                json.extend_from_slice(bytes);
            } else {
                drop(output::print(bytes));
            }
        };
        let errors = |bytes: &[u8]| {
            line.extend_from_slice(bytes);
            let whole = line
                .iter()
                .rposition(|&it| it == b'\n')
                .map_or(0, |it| it + 1);
            drop(io::stderr().write_all(line.drain(..whole).as_slice()));
            if line.ends_with(QUESTION_END.as_bytes()) {
                drop(asked.send(std::mem::take(&mut line)));
            }
        };
        let answer = async {
            while let Some(question) = questions.recv().await {
                let answer = self.answer(api, &question).await.unwrap_or_default();
                // If the release has ended, its exit code says how.
                drop(input.write_all((answer + "\n").as_bytes()).await);
            }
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

    /// `None` is no. The operator's yes holds only if the cluster, asked once more, still agrees.
    async fn answer(&mut self, api: &Api, question: &[u8]) -> Option<String> {
        tokio::time::sleep(PLAN_LAG).await;
        if !io::stdin().is_terminal() {
            note(
                "the plan leaves a doubt, and there is no terminal to ask at. If you have settled it, add --yes",
            );
            return None;
        }
        io::stderr().write_all(question).ok()?;
        let line = tokio::task::spawn_blocking(|| io::stdin().lines().next());
        let (line, refused) = (line.await.ok()??.ok()?, self.refusals.len());
        let asked = self.ask_cluster(api).await;
        asked
            .inspect_err(|error| note(format_args!("{error:#}")))
            .ok()?;
        (self.refusals.len() == refused).then_some(line)
    }
}

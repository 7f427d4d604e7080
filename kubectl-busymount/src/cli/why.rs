//! `kubectl busymount why`

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::Serialize;
use tracer_model::remote::{Question, Reply};
use tracer_model::text::some_of;
use tracer_model::{Printable, Report, printable};

use super::{Common, Subject, expect_node, on_node};
use crate::agents::{Agents, Silence};
use crate::api::Api;
use crate::api::objects::Pod;
use crate::explanation::Explanation;
use crate::manifests::Owners;
use crate::output::{SCHEMA, show};
use crate::volumes::{self, Places, Sighting, User, Volumes, Wanted, is_trouble};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    subject: Subject,
    /// List every mount and process, however many there are
    #[arg(long)]
    all: bool,
}

#[derive(Default, Serialize)]
struct Answer {
    schema: u32,
    /// The worst first.
    reports: Vec<Explanation>,
    /// The nodes that may have a part in it, and gave no answer.
    unanswered: BTreeMap<String, Silence>,
    /// The volumes that a pod uses, and that no agent knows by their names.
    untraced: Vec<Printable>,
}

struct Why<'a> {
    api: &'a Api,
    agents: Agents,
    all: bool,
    flags: String,
    owners: Owners,
    answer: Answer,
}

pub async fn main(api: &Api, common: &Common, arguments: &Arguments) -> Result<u8> {
    let Subject { words, node } = &arguments.subject;
    let wanted = match node {
        Some(node) => expect_node(api, node).await.map(|()| Wanted::default())?,
        None => common.wanted(api, words).await?,
    };
    let mut why = Why {
        api,
        agents: common.agents(api).await?,
        all: arguments.all,
        flags: common.connection.flags(),
        owners: Owners::default(),
        answer: Answer {
            schema: SCHEMA,
            ..Answer::default()
        },
    };
    match node {
        Some(node) => why.ask_node(node, words).await?,
        None => why.ask_cluster(&wanted).await?,
    }
    let Why {
        mut answer, flags, ..
    } = why;
    answer
        .reports
        .sort_by_key(|it| std::cmp::Reverse((is_trouble(&it.report), it.report.state)));
    show(common.output, &answer, |_| {
        answer.text(&wanted, &flags, &common.flags())
    })?;
    Ok(answer.exit_code())
}

impl Why<'_> {
    async fn report(&self, node: &str, target: &str) -> Result<Option<Report>, Silence> {
        let (target, all) = (target.to_owned(), self.all);
        match self
            .agents
            .ask(self.api, node, &Question::Why { target, all })
            .await?
        {
            Reply::Report(report) => Ok(Some(*report)),
            Reply::Absent(_) => Ok(None),
            other => Err(Silence::instead(other)),
        }
    }

    async fn add(&mut self, node: &str, report: Report, with: impl FnOnce(&mut Explanation)) {
        let mut found = Explanation::new(
            self.api,
            &mut self.owners,
            node.to_owned(),
            report,
            &self.flags,
        )
        .await;
        with(&mut found);
        self.answer.reports.push(found);
    }

    async fn ask_node(&mut self, node: &str, words: &[String]) -> Result<()> {
        if words.is_empty() {
            bail!(
                "name a device, a path or a volume on the node. `kubectl busymount check {node}` lists what is wrong there"
            );
        }
        let all = Volumes::list(self.api).await?;
        for word in words {
            let Some(report) = self.report(node, word).await.map_err(on_node(node))? else {
                bail!(
                    "the node {node} has no device, path, filesystem, volume or pod called \"{}\". \
                     `kubectl busymount check {node}` lists what is wrong there",
                    printable(word)
                );
            };
            let volume = all.find(report.volume.as_ref());
            let places = Places::of(self.api, &all, volume.as_slice()).await?;
            let known = volume.zip(places.first());
            self.add(node, report, |it| {
                if let Some((volume, places)) = known {
                    it.of_volume(volume, places);
                }
            })
            .await;
        }
        Ok(())
    }

    async fn ask_cluster(&mut self, wanted: &Wanted) -> Result<()> {
        let (located, silent) =
            volumes::locate(self.api, &self.agents, &wanted.volumes, self.all).await?;
        self.answer.unanswered.extend(silent);
        for volume in located {
            if volume.sightings.is_empty() && volume.places.users.iter().any(|it| it.started) {
                self.answer
                    .untraced
                    .push(printable(&volume.volume.metadata.name));
            }
            for Sighting { node, report } in volume.sightings {
                self.add(&node, report, |it| {
                    it.of_volume(volume.volume, &volume.places);
                })
                .await;
            }
        }
        for pod in &wanted.pods {
            let inline = pod.spec.volumes.iter().filter(|it| it.inline.is_some());
            self.answer
                .untraced
                .extend(inline.map(|it| printable(&it.name)));
            if pod.metadata.is_ending() && !pod.spec.node_name.is_empty() {
                self.ask_about_mounts(pod).await;
            }
        }
        Ok(())
    }

    /// A pod that cannot end may wait for any of its mounts, such as a token's.
    async fn ask_about_mounts(&mut self, pod: &Pod) {
        let node = &pod.spec.node_name;
        let known = || {
            self.answer
                .reports
                .iter()
                .flat_map(|it| &it.report.failed_unmounts)
        };
        let is_told = |report: &Report| {
            let mut unmounts = report.failed_unmounts.iter().peekable();
            unmounts.peek().is_some() && unmounts.all(|own| known().any(|it| it.path == own.path))
        };
        match self.report(node, &pod.metadata.uid).await {
            Ok(Some(report)) if !is_told(&report) => {
                self.add(node, report, |it| it.of_pod(User::of(pod))).await;
            }
            Ok(_) => {}
            Err(silence) => drop(self.answer.unanswered.insert(node.clone(), silence)),
        }
    }
}

impl Answer {
    fn exit_code(&self) -> u8 {
        let mut reports = self.reports.iter().map(|it| &it.report);
        if reports.clone().any(is_trouble) {
            1
        } else if !self.unanswered.is_empty()
            || !self.untraced.is_empty()
            || reports.any(|it| !it.complete)
        {
            2
        } else {
            0
        }
    }

    fn text(&self, wanted: &Wanted, kubectl: &str, own: &str) -> String {
        let code = self.exit_code();
        let shown = self
            .reports
            .iter()
            .filter(|it| code != 1 || is_trouble(&it.report));
        let mut parts: Vec<_> = shown.map(|it| it.text(kubectl, own)).collect();
        let pod = wanted.pods.first().map(|it| &it.metadata);
        let elsewhere = pod.map(|it| {
            format!(
                ". For other causes: `kubectl describe pod -n {} {}{kubectl}`",
                it.namespace, it.name
            )
        });
        let elsewhere = elsewhere.unwrap_or_default();
        match code {
            0 if wanted.volumes.is_empty() && self.reports.is_empty() => parts.insert(
                0,
                format!("It has no volume that could be stuck{elsewhere}\n"),
            ),
            0 if self.reports.is_empty() => parts.insert(
                0,
                format!("No node has it mounted, so nothing is stuck{elsewhere}\n"),
            ),
            0 => parts.insert(0, format!("Nothing is stuck{elsewhere}\n")),
            2 => parts.insert(
                0,
                "Cannot tell: nothing was found stuck, and not all could be seen\n".to_owned(),
            ),
            _ => {}
        }
        if code == 2 && !self.untraced.is_empty() {
            parts.push(format!(
                "No agent knows {} by name, as with a volume that has no claim, or is a directory or a raw device of its node. \
                 To see all that is stuck: kubectl busymount check{own}\n",
                some_of(&self.untraced, 3)
            ));
        }
        parts.extend(Silence::summary(&self.unanswered).map(|it| it + "\n"));
        parts.join("\n")
    }
}

//! `kubectl busymount history`

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use tracer_model::episode::Episode;
use tracer_model::remote::{Question, Reply};
use tracer_model::text;

use super::{Common, Subject, expect_node};
use crate::agents::{Silence, on_each};
use crate::api::Api;
use crate::api::objects::PersistentVolume;
use crate::output::{SCHEMA, show};

#[derive(Default, Serialize)]
struct Answer {
    schema: u32,
    /// By node.
    episodes: BTreeMap<String, Vec<Episode>>,
    unanswered: BTreeMap<String, Silence>,
}

/// A volume may have been stuck on any node, so all are asked.
pub async fn main(api: &Api, common: &Common, subject: &Subject) -> Result<u8> {
    let (mut targets, mut volumes) = (vec![None], None);
    match &subject.node {
        Some(node) => expect_node(api, node).await?,
        None => volumes = Some(common.wanted(api, &subject.words).await?.volumes),
    }
    if volumes.is_none() && !subject.words.is_empty() {
        targets = subject.words.iter().cloned().map(Some).collect();
    }
    let agents = common.agents(api).await?;
    let nodes: Vec<_> = subject
        .node
        .as_deref()
        .map_or_else(|| agents.nodes().collect(), |it| vec![it]);
    let is_wanted = |episode: &Episode| {
        let is_of = |volumes: &Vec<PersistentVolume>| {
            (episode.volume.as_ref()).is_some_and(|own| volumes.iter().any(|it| it.is(own)))
        };
        volumes.as_ref().is_none_or(is_of)
    };
    let ask = async |node| {
        let mut found = Vec::new();
        for target in targets.clone() {
            match agents.ask(api, node, &Question::History { target }).await? {
                Reply::History { episodes, .. } => {
                    found.extend(episodes.into_iter().filter(is_wanted));
                }
                other => return Err(Silence::instead(other)),
            }
        }
        Ok(found)
    };
    let mut answer = Answer {
        schema: SCHEMA,
        ..Answer::default()
    };
    on_each(&nodes, ask, |node, found| match found {
        Ok(found) if found.is_empty() => {}
        Ok(found) => drop(answer.episodes.insert(node.to_owned(), found)),
        Err(silence) => drop(answer.unanswered.insert(node.to_owned(), silence)),
    })
    .await;
    show(common.output, &answer, |_| {
        let of_node = |(node, episodes): (_, &Vec<_>)| {
            format!(
                "Node      {node}\n\n{}",
                text::history(episodes, None, Timestamp::now())
            )
        };
        let mut parts: Vec<_> = answer.episodes.iter().map(of_node).collect();
        if parts.is_empty() {
            parts.push("no episode was found\n".to_owned());
        }
        parts.extend(Silence::summary(&answer.unanswered).map(|it| it + "\n"));
        parts.join("\n")
    })?;
    Ok(
        if answer.episodes.is_empty() && !answer.unanswered.is_empty() {
            2
        } else {
            0
        },
    )
}

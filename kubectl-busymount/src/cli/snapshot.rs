//! `kubectl busymount snapshot`

use anyhow::{Context as _, Result, bail};
use tracer_model::remote::{Question, Reply};
use tracer_model::snapshot_file;

use super::{Common, Subject, expect_node, on_node};
use crate::agents::Silence;
use crate::api::Api;
use crate::output::{note, print};
use crate::volumes;

pub async fn main(api: &Api, common: &Common, subject: &Subject) -> Result<u8> {
    let agents = common.agents(api).await?;
    let (node, targets) = if let Some(node) = &subject.node {
        expect_node(api, node).await?;
        (node.clone(), subject.words.clone())
    } else {
        let wanted = common.wanted(api, &subject.words).await?;
        let (located, silent) = volumes::locate(api, &agents, &wanted.volumes, false).await?;
        let all = || located.iter().flat_map(|it| &it.sightings);
        // A snapshot is of one node.
        let Some(worst) = all().max_by_key(|it| it.report.state) else {
            bail!(
                "no node was found to have it. Name one with --node. {}",
                Silence::summary(&silent).unwrap_or_default()
            );
        };
        let names = all()
            .filter(|it| it.node == worst.node)
            .map(|it| volumes::raw(it.report.name()));
        (worst.node.clone(), names.collect())
    };
    let file = match agents
        .ask(api, &node, &Question::Snapshot { targets })
        .await
    {
        Ok(Reply::Snapshot { file }) => file,
        other => return Err(on_node(&node)(other.map_or_else(|it| it, Silence::instead))),
    };
    let snapshot = snapshot_file::read(&file).context("cannot read the agent's snapshot")?;
    print(file)?;
    note(format_args!("this is a snapshot of the node {node}"));
    for gap in snapshot.all_gaps() {
        note(format_args!("the snapshot is incomplete: {gap}"));
    }
    Ok(0)
}

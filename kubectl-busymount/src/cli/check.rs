//! `kubectl busymount check` and `preflight`

use anyhow::{Result, bail};

use super::{Common, expect_node, node_name};
use crate::api::objects::Named;
use crate::api::{Api, Filter, Resource};
use crate::fleet::{Fleet, Preflight};
use crate::manifests::KubeletDirectories;
use crate::output::{note, show};

#[derive(clap::Args)]
pub struct Nodes {
    /// [default: all, or those that -l selects]
    #[arg(value_name = "NODE", value_parser = node_name, conflicts_with = "selector")]
    names: Vec<String>,
}

#[derive(clap::Args)]
pub struct PreflightArguments {
    #[command(flatten)]
    nodes: Nodes,
    /// Also fail for a workload that has no copy yet, and will take some when it next starts
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    kubelet: KubeletDirectories,
}

pub async fn preflight(api: &Api, common: &Common, arguments: PreflightArguments) -> Result<u8> {
    let PreflightArguments {
        nodes,
        strict,
        kubelet,
    } = arguments;
    main(api, common, &nodes, Some(Preflight { kubelet, strict })).await
}

pub async fn main(
    api: &Api,
    common: &Common,
    nodes: &Nodes,
    preflight: Option<Preflight>,
) -> Result<u8> {
    if common.namespace.is_some() {
        note("a node has the pods of every namespace, so -n changes nothing here");
    }
    let filter = Filter {
        labels: common.selector.as_deref(),
        ..Filter::default()
    };
    let mut names = nodes.names.clone();
    for name in &names {
        expect_node(api, name).await?;
    }
    if names.is_empty() {
        api.each(Resource::NODES, filter, |node: Named| {
            names.push(node.metadata.name);
        })
        .await?;
    }
    if names.is_empty() {
        bail!("no node matches. `kubectl get nodes --show-labels` lists them");
    }
    names.sort();
    names.dedup();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let agents = common.agents(api).await?;
    let fleet = Fleet::survey(api, &agents, &names, preflight, &common.connection.flags()).await?;
    show(common.output, &fleet, |is_wide| {
        fleet.text(is_wide, &common.flags())
    })?;
    Ok(fleet.exit_code())
}

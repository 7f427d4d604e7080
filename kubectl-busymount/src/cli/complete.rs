//! Completion of `kubectl busymount …`. kubectl runs `kubectl_complete-busymount` for that, which
//! runs this program with `__complete`.

use std::time::Duration;

use anyhow::Result;
use clap::{Arg, CommandFactory as _, FromArgMatches as _};

use super::{Arguments, Common};
use crate::api::objects::Named;
use crate::api::{Filter, Resource};
use crate::output::print;
use crate::volumes::Kind;

const PATIENCE: Duration = Duration::from_secs(3);
/// Cobra's directives, with which kubectl wants the output to end.
const FILES: &str = ":0";
const NO_FILES: &str = ":4";
const NO_SPACE: &str = ":6";

/// What has been typed after `kubectl busymount`, if this is a completion.
pub fn words() -> Option<Vec<String>> {
    let mut words = std::env::args_os().skip(1);
    let is_completion = words.next()? == "__complete";
    is_completion.then(|| words.map(|it| it.to_string_lossy().into_owned()).collect())
}

pub async fn main(words: &[String]) -> Result<u8> {
    let (last, before) = words
        .split_last()
        .map_or(("", words), |(last, before)| (last, before));
    let (mut lines, directive) = candidates(before, last).await;
    lines.retain(|it| it.starts_with(last));
    lines.push(directive.to_owned());
    print(lines.join("\n") + "\n").map(|()| 0)
}

async fn candidates(before: &[String], last: &str) -> (Vec<String>, &'static str) {
    let mut program = Arguments::command()
        .ignore_errors(true)
        .no_binary_name(true);
    program.build();
    let matches = program.clone().try_get_matches_from(before).ok();
    let subcommand = matches
        .as_ref()
        .and_then(|it| program.find_subcommand(it.subcommand_name()?));
    let command = subcommand.unwrap_or(&program);
    let spellings = |flag: &Arg| {
        [
            flag.get_long().map(|it| format!("--{it}")),
            flag.get_short().map(|it| format!("-{it}")),
        ]
    };
    let open = command.get_arguments().find(|flag| {
        flag.get_action().takes_values()
            && before
                .last()
                .is_some_and(|it| spellings(flag).contains(&Some(it.clone())))
    });
    let common = matches
        .as_ref()
        .and_then(|it| Common::from_arg_matches(it).ok());
    let names = async |resource, prefix: &str| {
        let found = tokio::time::timeout(PATIENCE, names(common.as_ref()?, resource)).await;
        Some(
            found
                .ok()?
                .ok()?
                .iter()
                .map(|name| format!("{prefix}{name}"))
                .collect(),
        )
    };
    let found = match (open.map(|it| it.get_id().as_str()), command.get_name()) {
        (Some("kubeconfig"), _) => return (Vec::new(), FILES),
        (Some("namespace" | "agent_namespace"), _) => names(Resource::core("namespaces"), "").await,
        (Some("node"), _) => names(Resource::NODES, "").await,
        (Some(_), _) => open.map(|it| {
            it.get_possible_values()
                .iter()
                .map(|it| it.get_name().to_owned())
                .collect()
        }),
        _ if last.starts_with('-') => Some(
            command
                .get_arguments()
                .flat_map(spellings)
                .flatten()
                .collect(),
        ),
        _ if subcommand.is_none() => Some(
            program
                .get_subcommands()
                .map(|it| it.get_name().to_owned())
                .collect(),
        ),
        (None, "lint") => return (Vec::new(), FILES),
        (None, "check" | "preflight") => names(Resource::NODES, "").await,
        (None, "why" | "release" | "history" | "snapshot") => match last.split_once('/') {
            Some((word, _)) if let Some(kind) = Kind::parse(word) => {
                names(kind.resource(), &format!("{word}/")).await
            }
            _ => return (["pod/", "pvc/", "pv/"].map(str::to_owned).into(), NO_SPACE),
        },
        _ => None,
    };
    (found.unwrap_or_default(), NO_FILES)
}

async fn names(common: &Common, resource: Resource) -> Result<Vec<String>> {
    let api = common.connection.open().await?;
    let namespace = common
        .namespace
        .as_deref()
        .unwrap_or(api.default_namespace());
    let is_namespaced =
        [Resource::PODS, Resource::CLAIMS].contains(&resource) && !common.all_namespaces;
    let filter = if is_namespaced {
        Filter::namespace(namespace)
    } else {
        Filter::default()
    };
    let all: Vec<Named> = api.list(resource, filter).await?;
    Ok(all.into_iter().map(|it| it.metadata.name).collect())
}

//! `kubectl busymount release`

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::Serialize;
use tracer_model::State;
use tracer_model::overview::{Finding, Overview};
use tracer_model::plan::Goal;
use tracer_model::printable;
use tracer_model::remote::{Question, Reply};

use super::{Common, expect_node, node_name, on_node};
use crate::agents::{Agents, Silence};
use crate::api::Api;
use crate::output::{Format, SCHEMA, note, print, show, terminal};
use crate::release::{Apply, Candidate, NodeRelease};
use crate::volumes::{self, Wanted};

#[derive(clap::Args)]
pub struct Arguments {
    /// pvc/NAME, pv/NAME, or pod/NAME for all of its claims
    #[arg(value_name = "TARGET", required_unless_present = "node")]
    words: Vec<String>,
    /// All that is stuck on this node. With a TARGET, that volume on this node alone
    #[arg(long, value_parser = node_name)]
    node: Option<String>,
    /// Remove the copies of volumes that the node still has mounted, which writes nothing
    #[arg(long)]
    at_risk: bool,
    /// Do it. Without this, only the plan is printed
    #[arg(long)]
    apply: bool,
    /// Go on where a mount may be no copy, the disk cannot be checked, or the cluster does not know the volume
    #[arg(long)]
    yes: bool,
    /// The image for the release's pod [default: the agent's]
    #[arg(long, requires = "apply")]
    image: Option<String>,
}

#[derive(Serialize)]
struct Answer {
    schema: u32,
    nodes: Vec<NodeRelease>,
}

/// By node.
type Candidates = BTreeMap<String, Vec<Candidate>>;

pub async fn main(api: &Api, common: &Common, arguments: &Arguments) -> Result<u8> {
    if let Some(node) = &arguments.node {
        expect_node(api, node).await?;
    }
    let goal = if arguments.at_risk {
        Goal::AtRisk
    } else {
        Goal::Free
    };
    let agents = common.agents(api).await?;
    let (candidates, unseen) = match (&arguments.node, &arguments.words[..]) {
        (Some(_), []) if common.selector.is_some() => {
            bail!("with a selector, give a kind too, as in `pvc -l app=db`")
        }
        (Some(node), []) => of_node(api, &agents, node, goal)
            .await
            .map_err(on_node(node))?,
        (node, words) => {
            of_volumes(
                api,
                &agents,
                &common.wanted(api, words).await?,
                node.as_deref(),
                goal,
            )
            .await?
        }
    };
    let is_structured = matches!(common.output, Some(Format::Json | Format::Yaml));
    let say = |text: &str| {
        if is_structured {
            Ok(())
        } else {
            print(terminal().show(text))
        }
    };
    let mut answer = Answer {
        schema: SCHEMA,
        nodes: Vec::new(),
    };
    for (node, candidates) in candidates {
        say(&format!("Node      {node}\n\n"))?;
        let mut release = NodeRelease::new(node.clone(), candidates, goal, arguments.yes);
        let work = async {
            let agent = agents.on(&node)?;
            release.ask_cluster(api).await?;
            if release.has_work() && arguments.apply {
                let image = arguments.image.as_deref();
                release
                    .apply(
                        api,
                        agent,
                        &Apply {
                            image,
                            is_structured,
                        },
                    )
                    .await
            } else if release.has_work() {
                say(&release
                    .plan(api, agent, &command(common, arguments))
                    .await?)
            } else {
                Ok(())
            }
        };
        let done = work.await.map_err(on_node(&node));
        for refusal in &release.refusals {
            say(&refusal.text())?;
        }
        done?;
        answer.nodes.push(release);
    }
    if let Some(unseen) = &unseen {
        if answer.nodes.is_empty() {
            bail!("nothing was found to release, and not all could be seen. {unseen}");
        }
        note(format_args!("there may be more to release. {unseen}"));
    }
    if is_structured {
        show(common.output, &answer, |_| String::new())?;
    } else if answer.nodes.is_empty() {
        say(match goal {
            Goal::AtRisk => "No copy will outlive the node's unmount, and nothing was changed\n",
            Goal::Free => {
                "No copy keeps a volume stuck, and nothing was changed. Before a drain, add --at-risk\n"
            }
        })?;
    }
    Ok(answer
        .nodes
        .iter()
        .map(NodeRelease::exit_code)
        .max()
        .unwrap_or(0))
}

/// Also returns why there may be more.
async fn of_node(
    api: &Api,
    agents: &Agents,
    node: &str,
    goal: Goal,
) -> Result<(Candidates, Option<String>)> {
    let overview = match agents.ask(api, node, &Question::Check).await? {
        Reply::Check(overview) => overview,
        other => return Err(Silence::instead(other).into()),
    };
    if goal == Goal::AtRisk && overview.findings.iter().any(Finding::is_stuck) {
        note(format_args!(
            "some volumes are stuck already, which --at-risk leaves: kubectl busymount check {node}"
        ));
    }
    let found: Vec<_> = overview
        .findings
        .iter()
        .filter_map(|it| Candidate::of(it, goal))
        .collect();
    let found = (!found.is_empty()).then(|| (node.to_owned(), found));
    Ok((
        found.into_iter().collect(),
        overview
            .gaps
            .first()
            .map(|it| format!("On the node {node}, {it}")),
    ))
}

async fn of_volumes(
    api: &Api,
    agents: &Agents,
    wanted: &Wanted,
    only: Option<&str>,
    goal: Goal,
) -> Result<(Candidates, Option<String>)> {
    let (located, silent) = volumes::locate(api, agents, &wanted.volumes, false).await?;
    let mut candidates = Candidates::new();
    for sightings in located.iter().map(|it| &it.sightings) {
        for sighting in sightings
            .iter()
            .filter(|it| only.is_none_or(|node| it.node == node))
        {
            let findings = Overview::of_reports([&sighting.report]).findings;
            if let Some(mut candidate) = findings.iter().find_map(|it| Candidate::of(it, goal)) {
                let others = sightings
                    .iter()
                    .filter(|it| it.node != sighting.node && it.report.state != State::Free);
                candidate.also_on = others.map(|it| it.node.clone()).collect();
                candidates
                    .entry(sighting.node.clone())
                    .or_default()
                    .push(candidate);
            }
        }
    }
    Ok((candidates, Silence::summary(&silent)))
}

/// The command that applies the plan.
fn command(common: &Common, arguments: &Arguments) -> String {
    let mut words: Vec<_> = arguments
        .words
        .iter()
        .map(|it| printable(it).shell_word())
        .collect();
    let valued = [
        ("--node", &arguments.node),
        ("-n", &common.namespace),
        ("-l", &common.selector),
    ];
    words.extend(valued.iter().filter_map(|(flag, value)| {
        Some(format!(
            "{flag} {}",
            printable(value.as_ref()?).shell_word()
        ))
    }));
    let switches = [
        ("-A", common.all_namespaces),
        ("--at-risk", arguments.at_risk),
        ("--yes", arguments.yes),
    ];
    words.extend(switches.iter().filter(|it| it.1).map(|it| it.0.to_owned()));
    format!(
        "kubectl busymount release {}{} --apply",
        words.join(" "),
        common.flags()
    )
}

//! `kubectl busymount release`

use anyhow::{Result, bail};
use serde::Serialize;
use tracer_model::plan::Goal;
use tracer_model::printable;

use super::{Common, expect_node, node_name, on_node};
use crate::agents::Agents;
use crate::api::Api;
use crate::output::{SCHEMA, note, print, show, terminal};
use crate::release::{Apply, Candidates, NodeRelease};
use crate::signals::Signals;
use crate::volumes::Target;

#[derive(clap::Args)]
pub struct Arguments {
    /// pvc/NAME, pv/NAME, or pod/NAME for all of its claims. With --node, also a device as `check` names it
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

pub async fn main(api: &Api, common: &Common, arguments: &Arguments) -> Result<u8> {
    let goal = if arguments.at_risk {
        Goal::AtRisk
    } else {
        Goal::Free
    };
    let (agents, found) = find(api, common, arguments, goal).await?;
    match &found.unseen {
        Some(unseen) if found.by_node.is_empty() => {
            bail!("nothing was found to release, and not all could be seen. {unseen}")
        }
        Some(unseen) => note(format_args!("there may be more to release. {unseen}")),
        None if found.by_node.is_empty() && found.beyond_release.is_empty() => {
            say(common, nothing_to_do(goal))?;
        }
        None => {}
    }
    if let Some(first) = found.beyond_release.first() {
        let what = match goal {
            Goal::AtRisk => "something is stuck already, which --at-risk leaves",
            Goal::Free => "something is stuck that no release would free",
        };
        note(format_args!(
            "{what}: kubectl busymount why {first}{}",
            common.flags()
        ));
    }
    let code = if found.unseen.is_some() {
        2
    } else {
        (!found.beyond_release.is_empty()).into()
    };
    let signals = Signals::catch()?;
    let (mut answer, mut done) = (
        Answer {
            schema: SCHEMA,
            nodes: Vec::new(),
        },
        Ok(()),
    );
    for (node, candidates) in found.by_node {
        say(common, &format!("Node      {node}\n\n"))?;
        let mut release = NodeRelease::new(node.clone(), candidates, goal, arguments.yes);
        done = run(api, common, arguments, &agents, &signals, &mut release)
            .await
            .map_err(on_node(&node));
        for refusal in &release.refusals {
            say(common, &refusal.text())?;
        }
        answer.nodes.push(release);
        if done.is_err() {
            break;
        }
    }
    // What was done before an error is told too.
    if common.is_structured() {
        show(common.output, &answer, |_| String::new())?;
    }
    let codes = answer.nodes.iter().map(NodeRelease::exit_code);
    done.map(|()| codes.fold(code, u8::max))
}

async fn find(
    api: &Api,
    common: &Common,
    arguments: &Arguments,
    goal: Goal,
) -> Result<(Agents, Candidates)> {
    let node = arguments.node.as_deref();
    if let Some(node) = node {
        expect_node(api, node).await?;
    }
    let agents = common.agents(api).await?;
    let candidates = match (node, &arguments.words[..]) {
        (Some(_), []) if common.selector.is_some() => {
            bail!("with a selector, give a kind too, as in `pvc -l app=db`")
        }
        (Some(node), names) if !Target::is_meant(names) => {
            Candidates::on_node(api, &agents, node, names, goal)
                .await
                .map_err(on_node(node))?
        }
        (_, words) => {
            let volumes = common.wanted(api, words).await?.volumes;
            Candidates::of_volumes(api, &agents, &volumes, node, goal).await?
        }
    };
    Ok((agents, candidates))
}

async fn run(
    api: &Api,
    common: &Common,
    arguments: &Arguments,
    agents: &Agents,
    signals: &Signals,
    release: &mut NodeRelease,
) -> Result<()> {
    let agent = agents.on(&release.node)?;
    signals.interrupt(release.ask_cluster(api)).await?;
    if !release.has_work() {
        Ok(())
    } else if arguments.apply {
        let options = Apply {
            image: arguments.image.as_deref(),
            is_structured: common.is_structured(),
            signals,
        };
        release.apply(api, agent, &options).await
    } else {
        let command = command(common, arguments);
        let plan = signals
            .interrupt(release.plan(api, agent, &command))
            .await?;
        say(common, &plan)
    }
}

fn say(common: &Common, text: &str) -> Result<()> {
    if common.is_structured() {
        return Ok(());
    }
    print(terminal().show(text))
}

fn nothing_to_do(goal: Goal) -> &'static str {
    match goal {
        Goal::AtRisk => "No copy will outlive the node's unmount, and nothing was changed\n",
        Goal::Free => {
            "No copy keeps a volume stuck, and nothing was changed. Before a drain, add --at-risk\n"
        }
    }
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

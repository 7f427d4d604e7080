//! The command line: one file for each subcommand.

mod check;
mod complete;
mod history;
mod lint;
mod release;
mod snapshot;
mod why;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::{CommandFactory as _, Parser};

use crate::agents::Agents;
use crate::api::objects::Named;
use crate::api::{self, Api, Connection, Filter, Resource};
use crate::events;
use crate::output::{Format, note, print};
use crate::signals::Signals;
use crate::volumes::{Target, Wanted};

const EXAMPLES: &str = "Examples:
  kubectl busymount why pod/db-0 -n prod              why a pod cannot get, or let go of, its volume
  kubectl busymount release pvc/data -n prod --apply  free that volume
  kubectl busymount check                             what is stuck, on every node
  kubectl busymount preflight worker-3                whether a drain would stick
  helm template ./chart | kubectl busymount lint -    manifests that will make volumes stick";

#[derive(Parser)]
#[command(name = "kubectl-busymount", bin_name = "kubectl busymount", version, about, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Say which node holds a volume, who on it, why, and what to do
    #[command(
        after_help = "Exit code: 0 nothing is stuck, 1 something is stuck or broken, 2 error or cannot tell"
    )]
    Why(why::Arguments),
    /// List what is stuck or broken on each node, and the manifests to fix
    #[command(
        after_help = "Exit code: 0 nothing, 1 something, 2 error or cannot tell for some node"
    )]
    Check(check::Nodes),
    /// Say whether a drain of these nodes would stick, and list the manifests to fix
    #[command(
        after_help = "Exit code: 0 it would not, 1 it can, 2 error or cannot tell for some node"
    )]
    Preflight(check::PreflightArguments),
    /// Unmount the left-behind copies of a volume, or of all on a node, unless another node has it
    #[command(
        after_help = "Exit code: 0 done or possible, 1 refused or stuck for another reason, 2 error or there may be more"
    )]
    Release(release::Arguments),
    /// List the episodes in which a volume, or anything on a node, was stuck
    History(Subject),
    /// Save what a node's answers rest on, for `busymount why --from`
    Snapshot(Subject),
    /// Find the mounts in manifests that will make volumes stick. Needs no cluster
    #[command(after_help = "Exit code: 0 none, 1 some, 2 a file could not be read")]
    Lint(lint::Arguments),
    /// Keep recording Events about what is stuck. The chart's events.enabled runs this
    Events {
        /// The pause between two looks at a node, in seconds
        #[arg(long, default_value_t = 30, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=3600))]
        interval: u64,
    },
    /// Print a shell's completions for `kubectl-busymount`
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
struct Common {
    /// The namespace of the pod or the claim [default: the context's]
    #[arg(short, long, global = true, value_parser = api::name)]
    namespace: Option<String>,
    /// Look for the pod or the claim in every namespace
    #[arg(short = 'A', long, global = true)]
    all_namespaces: bool,
    /// Choose the nodes, pods, claims or volumes by their labels
    #[arg(short = 'l', long, global = true)]
    selector: Option<String>,
    #[arg(
        short,
        long,
        global = true,
        value_name = "FORMAT",
        ignore_case = true,
        help = "How to print the answer"
    )]
    output: Option<Format>,
    /// Look for the agents in this namespace alone
    #[arg(long, global = true, value_name = "NAMESPACE", env = "BUSYMOUNT_AGENT_NAMESPACE", value_parser = api::name)]
    agent_namespace: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
struct Subject {
    /// pod/NAME, pvc/NAME or pv/NAME. With --node, whatever `busymount` takes there
    #[arg(value_name = "TARGET", required_unless_present = "node")]
    words: Vec<String>,
    /// Ask this node
    #[arg(long, value_parser = node_name)]
    node: Option<String>,
}

/// Also as `kubectl get nodes -o name` prints it.
fn node_name(text: &str) -> Result<String, String> {
    let bare = ["node/", "nodes/", "no/"]
        .iter()
        .find_map(|kind| text.trim().strip_prefix(kind));
    api::name(bare.unwrap_or(text))
}

impl Common {
    fn is_structured(&self) -> bool {
        matches!(self.output, Some(Format::Json | Format::Yaml))
    }

    async fn agents(&self, api: &Api) -> Result<Agents> {
        Agents::find(api, self.agent_namespace.as_deref()).await
    }

    async fn wanted(&self, api: &Api, words: &[String]) -> Result<Wanted> {
        let targets = Target::parse(words, self.selector.is_some())?;
        let namespace = self.namespace.as_deref().unwrap_or(api.default_namespace());
        let filter = Filter {
            namespace: (!self.all_namespaces).then_some(namespace),
            labels: self.selector.as_deref(),
            fields: None,
        };
        Wanted::find(api, &targets, filter).await
    }

    /// What an advised command of this plugin needs to find the same agents.
    fn flags(&self) -> String {
        let agents = self
            .agent_namespace
            .as_ref()
            .map(|it| format!(" --agent-namespace={it}"));
        self.connection.flags() + &agents.unwrap_or_default()
    }
}

async fn expect_node(api: &Api, name: &str) -> Result<()> {
    match api.get::<Named>(Resource::NODES, None, name).await? {
        Some(_) => Ok(()),
        None => bail!("there is no node {name}. `kubectl get nodes` lists them"),
    }
}

/// Says of which node an error is.
fn on_node<E: Into<anyhow::Error>>(node: &str) -> impl FnOnce(E) -> anyhow::Error {
    move |error| error.into().context(format!("the node {node}"))
}

pub fn main() -> ExitCode {
    let outcome = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let outcome = outcome
        .map_err(|error| anyhow!("cannot start: {error}"))
        .and_then(|runtime| {
            let outcome = runtime.block_on(async {
                match complete::words() {
                    Some(words) => complete::main(&words).await,
                    None => run(Arguments::parse()).await,
                }
            });
            // A thread may still wait for a line that nobody needs.
            runtime.shutdown_background();
            outcome
        });
    ExitCode::from(outcome.unwrap_or_else(|error| {
        note(format_args!("{error:#}"));
        2
    }))
}

async fn run(Arguments { command, common }: Arguments) -> Result<u8> {
    let api = async || common.connection.open().await;
    match command {
        Command::Why(it) => why::main(&api().await?, &common, &it).await,
        Command::Check(nodes) => check::main(&api().await?, &common, &nodes, None).await,
        Command::Preflight(it) => check::preflight(&api().await?, &common, it).await,
        Command::Release(it) => release::main(&api().await?, &common, &it).await,
        Command::History(it) => history::main(&api().await?, &common, &it).await,
        Command::Snapshot(it) => snapshot::main(&api().await?, &common, &it).await,
        Command::Lint(it) => lint::main(&common, &it),
        Command::Events { interval } => {
            let (api, signals) = (api().await?, Signals::catch()?);
            tokio::select! {
                never = events::run(&api, common.agent_namespace.as_deref(), Duration::from_secs(interval)) => never,
                () = signals.wait() => Ok(0),
            }
        }
        Command::Completions { shell } => {
            let (mut script, mut program) = (Vec::new(), Arguments::command());
            clap_complete::generate(shell, &mut program, "kubectl-busymount", &mut script);
            print(script).map(|()| 0)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Arguments::command().debug_assert();
    }
}

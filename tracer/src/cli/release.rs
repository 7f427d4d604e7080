//! `busymount release`

use std::io::{self, IsTerminal, Write as _};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tracer_model::plan::{Outcome, Reason, Release};
use tracer_model::{DeviceKey, DeviceQuery, Gap, Snapshot, Unknown, snapshot_file, text};

use super::flags::{self, Device, FromFile, NodeFlags, Socket, StateDirectory};
use super::{note, print, source};
use crate::agent::protocol::{self, Answer, NoAgent, Request};
use crate::collect::{self, Collector};
use crate::json;
use crate::kernel::privileges;
use crate::release::{self, AgentHistory};
use crate::sinks::log;

/// How many actions go to the agent's log, which keeps the request within its limit.
const MAX_FORWARDED: usize = 100;
/// How often it is tried to take a census that agrees with the agent's.
const TRIES: usize = 3;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    device: Device,
    /// Do it. Without this, only the plan is printed
    #[arg(long, conflicts_with = "from")]
    apply: bool,
    /// Do not ask first, where it is only inferred that a mount is a copy
    #[arg(long, requires = "apply")]
    yes: bool,
    /// Print the plan and its result as JSON
    #[arg(long)]
    json: bool,
    /// How long the unmounts may take in all
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = flags::duration)]
    timeout: Duration,
    #[command(flatten)]
    file: FromFile,
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    state: StateDirectory,
    #[command(flatten)]
    node: NodeFlags,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    let word = arguments.device.device.as_bytes();
    if let Some(path) = &arguments.file.from {
        let (snapshot, query) = (source::read_file(path)?, DeviceQuery::new(word));
        let release = plan(&snapshot, snapshot.find(&query)?, &query)?;
        return finish(&release, text::release::plan(&release, false), arguments);
    }
    let (mut collector, query) = (arguments.node.collector()?, collect::query(word));
    let mut tries = 1..;
    let (key, agent, snapshot) = loop {
        let agent = ask_agent(arguments, &mut collector, &query);
        let key = find(&mut collector, &query, &agent)?;
        let snapshot = release::snapshot(&mut collector, key, &agent);
        if !snapshot.gaps.contains(&Gap::AgentOutOfStep) || tries.next() == Some(TRIES) {
            break (key, agent, snapshot);
        }
    };
    let mut release = plan(&snapshot, key, &query)?;
    let shown = text::release::plan(&release, arguments.apply);
    if !arguments.apply || release.outcome != Outcome::Planned {
        return finish(&release, shown, arguments);
    }
    if let Some(missing) = privileges::missing(release::CAPABILITIES) {
        bail!(
            "--apply needs {missing}. Run it as root on the node, or set the chart's release.enabled"
        );
    }
    // Nothing is done that the operator has not been shown.
    let shown = if arguments.json {
        io::stderr().write_all(shown.as_bytes())
    } else {
        writeln!(io::stdout(), "{shown}")
    };
    shown.context("cannot show the plan, so nothing was changed")?;
    if release.plan.is_doubtful && !arguments.yes && io::stdin().is_terminal() && !is_confirmed()? {
        release.refuse(Reason::Declined);
        return finish(&release, text::release::result(&release), arguments);
    }
    let (device, mut actions) = (release.device.name.clone(), Vec::new());
    release::apply(
        &mut release,
        &mut collector,
        key,
        &agent,
        arguments.timeout,
        |action| {
            tracing::info!(event = "release", device = device.as_str(), "{action}");
            // It is plain words around printable names.
            actions.extend(action.parse());
        },
    );
    log::flush(Duration::from_secs(1));
    actions.truncate(MAX_FORWARDED);
    // The log above is the record; the agent's is a second copy.
    let _ = protocol::ask(
        &arguments.socket.socket,
        &Request::Released { device, actions },
    );
    finish(&release, text::release::result(&release), arguments)
}

fn is_confirmed() -> Result<bool> {
    let mut answer = String::new();
    write!(io::stderr(), "Unmount it all the same? [y/N] ")
        .and_then(|()| io::stdin().read_line(&mut answer))
        .context("cannot ask, so nothing was changed")?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

fn ask_agent(
    arguments: &Arguments,
    collector: &mut Collector,
    query: &DeviceQuery,
) -> AgentHistory {
    let problem = match protocol::ask(
        &arguments.socket.socket,
        &Request::Snapshot {
            devices: vec![query.clone()],
        },
    ) {
        Ok(Answer::Snapshot { file }) => match snapshot_file::read(&file) {
            Ok(snapshot) => return AgentHistory::Given(snapshot.into()),
            Err(error) => format!("cannot read the agent's snapshot: {error}"),
        },
        Err(NoAgent::Absent) => {
            return AgentHistory::NoAgent(
                source::saved_history(&arguments.state, collector).into(),
            );
        }
        // If this process cannot find the device either, it says so itself.
        Ok(Answer::Unknown(_)) => return AgentHistory::Withheld,
        Ok(other) => source::refusal(other).to_string(),
        Err(problem) => problem.to_string(),
    };
    note(problem);
    AgentHistory::Withheld
}

/// Only the agent may still know a volume's name, or the namespace of a kubelet that has stopped.
fn find(
    collector: &mut Collector,
    query: &DeviceQuery,
    agent: &AgentHistory,
) -> Result<DeviceKey, Unknown> {
    let AgentHistory::Given(agents) = agent else {
        return collector.find(query).map(|info| info.key);
    };
    collector.add_to_node(&agents.census.node.namespaces);
    collector
        .find(query)
        .map(|info| info.key)
        .or_else(|unknown| agents.devices().next().ok_or(unknown))
}

fn plan(snapshot: &Snapshot, key: DeviceKey, query: &DeviceQuery) -> Result<Release, Unknown> {
    let device = snapshot.census.devices.get(&key);
    Ok(Release::new(
        snapshot,
        device.ok_or_else(|| Unknown::missed(query, &snapshot.census.gaps))?,
    ))
}

fn finish(release: &Release, text: String, arguments: &Arguments) -> Result<u8> {
    print(if arguments.json {
        json::pretty(release)
    } else {
        text
    })?;
    Ok(match release.outcome {
        Outcome::Free | Outcome::Planned | Outcome::Released => 0,
        Outcome::Refused => 1,
        Outcome::Failed => 2,
    })
}

//! `busymount history`

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use jiff::Timestamp;
use tracer_model::episode::Episode;
use tracer_model::{Query, printable, text};

use super::flags::{Socket, StateDirectory};
use super::{fitted, history_target, note, print};
use crate::agent::protocol::{self, Answer, NoAgent, Request};
use crate::collect::{self, Collector, NodeSettings};
use crate::store;

#[derive(clap::Args)]
pub struct Arguments {
    /// Only the devices of this target, by any name or path that they had
    target: Option<OsString>,
    /// Print an array of episodes as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    state: StateDirectory,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    let target = arguments
        .target
        .as_ref()
        .map(|word| collect::query(word.as_bytes()));
    let request = Request::History {
        target: target.clone(),
    };
    let (episodes, since, now) = match protocol::ask(&arguments.socket.socket, &request) {
        Ok(Answer::History {
            episodes,
            since,
            now,
            state_problem,
        }) => {
            if let Some(problem) = state_problem {
                note(format_args!(
                    "the agent {problem}. A restart will lose history"
                ));
            }
            (episodes, Some(since), now)
        }
        Ok(other) => return Err(other.into_refusal()),
        Err(problem) => (
            from_file(arguments, target.as_ref(), &problem)?,
            None,
            Timestamp::now(),
        ),
    };
    if let Some(target) = target.filter(|_| episodes.is_empty()) {
        history_target::expect_known(&arguments.socket.socket, &target)?;
    }
    print(if arguments.json {
        crate::json::pretty(&episodes)
    } else {
        fitted(&text::history(&episodes, since, now))
    })
    .map(|()| 0)
}

fn from_file(
    arguments: &Arguments,
    target: Option<&Query>,
    problem: &NoAgent,
) -> Result<Vec<Episode>> {
    let directory = arguments.state.path();
    let [socket, shown] =
        [&arguments.socket.socket, &directory].map(|path| printable(path.as_os_str().as_bytes()));
    let no_agent = format!("{problem} at {socket}");
    let saved = store::read(&directory).context(no_agent.clone())?.with_context(|| {
        format!("{no_agent}, and {shown} has no state file. Start `busymount run`, or name its --state.directory")
    })?;
    let written = saved.stamp.clock;
    note(format_args!(
        "{no_agent}; this is what one last wrote to {shown}, at {}",
        written.wall.strftime("%F %T UTC")
    ));
    let now = store::stamp();
    let (mut state, _) = saved.resume(&now);
    // Without privileges, the names and paths in the file must do.
    let on_node = target.and_then(|target| {
        let mut collector = Collector::open(NodeSettings::default()).ok()?;
        collector.resume(&mut state.live, now.clock.boot);
        Some(collector.devices_meant(target, &state.live.history))
    });
    Ok(state
        .episodes
        .list(target, &on_node.unwrap_or_default(), written))
}

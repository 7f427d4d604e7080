//! `busymount check`

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tracer_model::{Check, text};

use super::flags::{FromFile, NodeFlags, Socket};
use super::{note, print, source};
use crate::agent::protocol::{Answer, Request};
use crate::json;

/// A finding that has had no grace must at least last this long.
const CONFIRM_AFTER: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Arguments {
    /// Also list the workloads that can block a drain, with their volumes
    #[arg(long)]
    at_risk: bool,
    /// Print an array of reports as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    file: FromFile,
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    node: NodeFlags,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    let check = match &arguments.file.from {
        Some(path) => Check::of(&source::read_file(path)?, arguments.at_risk),
        None => of_node(arguments.at_risk, &arguments.socket.socket, &arguments.node)?,
    };
    let found_trouble = check.found_trouble();
    if !arguments.json {
        print(text::check(&check))?;
    } else if found_trouble.is_ok() {
        // An empty array would be an "all clear".
        print(json::pretty(&check.reports().collect::<Vec<_>>()))?;
        text::caveats(&check).into_iter().for_each(note);
    }
    found_trouble.map(Into::into).map_err(|gaps| {
        anyhow!(
            "nothing was found, and not all could be seen: {}",
            text::some_of(gaps, 3)
        )
    })
}

fn of_node(at_risk: bool, socket: &Path, flags: &NodeFlags) -> Result<Check> {
    let mut alone = None;
    let mut look = || -> Result<Check> {
        let (problem, collector) = match &mut alone {
            Some(alone) => alone,
            none => match source::ask_agent(socket, &Request::Check { at_risk }) {
                Ok(Answer::Check(check)) => return Ok(check),
                Ok(other) => return Err(source::refusal(other)),
                Err(problem) => none.insert((problem, flags.collector()?)),
            },
        };
        Ok(source::without_history(problem, |background| {
            collector.check(at_risk, background)
        }))
    };
    let first = look()?;
    if !first.needs_second_look() {
        return Ok(first);
    }
    std::thread::sleep(CONFIRM_AFTER);
    let mut second = look()?;
    second.confirm_by(&first);
    Ok(second)
}

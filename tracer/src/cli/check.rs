//! `busymount check`

use std::time::Duration;

use anyhow::{Result, anyhow};
use tracer_model::{Check, Others, text};

use super::flags::{FromFile, NodeFlags, Socket, StateDirectory};
use super::typed_settings::TypedSettings;
use super::{fitted, note, print, source};
use crate::agent::protocol::{Answer, Request};
use crate::json;

/// A finding that has had no grace must at least last this long.
const CONFIRM_AFTER: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Arguments {
    /// Also list the workloads that can block a drain, with their volumes
    #[arg(long)]
    at_risk: bool,
    /// Also volumes at risk, failed unmounts, leaked filesystems of any type, and faults
    #[arg(long)]
    all: bool,
    /// Print an array of reports as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    file: FromFile,
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    state: StateDirectory,
    #[command(flatten)]
    node: NodeFlags,
}

impl Arguments {
    /// Whether volumes at risk count, and what to do about all else.
    fn extent(&self) -> (bool, Others) {
        match (self.all, self.json) {
            (true, _) => (true, Others::Shown),
            (false, true) => (self.at_risk, Others::Ignored),
            (false, false) => (self.at_risk, Others::Counted),
        }
    }
}

pub fn main(arguments: &Arguments, typed: &TypedSettings) -> Result<u8> {
    let mut check = match &arguments.file.from {
        Some(path) => {
            let (snapshot, (at_risk, others)) = (source::read_file(path)?, arguments.extent());
            let mut check = Check::of(&snapshot, at_risk);
            check.add_others(&snapshot, others);
            check
        }
        None => of_node(arguments)?,
    };
    if arguments.file.from.is_none() {
        source::fit_advice(check.reports_mut(), typed);
    }
    let found_trouble = check.found_trouble();
    if !arguments.json {
        let text = text::check(&check);
        // node-problem-detector keeps the first line.
        let (verdict, rest) = text.split_once('\n').unwrap_or_default();
        print(format!("{verdict}\n{}", fitted(rest.to_owned())))?;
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

fn of_node(arguments: &Arguments) -> Result<Check> {
    let ((at_risk, others), socket) = (arguments.extent(), &arguments.socket.socket);
    let mut alone = None;
    let mut look = || -> Result<Check> {
        let (problem, collector, history) = match &mut alone {
            Some(alone) => alone,
            none => match source::ask_agent(socket, &Request::Check { at_risk, others }) {
                Ok(Answer::Check(check)) => return Ok(check),
                Ok(other) => return Err(source::refusal(other)),
                Err(problem) => {
                    let mut collector = arguments.node.collector()?;
                    let history = source::saved_history(&arguments.state, &mut collector);
                    none.insert((problem, collector, history))
                }
            },
        };
        Ok(collector.check(at_risk, others, &source::without_agent(problem, history)))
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

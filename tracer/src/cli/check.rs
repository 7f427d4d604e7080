//! `busymount check`

use anyhow::{Result, anyhow};
use tracer_model::{Check, Others, text};

use super::flags::{FromFile, NodeFlags, Socket, StateDirectory};
use super::typed_settings::TypedSettings;
use super::{note, print, settings_notes, source, terminal};
use crate::agent::protocol::{Answer, Request};
use crate::collect::Extent;
use crate::json;

/// The summary is for people, even in a pipe such as that of `kubectl exec`.
const SUMMARY_WIDTH: usize = 120;

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "these are flags")]
pub struct Arguments {
    /// Also list the workloads that can block a drain, with their volumes
    #[arg(long)]
    at_risk: bool,
    /// Also volumes at risk, failed unmounts, leaked filesystems of any type, and faults
    #[arg(long)]
    all: bool,
    /// Print each whole report, and not the summary
    #[arg(long)]
    full: bool,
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
    fn extent(&self) -> Extent {
        Extent {
            at_risk: self.all || self.at_risk,
            others: match (self.all, self.json) {
                (true, _) => Others::Shown,
                (false, true) => Others::Ignored,
                (false, false) => Others::Counted,
            },
            with_holders: self.full || self.json,
        }
    }
}

pub fn main(arguments: &Arguments, typed: &TypedSettings) -> Result<u8> {
    let mut check = match &arguments.file.from {
        Some(path) => {
            let (snapshot, extent) = (source::read_file(path)?, arguments.extent());
            Check::of_all(&snapshot, extent.at_risk, extent.others)
        }
        None => of_node(arguments)?,
    };
    if arguments.file.from.is_none() {
        source::fit_advice(check.reports_mut(), typed);
    } else {
        settings_notes::of_snapshot(&arguments.node);
    }
    let found_trouble = check.found_trouble();
    if !arguments.json {
        print(as_text(&check, arguments, typed))?;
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

fn as_text(check: &Check, arguments: &Arguments, typed: &TypedSettings) -> String {
    let mut terminal = terminal::stdout();
    let text = if arguments.full {
        text::full_check(check)
    } else {
        terminal.width.get_or_insert(SUMMARY_WIDTH);
        let is_live = arguments.file.from.is_none();
        text::check(check, if is_live { typed.of("release") } else { "" })
    };
    // node-problem-detector keeps the first line.
    let (verdict, rest) = text.split_once('\n').unwrap_or_default();
    terminal.verdict(verdict, check.found_trouble() == Ok(false)) + &terminal.show(rest)
}

fn of_node(arguments: &Arguments) -> Result<Check> {
    let (extent, socket) = (arguments.extent(), &arguments.socket.socket);
    let mut alone = None;
    let mut look = || -> Result<Check> {
        let (problem, collector, history) = match &mut alone {
            Some(alone) => alone,
            none => match source::ask_agent(socket, &Request::Check(extent)) {
                Ok(Answer::Check(check)) => return Ok(check),
                Ok(other) => return Err(other.into_refusal()),
                Err(problem) => {
                    let mut collector = arguments.node.collector()?;
                    let history = source::saved_history(&arguments.state, &mut collector);
                    none.insert((problem, collector, history))
                }
            },
        };
        Ok(collector.check(extent, &source::without_agent(problem, history)))
    };
    let first = look()?;
    let check = if first.needs_second_look() {
        std::thread::sleep(Check::CONFIRM_AFTER);
        let mut second = look()?;
        second.confirm_by(&first);
        second
    } else {
        first
    };
    match &alone {
        Some((_, collector, _)) => settings_notes::of_own_search(collector),
        None => settings_notes::of_agent(socket, arguments.node.settings()?, true),
    }
    Ok(check)
}

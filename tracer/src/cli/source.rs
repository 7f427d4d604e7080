//! Where a command gets its answer: from a file, from the agent, or from the kernel itself.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};
use tracer_model::history::History;
use tracer_model::plan::Goal;
use tracer_model::{Query, Report, Snapshot, Subject, Unknown, printable, snapshot_file};

use super::flags::{NodeFlags, StateDirectory};
use super::note;
use super::typed_settings::TypedSettings;
use crate::agent::protocol::{self, Answer, NoAgent, Request};
use crate::collect::{Background, Collector, subjects};
use crate::kernel::privileges;
use crate::{kernel, release, store};

/// The snapshot in a file, or on standard input. A note says whose it is, and from when.
pub fn read_file(path: &Path) -> Result<Snapshot> {
    let read = || -> Result<Snapshot> {
        let file: Box<dyn Read> = if path == "-" {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path)?)
        };
        let mut bytes = Vec::new();
        file.take(snapshot_file::MAX_BYTES as u64 + 1)
            .read_to_end(&mut bytes)?;
        Ok(snapshot_file::read(&bytes)?)
    };
    let snapshot = read().with_context(|| {
        format!(
            "cannot read the snapshot {}",
            printable(path.as_os_str().as_encoded_bytes())
        )
    })?;
    let (source, time) = (&snapshot.source, snapshot.clock.wall.strftime("%F %T UTC"));
    note(format_args!(
        "from a snapshot of {} (Linux {}, busymount {}), taken at {time}",
        source.node, source.kernel, source.busymount
    ));
    Ok(snapshot)
}

/// The agent's answer. Without one, the command takes its own census.
pub fn ask_agent(socket: &Path, request: &Request) -> Result<Answer, NoAgent> {
    protocol::ask(socket, request).inspect_err(|problem| {
        if problem.gap().is_some() {
            note(format_args!("{problem}; going on without it"));
        }
    })
}

/// A command that is run in the mount that it asks about must not be in the way itself.
pub fn leave_directory(node: &NodeFlags) {
    if !node.has_relative_path() {
        // If it cannot, it is reported like any other holder.
        let _ = std::env::set_current_dir("/");
    }
}

/// What is meant, and the devices and filesystems that a release of that is for. Only the agent may
/// still know a volume's name, or where the node had it mounted.
pub fn find_held(
    socket: &Path,
    collector: &mut Collector,
    query: &Query,
    goal: Goal,
) -> Result<(Option<Subject>, Vec<Subject>), Unknown> {
    let found = collector.find(query, &History::default());
    let found = found.map(|subject| (Some(subject), collector.held_in(subject, goal)));
    if found.as_ref().is_ok_and(|(_, held)| !held.is_empty()) {
        return found;
    }
    match protocol::ask(socket, &Request::Find(query.clone())) {
        Ok(Answer::Devices(keys)) if !keys.is_empty() => Ok((None, subjects(&keys))),
        _ => found,
    }
}

/// Fits the advice to this process: its commands get the settings that were typed, and it says up
/// front if the release that it advises could not be applied.
pub fn fit_advice<'a>(reports: impl IntoIterator<Item = &'a mut Report>, typed: &TypedSettings) {
    let missing = privileges::missing(release::CAPABILITIES);
    for report in reports {
        typed.add_to(report.advice.iter_mut().flat_map(|it| &mut it.commands));
        if let Some(missing) = &missing {
            report.note_missing_privileges(missing);
        }
    }
}

/// While the agent is being replaced, its state file still says what it saw.
pub fn saved_history(state: &StateDirectory, collector: &mut Collector) -> History {
    let saved = store::read(&state.path()).unwrap_or_else(|error| {
        note(format_args!("{error}; going on without its history"));
        None
    });
    let now = store::stamp();
    let mut live = saved
        .map(|saved| saved.resume(&now).0.live)
        .unwrap_or_default();
    collector.resume(&mut live, now.clock.boot);
    History {
        since: None,
        ..live.history
    }
}

/// What a command that got no answer from an agent has to go on.
pub fn without_agent<'a>(problem: &NoAgent, history: &'a History) -> Background<'a> {
    Background {
        history,
        grace: None,
        clock: kernel::clock(),
        gap: problem.gap(),
    }
}

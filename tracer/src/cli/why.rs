//! `busymount why`

use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use tracer_model::{Detail, Query, Unknown, diagnose, text};

use super::flags::{FromFile, NodeFlags, Socket, StateDirectory, Target};
use super::typed_settings::TypedSettings;
use super::{fitted, print, settings_notes, source};
use crate::agent::protocol::{Answer, Request};
use crate::{collect, json};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// List every mount and process, however many there are
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    file: FromFile,
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    state: StateDirectory,
    #[command(flatten)]
    node: NodeFlags,
}

pub fn main(arguments: &Arguments, typed: &TypedSettings) -> Result<u8> {
    let word = arguments.target.target.as_bytes();
    let detail = if arguments.all {
        Detail::All
    } else {
        Detail::Grouped
    };
    let report = if let Some(path) = &arguments.file.from {
        settings_notes::of_snapshot(&arguments.node);
        let (snapshot, query) = (source::read_file(path)?, Query::new(word));
        let subject = snapshot.find(&query)?;
        diagnose(&snapshot, subject, detail)
            .ok_or_else(|| Unknown::missed(&query, &snapshot.census.gaps))?
    } else {
        let query = collect::query(word);
        source::leave_directory(&arguments.node);
        let mut report = match source::ask_agent(
            &arguments.socket.socket,
            &Request::Why {
                target: query.clone(),
                detail,
            },
        ) {
            Ok(Answer::Report(report)) => {
                settings_notes::of_agent(
                    &arguments.socket.socket,
                    arguments.node.settings()?,
                    false,
                );
                *report
            }
            Ok(other) => return Err(other.into_refusal()),
            Err(problem) => {
                let mut collector = arguments.node.collector()?;
                let history = source::saved_history(&arguments.state, &mut collector);
                collector.why(&query, detail, &source::without_agent(&problem, &history))?
            }
        };
        source::fit_advice([&mut report], typed);
        report
    };
    print(if arguments.json {
        json::pretty(&report)
    } else {
        fitted(&text::report(&report))
    })?;
    Ok(match (report.is_clear(), report.cannot_tell()) {
        (true, true) => 2,
        (is_clear, _) => (!is_clear).into(),
    })
}

//! `busymount trace`

use std::ffi::OsString;
use std::io::{self, Write as _};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::{Context, Result};
use tracer_model::BootTime;

use super::flags::NodeFlags;
use super::{note, source};
use crate::events::{EventReader, Host};
use crate::trace::{Filter, Trace};
use crate::{collect, json, kernel};

#[derive(clap::Args)]
pub struct Arguments {
    /// Only what concerns this target, which is anything that `why` takes
    #[arg(long, value_name = "TARGET")]
    device: Option<OsString>,
    /// The same as --device
    #[arg(value_name = "TARGET", conflicts_with = "device")]
    operand: Option<OsString>,
    /// Print each event as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    node: NodeFlags,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    let mut collector = arguments.node.collector()?;
    super::settings_notes::of_own_search(&collector);
    let word = arguments.device.as_ref().or(arguments.operand.as_ref());
    let only = word
        .map(|it| Filter::of(&mut collector, &collect::query(it.as_bytes())))
        .transpose()?;
    source::leave_directory(&arguments.node);
    let options = kernel::Options {
        paths: true,
        all_storage: false,
        proving: false,
        all_filesystems: only.as_ref().is_some_and(Filter::needs_all_filesystems),
    };
    let reader = EventReader::attach(collector, options)?;
    // A platform's limit costs several probes at once, and is said once.
    let hooks = reader.host.probes().iter();
    let mut missing: Vec<_> = hooks
        .filter_map(|hook| Some((hook.problem()?, hook.probe)))
        .collect();
    missing.retain(|(problem, _)| **problem != kernel::Problem::DmNotLoaded);
    missing.dedup();
    for probes in missing.chunk_by(|a, b| a.0 == b.0) {
        let unseen: Vec<_> = probes.iter().map(|(_, probe)| probe.purpose()).collect();
        note(format_args!(
            "{}. Unseen: {}",
            probes[0].0,
            unseen.join("; ")
        ));
    }
    let mut trace = Trace::new(reader, only);
    note("ready; tracing until interrupted");
    loop {
        let reader = &trace.reader;
        let until = reader
            .next_due()
            .into_iter()
            .fold(reader.host.now() + Duration::from_secs(5), BootTime::min);
        reader.host.wait(None, true, until);
        let mut text = String::new();
        for line in trace.lines() {
            text += &if arguments.json {
                json::line(&line)
            } else {
                line.to_string()
            };
            text.push('\n');
        }
        match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(0),
            written => written.context("cannot write the output")?,
        }
    }
}

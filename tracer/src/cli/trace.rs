//! `busymount trace`

use std::ffi::OsString;
use std::io::{self, Write as _};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};

use super::flags::Census;
use super::note;
use crate::agent::observer::Observer;
use crate::agent::tracer::Tracer;
use crate::export::json_line;
use crate::inspector::DeviceQuery;
use crate::kernel;

#[derive(clap::Args)]
pub struct Arguments {
    /// Only what concerns this device, in any spelling that `why` takes
    #[arg(long, value_name = "DEVICE")]
    device: Option<OsString>,
    /// The same as --device
    #[arg(value_name = "DEVICE", conflicts_with = "device")]
    operand: Option<OsString>,
    /// Print each event as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    census: Census,
}

pub fn main(
    Arguments {
        device,
        operand,
        json,
        census,
    }: Arguments,
) -> Result<u8> {
    let mut observer = Observer::attach(census.settings()?, kernel::Options { paths: true })?;
    let only = device
        .or(operand)
        .map(|word| observer.inspector.find(&DeviceQuery::of(word.as_bytes())))
        .transpose()?;
    let missing = observer
        .probes
        .status()
        .iter()
        .find_map(|hook| Some((hook.probe, hook.problem.as_ref()?)));
    if let Some((probe, problem)) = missing.filter(|&(_, problem)| problem != kernel::DM_NOT_LOADED)
    {
        note(format_args!("{problem}. Unseen: {}", probe.purpose()));
    }
    let mut tracer = Tracer::new(observer, only);
    note("ready; tracing until interrupted");
    loop {
        let lines = tracer.next_events().into_iter().map(|event| if json { json_line(&event) } else { event.to_string() } + "\n");
        match io::stdout().write_all(lines.collect::<String>().as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(0),
            written => written.context("cannot write the output")?,
        }
    }
}

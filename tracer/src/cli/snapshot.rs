//! `busymount snapshot`

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use tracer_model::snapshot_file;

use super::flags::{NodeFlags, Socket, StateDirectory};
use super::{note, print, source};
use crate::agent::protocol::{Answer, Request};
use crate::collect;

#[derive(clap::Args)]
pub struct Arguments {
    /// Anything that `why` takes [default: all devices that are blocked, leaked or at risk]
    #[arg(value_name = "TARGET")]
    targets: Vec<OsString>,
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    state: StateDirectory,
    #[command(flatten)]
    node: NodeFlags,
}

pub fn main(arguments: &Arguments) -> Result<u8> {
    let targets: Vec<_> = arguments
        .targets
        .iter()
        .map(|word| collect::query(word.as_bytes()))
        .collect();
    source::leave_directory(&arguments.node);
    let request = Request::Snapshot {
        targets: targets.clone(),
    };
    let (snapshot, file) = match source::ask_agent(&arguments.socket.socket, &request) {
        // Reading it shows that all of it has come.
        Ok(Answer::Snapshot { file }) => (
            snapshot_file::read(&file).context("cannot read the agent's snapshot")?,
            file,
        ),
        Ok(other) => return Err(other.into_refusal()),
        Err(problem) => {
            let mut collector = arguments.node.collector()?;
            let history = source::saved_history(&arguments.state, &mut collector);
            let mut snapshot =
                collector.snapshot_of(&targets, &source::without_agent(&problem, &history))?;
            collector.wait_out_reloads(&mut snapshot.census);
            let file = snapshot_file::write(&snapshot)
                .map_err(|_| Answer::SnapshotTooLarge.into_refusal())?;
            (snapshot, file)
        }
    };
    print(file)?;
    for gap in snapshot.all_gaps() {
        note(format_args!("the snapshot is incomplete: {gap}"));
    }
    Ok(0)
}

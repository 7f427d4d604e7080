//! The short-lived process that does whatever can block for ever: it enters namespaces, unmounts,
//! and reads disks. It does one thing for each line of its input, and answers with a line.
//!
//! It has one thread, as `setns` demands. Once inside a namespace it makes only system calls, runs
//! nothing, and follows no link.

mod disks;
mod mounts;
mod recognition;

use std::io::{self, Write};

use rustix::process::{Signal, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};
use tracer_model::plan::{Order, Reason, StepResult};

pub(super) use self::disks::{BLOCK, Read};
use self::mounts::Mounts;
use crate::json;

pub const SUBCOMMAND: &str = "release-helper";

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    /// Whether the path leads to the very mount. Gives `Planned` if so.
    Check(Order),
    /// Shuts the mount's XFS filesystem down. Gives `Planned` too.
    Shutdown(Order),
    Unmount(Order),
    Read(Read),
}

/// The answer to a request about a mount.
pub(super) type Checked<T> = Result<T, (Reason, String)>;

pub fn main() -> io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // Reports and the log name it, and it was started as `exe`.
    rustix::thread::set_name(c"busymount")?;
    let mut mounts = Mounts::new()?;
    let planned = |()| StepResult::Planned;
    for line in io::stdin().lines() {
        let answer = match serde_json::from_str(&line?)? {
            Request::Check(order) => json::line(&mounts.check(&order).map(planned)),
            Request::Shutdown(order) => json::line(&mounts.shut_down(&order).map(planned)),
            Request::Unmount(order) => json::line(&mounts.remove(&order)),
            Request::Read(read) => json::line(&read.run().map_err(|error| error.to_string())),
        };
        writeln!(io::stdout(), "{answer}")?;
    }
    Ok(())
}

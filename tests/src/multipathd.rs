//! The multipath daemon, which no guest starts by itself.

use crate::{Process, Signal, eventually, settle_udev, try_sh};

/// A running multipathd. It rebuilds the maps that it finds, so give it a two-path volume.
#[must_use]
pub struct Multipathd {
    process: Process,
}

impl Multipathd {
    #[track_caller]
    pub fn start() -> Self {
        Self::start_with("multipathd")
    }

    /// Starts the daemon that `multipathd`, the start of a command line, stands for.
    #[track_caller]
    pub fn start_with(multipathd: &str) -> Self {
        let process = Process::spawn(format!("exec {multipathd} -d -s"));
        eventually("multipathd to be idle", || {
            let daemon = try_sh(format!("{multipathd} show daemon"));
            daemon.stdout.contains("idle")
        });
        settle_udev();
        Self { process }
    }

    /// Leaves it listening, but never answering.
    pub fn hang(&self) {
        self.process.signal(Signal::STOP);
    }
}

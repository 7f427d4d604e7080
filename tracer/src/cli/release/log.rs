//! Keeping a release on record, in this process's log and in the agent's, which outlives the terminal.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

use crate::agent::Record;
use crate::agent::protocol::{self, NoAgent, Request};
use crate::cli::note;
use crate::release::{Act, Log};
use crate::sinks::{log, records};

pub(super) struct ReleaseLog<'a> {
    socket: &'a Path,
    /// What the agent has not taken. Once it has missed one, the rest wait for the end.
    unsent: Vec<Act>,
    interrupted: Arc<AtomicBool>,
}

impl<'a> ReleaseLog<'a> {
    /// From here on a signal lets the step under way end and be logged. A second one does not.
    pub fn start(socket: &'a Path) -> io::Result<Self> {
        let interrupted = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, interrupted.clone())?;
        }
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            flag::register(signal, interrupted.clone())?;
        }
        Ok(Self {
            socket,
            unsent: Vec::new(),
            interrupted,
        })
    }

    fn send(&self, act: &Act) -> Result<(), NoAgent> {
        match protocol::ask(self.socket, &Request::Released(act.clone().into())) {
            Ok(_) | Err(NoAgent::Absent) => Ok(()),
            Err(problem) => Err(problem),
        }
    }

    pub fn finish(self) {
        if let Err(problem) = self.unsent.iter().try_for_each(|act| self.send(act)) {
            note(format_args!(
                "{problem}, so its log lacks some of the lines above"
            ));
        }
    }
}

impl Log for ReleaseLog<'_> {
    fn write(&mut self, act: Act) {
        records::write(Record::Release(act.clone().into()));
        if !self.unsent.is_empty() || self.send(&act).is_err() {
            self.unsent.push(act);
        }
        log::flush(Duration::from_secs(1));
    }

    fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }
}

//! Starting the helper, and giving up on it: an unmount can block for ever, and cannot be killed.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::helper::{self, Request};
use crate::json;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run the helper: {0}")]
    Io(#[from] io::Error),
    #[error(
        "the helper (pid {pid}) was still blocked at the deadline of {timeout:?}. It will do nothing more, but an unmount under way ends only when its I/O does"
    )]
    Late { pid: u32, timeout: Duration },
    #[error("the helper ended early ({0})")]
    Died(ExitStatus),
}

/// Dropping it kills the helper.
pub struct Helper {
    /// Taken only by the drop.
    child: Option<Child>,
    answers: Receiver<String>,
    timeout: Duration,
    /// Only waiting for the helper uses it up.
    time_left: Duration,
}

impl Helper {
    pub fn start(timeout: Duration) -> Result<Self, Error> {
        // It shares no stream with this process, so that a blocked helper keeps no caller's pipe
        // open. In a group of its own, it is spared a terminal's interrupt in the middle of a step.
        let mut child = Command::new("/proc/self/exe")
            .arg(helper::SUBCOMMAND)
            .env_clear()
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let output = BufReader::new(child.stdout.take().expect("it is a pipe"));
        let (sender, answers) = mpsc::channel();
        let helper = Self {
            child: Some(child),
            answers,
            timeout,
            time_left: timeout,
        };
        thread::Builder::new().spawn(move || {
            let mut lines = output.lines().map_while(Result::ok);
            lines.try_for_each(|line| sender.send(line))
        })?;
        Ok(helper)
    }

    fn child(&mut self) -> &mut Child {
        self.child.as_mut().expect("it is not being dropped")
    }

    fn late(&mut self) -> Error {
        Error::Late {
            pid: self.child().id(),
            timeout: self.timeout,
        }
    }

    pub(super) fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T, Error> {
        if self.time_left.is_zero() {
            return Err(self.late());
        }
        if let Some(input) = &mut self.child().stdin {
            // If it has died, its exit status says so.
            let _ = input.write_all((json::line(request) + "\n").as_bytes());
        }
        let asked = Instant::now();
        let answer = self.answers.recv_timeout(self.time_left);
        self.time_left = self.time_left.saturating_sub(asked.elapsed());
        match answer {
            Ok(line) => Ok(serde_json::from_str(&line).map_err(io::Error::from)?),
            Err(RecvTimeoutError::Timeout) => Err(self.late()),
            Err(RecvTimeoutError::Disconnected) => Err(Error::Died(self.wait()?)),
        }
    }

    /// Its exit drops its last namespace, which may be where the final unmount happens.
    pub fn finish(mut self) -> Result<(), Error> {
        match self.wait()? {
            status if status.success() => Ok(()),
            status => Err(Error::Died(status)),
        }
    }

    fn wait(&mut self) -> Result<ExitStatus, Error> {
        let deadline = Instant::now() + self.time_left;
        self.child().stdin = None;
        loop {
            match self.child().try_wait()? {
                Some(status) => return Ok(status),
                None if Instant::now() >= deadline => return Err(self.late()),
                None => thread::sleep(Duration::from_millis(2)),
            }
        }
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let Some(mut child) = self.child.take() else {
            return;
        };
        if !matches!(child.try_wait(), Ok(Some(_))) {
            // It may take as long to die as its I/O does, and an agent must leave no zombie.
            let _ = child.kill();
            let _ = thread::Builder::new().spawn(move || child.wait());
        }
    }
}

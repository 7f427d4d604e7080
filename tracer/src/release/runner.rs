//! Starting the helper, and giving up on it: an unmount can block for ever, and cannot be killed.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use tracer_model::plan::Order;

use super::helper::{self, Progress};
use crate::json;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("cannot start the helper: {0}")]
    Start(#[from] io::Error),
    #[error(
        "the helper (pid {pid}) was still blocked at the deadline of {timeout:?}. It will do nothing more, but an unmount under way ends only when its I/O does"
    )]
    Late { pid: u32, timeout: Duration },
    #[error("the helper ended early ({0})")]
    Died(std::process::ExitStatus),
}

pub(super) fn run(
    orders: &[&Order],
    timeout: Duration,
    mut hear: impl FnMut(Progress),
) -> Result<(), Error> {
    let deadline = Instant::now() + timeout;
    // It shares no stream with this process, so that a blocked helper keeps no caller's pipe open.
    let mut child = Command::new("/proc/self/exe")
        .arg(helper::SUBCOMMAND)
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let (mut input, output) = child
        .stdin
        .take()
        .zip(child.stdout.take())
        .expect("both are pipes");
    let (sender, lines) = mpsc::channel();
    let orders = json::line(&orders);
    thread::Builder::new().spawn(move || {
        // If it dies before it has read them, its exit status says so.
        let _ = input.write_all(orders.as_bytes());
        drop(input);
        BufReader::new(output)
            .lines()
            .map_while(Result::ok)
            .try_for_each(|line| sender.send(line))
    })?;
    loop {
        match lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(line) => serde_json::from_str(&line).into_iter().for_each(&mut hear),
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {
                child.kill()?;
                return Err(Error::Late {
                    pid: child.id(),
                    timeout,
                });
            }
        }
    }
    // Its exit drops its last namespace, which may be where the final unmount happens.
    loop {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(Error::Died(status)),
            None if Instant::now() >= deadline => {
                return Err(Error::Late {
                    pid: child.id(),
                    timeout,
                });
            }
            None => thread::sleep(Duration::from_millis(2)),
        }
    }
}

//! `busymount run`: one thread runs the state machine, and tokio serves what it has found.
//!
//! `state` is the machine, `event_loop` its thread, and `supervisor` watches that thread.

mod answers;
mod device_states;
mod episodes;
mod event_loop;
mod failed_unmounts;
mod node_scan;
mod pacing;
pub mod protocol;
mod record;
mod socket;
mod state;
pub mod status;
mod storms;
mod supervisor;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{future, thread};

use anyhow::{Context, Result, anyhow};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

pub use self::record::Record;
use self::socket::{Inbox, Socket};
use self::state::Agent;
use self::status::SharedStatus;
use self::supervisor::{Heartbeat, supervise};
use crate::collect::NodeSettings;
use crate::events::EventReader;
use crate::kernel;
use crate::sinks::http::{self, ListenAddress};
use crate::sinks::textfile::Textfile;

/// How often a sidecar tries again for a port that is taken.
const LISTEN_RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Options {
    pub listen: Option<ListenAddress>,
    pub metrics_path: String,
    pub textfile_directory: Option<PathBuf>,
    pub socket: PathBuf,
    pub grace: Duration,
    /// Stay up when tracing is impossible, so as not to take a pod down.
    pub keep_running: bool,
    pub settings: NodeSettings,
}

/// Runs until SIGTERM or SIGINT.
pub fn run(options: &Options) -> Result<()> {
    crate::heap::refuse_huge_pages();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime
        .context("cannot start the event loop")?
        .block_on(async {
            let (mut terminate, mut interrupt) = (
                signal(SignalKind::terminate())?,
                signal(SignalKind::interrupt())?,
            );
            let shared = Arc::new(SharedStatus::default());
            serve_http(options, &shared)?;
            let directory = options.textfile_directory.clone();
            let _textfile = directory
                .map(|directory| Textfile::start(directory, shared.clone()))
                .transpose()?;
            let start = async |heartbeat| {
                let Err(error) = trace(options, &shared, heartbeat).await;
                error
            };
            tokio::select! { _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
                error = supervise(start, options.keep_running, &shared) => return Err(error),
            }
            tracing::info!(event = "stopped", "busymount is stopping");
            Ok(())
        })
}

fn serve_http(options: &Options, shared: &Arc<SharedStatus>) -> Result<()> {
    let Some(address) = options.listen.clone() else {
        return Ok(());
    };
    let mut listener = match address.bind() {
        Err(error) if options.keep_running => {
            tracing::error!(event = "listen_failed", "{error}");
            None
        }
        bound => Some(bound?),
    };
    let (path, shared) = (options.metrics_path.as_str().into(), shared.clone());
    tokio::spawn(async move {
        loop {
            if let Some(listener) = listener {
                return http::serve(listener, path, shared).await;
            }
            tokio::time::sleep(LISTEN_RETRY).await;
            listener = address
                .bind()
                .inspect_err(|error| tracing::debug!("{error}"))
                .ok();
        }
    });
    Ok(())
}

/// Ends only if the worker cannot start, or dies.
async fn trace(
    options: &Options,
    shared: &Arc<SharedStatus>,
    heartbeat: Heartbeat,
) -> Result<Infallible> {
    let inbox = Arc::new(Inbox::new()?);
    let socket = Socket::bind(&options.socket);
    let (failure, failed) = oneshot::channel();
    let problem = socket.as_ref().err().map(|error| {
        format!(
            "cannot listen on {}: {error}. Commands will have no history; choose another --socket",
            options.socket.display()
        )
    });
    let (options, shared, questions) = (options.clone(), shared.clone(), inbox.clone());
    thread::Builder::new()
        .name("census".into())
        .spawn(move || {
            heartbeat.measure_by(kernel::thread_timer());
            match EventReader::attach(options.settings, kernel::Options::default()) {
                Ok(reader) => {
                    if let Some(problem) = problem {
                        tracing::warn!(event = "socket_failed", "{problem}");
                    }
                    event_loop::run(
                        Agent::new(reader, options.grace),
                        &questions,
                        &shared,
                        &heartbeat,
                    )
                }
                Err(error) => drop(failure.send(error)),
            }
        })?;
    let serve = async {
        match socket {
            Ok(socket) => socket.serve(inbox).await,
            Err(_) => future::pending().await,
        }
    };
    tokio::select! {
        error = failed => Err(error.map_or_else(|_| anyhow!("the census thread has died, which is a bug"), Into::into)),
        () = serve => unreachable!("the socket is served for ever"),
    }
}

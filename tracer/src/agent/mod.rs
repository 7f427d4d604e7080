//! `busymount run`: one thread traces, and tokio serves what it has found.

mod answers;
mod episodes;
mod incidents;
mod journal;
pub mod observer;
pub mod protocol;
mod rounds;
mod schedule;
mod socket;
pub mod tracer;
mod watch;
mod worker;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{future, thread};

use anyhow::{Context, Result, anyhow};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use self::socket::{Inbox, Socket};
use self::worker::Worker;
use crate::export::http::{self, ListenAddress};
use crate::export::status::{SharedStatus, Status};
use crate::export::textfile::Textfile;
use crate::inspector::Settings;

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
    pub settings: Settings,
}

/// Runs until SIGTERM or SIGINT.
pub fn run(options: &Options) -> Result<()> {
    crate::kernel::refuse_huge_pages();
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
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
                error = trace_or_idle(options, &shared) => return Err(error),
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
            listener = address.bind().ok();
        }
    });
    Ok(())
}

async fn trace_or_idle(options: &Options, shared: &Arc<SharedStatus>) -> anyhow::Error {
    let Err(error) = trace(options, shared).await;
    if !options.keep_running {
        return error;
    }
    tracing::error!(
        event = "not_tracing",
        "{error:#}. Staying up, with busymount_up 0"
    );
    shared.post(Status {
        problem: Some(format!("{error:#}")),
        ..Status::default()
    });
    future::pending().await
}

/// Ends only if the worker cannot start, or dies.
async fn trace(options: &Options, shared: &Arc<SharedStatus>) -> Result<std::convert::Infallible> {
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
        .spawn(move || match Worker::start(&options, shared) {
            Ok(worker) => {
                if let Some(problem) = problem {
                    tracing::warn!(event = "socket_failed", "{problem}");
                }
                worker.run(&questions)
            }
            Err(error) => drop(failure.send(error)),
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

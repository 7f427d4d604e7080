//! `busymount run`: one thread runs the state machine, and tokio serves what it has found.
//!
//! `state` is the machine, `event_loop` its thread, and `supervisor` watches that thread.

mod answers;
mod automatic;
mod device_states;
mod episodes;
mod event_loop;
mod failed_unmounts;
mod faults;
mod filesystem_states;
mod inbox;
mod node_scan;
mod pacing;
mod port;
pub mod protocol;
mod record;
mod reports_port;
mod risks;
mod round;
mod saving;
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
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::timeout;

pub use self::automatic::Policy;
use self::automatic::releaser::Releaser;
use self::inbox::Inbox;
pub use self::record::{Record, UnmountFailed};
use self::status::SharedStatus;
use self::supervisor::{Heartbeat, supervise};
use crate::collect::NodeSettings;
use crate::events::EventReader;
use crate::kernel;
use crate::kernel::privileges::{self, CapabilitySet};
use crate::sinks::textfile::Textfile;
use crate::sinks::web::{self, ListenAddress, Server};
use crate::store::Store;

/// How long an agent that is dying may keep the port and the socket. The kernel closes them only
/// after it has detached the probes, which takes seconds.
const TAKEOVER: Duration = Duration::from_secs(10);
const TAKEOVER_RETRY: Duration = Duration::from_millis(200);
/// How long the exit waits for the state to be saved.
const LAST_SAVE: Duration = Duration::from_secs(4);

#[derive(Clone, Debug)]
pub struct Options {
    pub listen: Vec<ListenAddress>,
    pub web_config: Option<PathBuf>,
    pub health: Option<ListenAddress>,
    pub metrics_path: String,
    pub reports: Option<ListenAddress>,
    pub textfile_directory: Option<PathBuf>,
    pub socket: PathBuf,
    pub state_directory: PathBuf,
    pub grace: Duration,
    /// Stay up when tracing is impossible, so as not to take a pod down.
    pub keep_running: bool,
    pub automatic: Option<Policy>,
    pub settings: NodeSettings,
}

/// Runs until SIGTERM or SIGINT.
pub fn run(options: &Options) -> Result<()> {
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
            let (shared, inbox) = (Arc::new(SharedStatus::default()), Arc::new(Inbox::new()?));
            let directory = options.textfile_directory.clone();
            let _textfile = directory
                .map(|directory| Textfile::start(directory, Arc::clone(&shared)))
                .transpose()?;
            let releaser = start_releaser(options, &inbox)?;
            let start = async |heartbeat| {
                let Err(error) = trace(options, releaser.clone(), &inbox, &shared, heartbeat).await;
                error
            };
            let work = async {
                open_ports(options, &inbox, &shared).await?;
                Err(supervise(start, options.keep_running, &shared).await)
            };
            let stop = async {
                tokio::select! {
                    _ = terminate.recv() => {}
                    _ = interrupt.recv() => {}
                }
                if let Some(releaser) = &releaser {
                    let _ = timeout(LAST_SAVE, releaser.stop()).await;
                }
                if shared.read().up {
                    // A disk that hangs costs the latest history, and never the exit.
                    let _ = timeout(LAST_SAVE, inbox.stop()).await;
                }
            };
            tokio::select! {
                () = stop => {}
                ended = work => return ended,
            }
            tracing::info!(event = "stopped", "busymount is stopping");
            Ok(())
        })
}

async fn open_ports(
    options: &Options,
    inbox: &Arc<Inbox>,
    shared: &Arc<SharedStatus>,
) -> Result<()> {
    let config = options.web_config.as_deref();
    let server = Arc::new(Server::new(config, &options.metrics_path, shared.clone())?);
    for address in &options.listen {
        let server = server.clone();
        let serve = |listener| server.serve(listener);
        port::open(address, options.keep_running, serve).await?;
    }
    if let Some(address) = &options.health {
        let shared = shared.clone();
        let serve = |listener| web::serve_health(listener, shared);
        port::open(address, options.keep_running, serve).await?;
    }
    if let Some(address) = &options.reports {
        let (inbox, shared) = (inbox.clone(), shared.clone());
        let serve = |listener| reports_port::serve(listener, inbox, shared);
        // The metrics do not depend on it.
        port::open(address, true, serve).await?;
    }
    Ok(())
}

fn start_releaser(options: &Options, inbox: &Arc<Inbox>) -> Result<Option<Releaser>> {
    let started = (options.automatic.as_ref()).map(|_| Releaser::start(inbox.clone()));
    match started.transpose() {
        Err(error) if options.keep_running => {
            tracing::error!(
                event = "release_failed",
                "{error:#}. Nothing will be released"
            );
            Ok(None)
        }
        started => started,
    }
}

/// Ends only if the worker cannot start, or dies.
async fn trace(
    options: &Options,
    releaser: Option<Releaser>,
    inbox: &Arc<Inbox>,
    shared: &Arc<SharedStatus>,
    heartbeat: Heartbeat,
) -> Result<Infallible> {
    let ((failure, failed), (attachment, attached)) = (oneshot::channel(), oneshot::channel());
    let work = {
        let (options, inbox, shared) = (options.clone(), inbox.clone(), shared.clone());
        move || -> Result<Infallible> {
            heartbeat.measure_by(kernel::thread_timer());
            let reader = EventReader::attach(
                crate::collect::Collector::open(options.settings.clone())?,
                kernel::Options {
                    all_storage: true,
                    ..kernel::Options::default()
                },
            )?;
            privileges::keep_for_tracing();
            // Nobody listens if the process is exiting.
            let _ = attachment.send(());
            let store =
                Store::start(options.state_directory.clone()).context("cannot start a thread")?;
            event_loop::run(
                reader,
                &options,
                releaser.as_ref(),
                &store,
                &inbox,
                &shared,
                &heartbeat,
            )
        }
    };
    let worker = thread::Builder::new().name("census".into());
    worker.spawn(move || drop(failure.send(work())))?;
    let serve = async {
        // Until then the next worker, which starts from this thread, may need any of them.
        let drop_capabilities = async {
            if attached.await.is_ok() {
                privileges::keep_only(privileges::to_trace() | CapabilitySet::NET_BIND_SERVICE);
            }
        };
        tokio::join!(
            drop_capabilities,
            socket::serve(&options.socket, inbox, shared)
        )
        .1
    };
    tokio::select! {
        ended = failed => ended.unwrap_or_else(|_| Err(anyhow!("the census thread has died, which is a bug"))),
        never = serve => never,
    }
}

//! The root-only socket. It is taken over from an agent that has died, and made again if it is deleted.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, sleep, timeout};

use super::inbox::{Ask, Inbox};
use super::protocol::{ANSWER_PATIENCE, Answer, GREETING, LONGEST_ANSWER, MAX_REQUEST, Request};
use super::status::SharedStatus;
use super::{TAKEOVER, TAKEOVER_RETRY};
use crate::connections::{ACCEPT_PAUSE, Connections};
use crate::trust;

const MAX_CLIENTS: usize = 32;

/// How often it looks whether the socket's file is still its own, or can be had now.
const LOOK_EVERY: Duration = Duration::from_secs(2);

/// Serves commands at `path` for ever, whenever that can be had.
pub(super) async fn serve(path: &Path, inbox: &Arc<Inbox>, shared: &SharedStatus) -> ! {
    let mut connections = Connections::new(MAX_CLIENTS, LONGEST_ANSWER);
    let (started, mut has_warned) = (Instant::now(), false);
    loop {
        let socket = match Socket::bind(path).await {
            Ok(socket) => socket,
            Err(error) => {
                let may_be_dying =
                    error.kind() == io::ErrorKind::AddrInUse && started.elapsed() < TAKEOVER;
                // Whoever cannot trace either has a worse problem to read of.
                if !may_be_dying && shared.read().up && !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(
                        event = "socket_failed",
                        "cannot listen on {}: {error}. Commands will have no history; choose another --socket",
                        path.display()
                    );
                }
                sleep(if has_warned {
                    LOOK_EVERY
                } else {
                    TAKEOVER_RETRY
                })
                .await;
                continue;
            }
        };
        if std::mem::take(&mut has_warned) {
            tracing::info!(
                event = "socket_bound",
                "listening on {} now",
                path.display()
            );
        }
        while socket.has_its_file() {
            match timeout(LOOK_EVERY, socket.listener.accept()).await {
                Ok(Ok((client, _))) => {
                    connections.serve(converse(client, inbox.clone())).await;
                }
                Ok(Err(error)) => {
                    tracing::debug!(%error, "cannot accept a command");
                    sleep(ACCEPT_PAUSE).await;
                }
                Err(_) => {}
            }
        }
    }
}

/// Dropping it removes the socket's file, unless that is another agent's by then.
struct Socket {
    listener: UnixListener,
    path: PathBuf,
    /// The listener keeps the inode, so no other file gets its number.
    file: (u64, u64),
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|found| (found.dev(), found.ino()))
}

impl Socket {
    async fn bind(path: &Path) -> io::Result<Self> {
        if let Some(directory) = path.parent() {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(directory)?;
        }
        if fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket()) {
            match UnixStream::connect(path).await {
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                    fs::remove_file(path)?;
                }
                _ => {
                    return Err(io::Error::new(
                        io::ErrorKind::AddrInUse,
                        "another agent has it",
                    ));
                }
            }
        }
        let socket = Self {
            listener: UnixListener::bind(path)?,
            path: path.to_owned(),
            file: identity(path)?,
        };
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        Ok(socket)
    }

    fn has_its_file(&self) -> bool {
        identity(&self.path).is_ok_and(|found| found == self.file)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.has_its_file() {
            // The next agent removes one that is left.
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Meanwhile the command hears that the agent is at work, or it would take a census of its own.
async fn wait_for_turn<'a>(
    client: &mut UnixStream,
    inbox: &'a Inbox,
) -> io::Result<SemaphorePermit<'a>> {
    let mut turn = pin!(inbox.turn());
    loop {
        if let Ok(turn) = timeout(ANSWER_PATIENCE / 6, &mut turn).await {
            return turn;
        }
        client
            .write_all(&Answer::Holders(Vec::new()).into_bytes())
            .await?;
    }
}

async fn converse(mut client: UnixStream, inbox: Arc<Inbox>) -> io::Result<()> {
    // The file's mode is set a moment after it appears, and can be changed.
    if !trust::is_trusted(client.peer_cred()?.uid()) {
        return Ok(());
    }
    client.write_all(GREETING.as_bytes()).await?;
    let mut line = Vec::new();
    let mut request = BufReader::new((&mut client).take(MAX_REQUEST));
    timeout(ANSWER_PATIENCE, request.read_until(b'\n', &mut line)).await??;
    let Ok(mut ask) = serde_json::from_slice(&line).map(Ask::New) else {
        let problem = format!("a request is one line of JSON, of at most {MAX_REQUEST} bytes");
        let answer = Answer::BadRequest(tracer_model::printable(problem));
        return client.write_all(&answer.into_bytes()).await;
    };
    drop(line);
    let _turn = match ask {
        Ask::New(Request::Check(_) | Request::List | Request::Snapshot { .. }) => {
            Some(wait_for_turn(&mut client, &inbox).await?)
        }
        _ => None,
    };
    loop {
        let step = inbox.step(ask).await?;
        if let Some(answer) = step.says {
            timeout(ANSWER_PATIENCE, client.write_all(&answer.into_bytes())).await??;
        }
        let Some((pause, rest)) = step.rest else {
            return Ok(());
        };
        if !pause.is_zero() {
            sleep(pause).await;
        }
        ask = Ask::GoOn(rest);
    }
}

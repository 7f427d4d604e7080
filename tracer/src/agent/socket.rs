//! The root-only socket, and the way from it to the worker's thread.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::event::{EventfdFlags, eventfd};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::oneshot;

use super::protocol::{self, ANSWER_PATIENCE, Answer, GREETING, MAX_REQUEST, NoAgent, Request};
use crate::connections::{ACCEPT_PAUSE, Connections};

const MAX_CLIENTS: usize = 32;

pub(super) type Question = (Request, oneshot::Sender<Answer>);

/// Questions that wait for the worker, which sleeps in `poll` and is woken by the bell.
pub(super) struct Inbox {
    questions: Mutex<Vec<Question>>,
    bell: OwnedFd,
}

impl Inbox {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            questions: Mutex::default(),
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        })
    }

    pub fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    fn questions(&self) -> MutexGuard<'_, Vec<Question>> {
        self.questions
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take(&self) -> Vec<Question> {
        let mut questions = self.questions();
        // Under the lock, the bell is rung exactly while there are questions.
        if !questions.is_empty() {
            let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        }
        std::mem::take(&mut questions)
    }

    fn post(&self, request: Request) -> oneshot::Receiver<Answer> {
        let (reply, answer) = oneshot::channel();
        let mut questions = self.questions();
        questions.retain(|(_, reply)| !reply.is_closed());
        questions.push((request, reply));
        // This fails only after 2^64 rings.
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
        answer
    }
}

/// Dropping it removes the socket's file.
pub(super) struct Socket {
    listener: UnixListener,
    path: PathBuf,
}

impl Socket {
    pub fn bind(path: &Path) -> io::Result<Self> {
        if let Some(directory) = path.parent() {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(directory)?;
        }
        if fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket()) {
            if !matches!(protocol::call(path), Err(NoAgent::Absent)) {
                return Err(io::Error::other("another agent has it"));
            }
            fs::remove_file(path)?;
        }
        let socket = Self {
            listener: UnixListener::bind(path)?,
            path: path.to_owned(),
        };
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        Ok(socket)
    }

    pub async fn serve(self, inbox: Arc<Inbox>) {
        let mut connections = Connections::new(MAX_CLIENTS, ANSWER_PATIENCE);
        loop {
            match self.listener.accept().await {
                Ok((client, _)) => connections.serve(converse(client, inbox.clone())).await,
                Err(error) => {
                    tracing::debug!(%error, "cannot accept a command");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // The next agent removes one that is left.
        let _ = fs::remove_file(&self.path);
    }
}

async fn converse(mut client: UnixStream, inbox: Arc<Inbox>) -> io::Result<()> {
    // The file's mode is set a moment after it appears, and can be changed.
    if !protocol::is_trusted(client.peer_cred()?.uid()) {
        return Ok(());
    }
    client.write_all(GREETING.as_bytes()).await?;
    let mut line = Vec::new();
    BufReader::new((&mut client).take(MAX_REQUEST))
        .read_until(b'\n', &mut line)
        .await?;
    let answer = match serde_json::from_slice(&line) {
        Ok(request) => inbox.post(request).await.map_err(io::Error::other)?,
        Err(_) => Answer::BadRequest(tracer_model::printable(format!(
            "a request is one line of JSON, of at most {MAX_REQUEST} bytes"
        ))),
    };
    drop(line);
    client.write_all(&answer.into_bytes()).await
}

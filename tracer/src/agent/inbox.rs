//! The way from the other threads to the worker's thread, which sleeps in `poll` and is woken by a bell.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};
use tokio::time::timeout;

use super::answers::{Rest, Step};
use super::protocol::{ANSWER_PATIENCE, Request};
use crate::events::LiveHost;

/// Each takes megabytes in a drain. There are two so that one stalled client holds nobody up.
const LARGE_ANSWERS_AT_ONCE: usize = 2;

pub(super) enum Ask {
    New(Request),
    GoOn(Rest<LiveHost>),
}

pub(super) type Question = (Ask, oneshot::Sender<Step<LiveHost>>);
/// The process is about to exit, and waits until this is dropped.
pub(super) type Stopping = oneshot::Sender<()>;

pub(super) struct Inbox {
    waiting: Mutex<Waiting>,
    bell: OwnedFd,
    turns: Semaphore,
}

#[derive(Default)]
pub(super) struct Waiting {
    pub questions: Vec<Question>,
    pub stopping: Option<Stopping>,
    /// Whether the automatic release has ended its job.
    pub job_has_ended: bool,
}

impl Inbox {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            waiting: Mutex::default(),
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            turns: Semaphore::new(LARGE_ANSWERS_AT_ONCE),
        })
    }

    pub fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn take(&self) -> Waiting {
        let mut waiting = self.waiting();
        // Under the lock, the bell is rung exactly while something waits.
        if !waiting.questions.is_empty() || waiting.stopping.is_some() || waiting.job_has_ended {
            let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        }
        std::mem::take(&mut waiting)
    }

    pub fn end_job(&self) {
        self.post(|waiting| waiting.job_has_ended = true);
    }

    /// To be held while a large answer is made and sent.
    pub async fn turn(&self) -> io::Result<SemaphorePermit<'_>> {
        self.turns.acquire().await.map_err(io::Error::other)
    }

    /// [`Self::ask`], with a deadline.
    pub async fn step(&self, ask: Ask) -> io::Result<Step<LiveHost>> {
        let step = timeout(ANSWER_PATIENCE, self.ask(ask)).await?;
        step.map_err(io::Error::other)
    }

    pub fn ask(&self, ask: Ask) -> oneshot::Receiver<Step<LiveHost>> {
        let (reply, answer) = oneshot::channel();
        self.post(|waiting| {
            waiting.questions.retain(|(_, reply)| !reply.is_closed());
            waiting.questions.push((ask, reply));
        });
        answer
    }

    /// Has the worker save its state. The receiver ends once it has.
    pub fn stop(&self) -> oneshot::Receiver<()> {
        let (stopping, done) = oneshot::channel();
        self.post(|waiting| waiting.stopping = Some(stopping));
        done
    }

    fn post(&self, add: impl FnOnce(&mut Waiting)) {
        let mut waiting = self.waiting();
        add(&mut waiting);
        // This fails only after 2^64 rings.
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }
}

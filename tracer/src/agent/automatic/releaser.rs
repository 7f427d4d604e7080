//! The thread that carries out the automatic release. It alone keeps the capabilities for that.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::sync::oneshot;

use super::Job;
use crate::agent::inbox::{Ask, Inbox};
use crate::agent::protocol::Request;
use crate::kernel::privileges;
use crate::release::{self, Act, Attempt, Helper};
use crate::sinks::log;

/// No unmount here ends a filesystem, so none should wait for I/O.
const TIMEOUT: Duration = Duration::from_secs(30);

enum Message {
    Job(Job),
    /// Dropped once the unmount under way has been logged.
    Stop(oneshot::Sender<()>),
}

#[derive(Clone)]
pub(in crate::agent) struct Releaser {
    messages: mpsc::Sender<Message>,
    is_stopping: Arc<AtomicBool>,
}

impl Releaser {
    pub fn start(inbox: Arc<Inbox>) -> Result<Self> {
        if let Some(missing) = privileges::missing(release::CAPABILITIES) {
            bail!(
                "--release.automatic needs {missing}. The chart's release.automatic adds them, and so does the drop-in release-automatic.conf for systemd"
            );
        }
        let (messages, received) = mpsc::channel();
        let is_stopping = Arc::new(AtomicBool::new(false));
        let releaser = Self {
            messages,
            is_stopping: is_stopping.clone(),
        };
        let work = move || {
            privileges::keep_only(release::CAPABILITIES | privileges::TO_READ_FILES);
            for message in received {
                match message {
                    Message::Job(job) => {
                        run(&job, &inbox, &is_stopping);
                        inbox.end_job();
                    }
                    Message::Stop(done) => drop(done),
                }
            }
        };
        let thread = thread::Builder::new().name("release".into());
        thread.spawn(work).context("cannot start a thread")?;
        Ok(releaser)
    }

    pub fn send(&self, job: Job) {
        // The thread ends only with the process.
        let _ = self.messages.send(Message::Job(job));
    }

    /// Returns once no unmount is under way, and none will begin.
    pub async fn stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        let (done, stopped) = oneshot::channel();
        let _ = self.messages.send(Message::Stop(done));
        let _ = stopped.await;
    }
}

/// Whatever is left undone is still at risk, and so is planned again.
fn run(job: &Job, inbox: &Inbox, is_stopping: &AtomicBool) {
    let record = |act| {
        let act = Act {
            automatic: true,
            ..act
        };
        // The worker answers once it has counted the act, and handed it to the log.
        let _ = inbox
            .ask(Ask::New(Request::Released(act.into())))
            .blocking_recv();
        log::flush(Duration::from_secs(1));
    };
    let unmount_all = || {
        let mut helper = Helper::start(TIMEOUT)?;
        let steps = job.iter();
        for (device, step) in steps.take_while(|_| !is_stopping.load(Ordering::Relaxed)) {
            let attempt = Attempt::unmount(&mut helper, step);
            record(attempt.act(device, step));
            if attempt.error.is_some() {
                return Ok(());
            }
        }
        helper.finish()
    };
    if let (Err(error), Some((device, _))) = (unmount_all(), job.first()) {
        record(Act::on_device(device, &error.to_string()));
    }
}

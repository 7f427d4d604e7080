//! Keeps the agent's state on disk, from a thread of its own. No fault of the disk reaches the agent.
//!
//! | The file or its disk | Is |
//! |---|---|
//! | damaged | set aside, and a new one is written |
//! | of a newer version or another program, or unreadable | never written over, and tried again |
//! | full, read-only, hung, or another agent's | read if possible, and written once that can be done |

mod directory;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use tracer_model::episode::Episode;
use tracer_model::state::State;
use tracer_model::state::file::{self, Body, Saved, Stamp};
use tracer_model::{Printable, printable};

use self::directory::{DAMAGED, Directory, Error, NAME};
use crate::kernel::privileges;
use crate::{deadline, kernel};

pub const DEFAULT_DIRECTORY: &str = "/var/lib/busymount";
/// How long an agent that is stopping gets for its last write.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);
/// How long a read or write may take before the disk counts as hung.
const PATIENCE: Duration = Duration::from_secs(5);
/// How often a failure is tried again, and a file that has been deleted is looked for.
const RETRY: Duration = Duration::from_secs(5);

/// What still holds of a file, and the episodes in it that a reboot has ended.
pub type Earlier = (State, Vec<Episode>);

fn describe(verb: &str, directory: &Path, error: &Error) -> Printable {
    let remedy = match error {
        Error::Contents(file::Error::Newer(_)) => ". Use a newer busymount, or remove the file",
        Error::Locked => ". Give each its own --state.directory",
        _ => "",
    };
    let path = directory.join(NAME);
    printable(format!("cannot {verb} {}: {error}{remedy}", path.display()))
}

/// For a command: the file as it is, if there is one.
pub fn read(directory: &Path) -> anyhow::Result<Option<Saved>> {
    let path = directory.to_owned();
    let read = deadline::before(Instant::now() + PATIENCE, move || directory::read(&path));
    (read.unwrap_or(Err(Error::Hung)))
        .map_err(|error| anyhow::anyhow!(describe("read", directory, &error).to_string()))
}

/// This boot, and this moment.
pub fn stamp() -> Stamp {
    Stamp {
        boot_id: kernel::boot_id(),
        clock: kernel::clock(),
    }
}

/// Dropping it ends the thread, which lifts the lock.
pub struct Store {
    directory: PathBuf,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    slot: Mutex<Slot>,
    changed: Condvar,
}

#[derive(Default)]
struct Slot {
    /// From the file, until the agent takes it.
    earlier: Option<Saved>,
    /// Whether the first try to read the file is over.
    has_tried: bool,
    next: Option<Write>,
    busy_since: Option<Instant>,
    problem: Option<Printable>,
    is_dropped: bool,
}

struct Write {
    body: Result<Body, file::Error>,
    stamp: Stamp,
    even_if_same: bool,
}

impl Shared {
    fn slot(&self) -> MutexGuard<'_, Slot> {
        self.slot.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut Slot)) {
        change(&mut self.slot());
        self.changed.notify_all();
    }

    fn wait_until(
        &self,
        limit: Duration,
        is_ready: impl Fn(&Slot) -> bool,
    ) -> MutexGuard<'_, Slot> {
        let waited = self
            .changed
            .wait_timeout_while(self.slot(), limit, |slot| !is_ready(slot));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

impl Store {
    pub fn start(directory: PathBuf) -> io::Result<Self> {
        let shared = Arc::<Shared>::default();
        let writer = Writer {
            directory: Directory::new(directory.clone()),
            shared: shared.clone(),
            is_read: false,
            written: None,
        };
        thread::Builder::new().name("state".into()).spawn(|| {
            privileges::keep_only(privileges::TO_WRITE_FILES);
            writer.run();
        })?;
        Ok(Self { directory, shared })
    }

    /// What an earlier agent left, if it can be read soon.
    pub fn wait_for_earlier(&self) -> Option<Earlier> {
        drop(
            self.shared
                .wait_until(LOCK_PATIENCE + PATIENCE, |slot| slot.has_tried),
        );
        self.take_earlier()
    }

    /// The same, without waiting. It is given once.
    pub fn take_earlier(&self) -> Option<Earlier> {
        let mut slot = self.shared.slot();
        let saved = slot.earlier.take()?;
        // That was put together without it.
        slot.next = None;
        drop(slot);
        Some(saved.resume(&stamp()))
    }

    /// Has it written soon. A state that the file has already is not, unless `even_if_same`.
    pub fn save(&self, state: State, even_if_same: bool) {
        let write = Write {
            body: Body::of(state),
            stamp: stamp(),
            even_if_same,
        };
        self.shared.change(|slot| slot.next = Some(write));
    }

    /// Or until that has failed, or the disk counts as hung.
    pub fn wait_until_written(&self) {
        if self.problem().is_none() {
            let is_over = |slot: &Slot| {
                slot.next.is_none() && slot.busy_since.is_none() || slot.problem.is_some()
            };
            drop(self.shared.wait_until(PATIENCE, is_over));
        }
    }

    /// Why the state is not being saved.
    pub fn problem(&self) -> Option<Printable> {
        let slot = self.shared.slot();
        let is_hung = slot
            .busy_since
            .is_some_and(|since| since.elapsed() >= PATIENCE);
        let verb = if slot.has_tried { "write" } else { "read" };
        let hung = is_hung.then(|| describe(verb, &self.directory, &Error::Hung));
        hung.or_else(|| slot.problem.clone())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.shared.change(|slot| slot.is_dropped = true);
    }
}

struct Writer {
    directory: Directory,
    shared: Arc<Shared>,
    /// Whether the file may be written over: it has been read, or there is none.
    is_read: bool,
    written: Option<Body>,
}

impl Writer {
    fn run(mut self) {
        keep_own_descriptors();
        let started = Instant::now();
        self.shared
            .change(|slot| slot.busy_since = Some(started + LOCK_PATIENCE));
        while matches!(self.directory.lock(), Err(Error::Locked))
            && started.elapsed() < LOCK_PATIENCE
        {
            thread::sleep(Duration::from_millis(100));
        }
        let mut unwritten = None;
        loop {
            let problem = self.step(&mut unwritten).err();
            self.shared.change(|slot| {
                (slot.problem, slot.busy_since, slot.has_tried) = (problem, None, true);
            });
            let has_work =
                |slot: &Slot| slot.next.is_some() && slot.earlier.is_none() || slot.is_dropped;
            let mut slot = self.shared.wait_until(RETRY, has_work);
            if slot.is_dropped {
                return;
            }
            if slot.earlier.is_none() {
                unwritten = slot.next.take().or(unwritten);
            }
            slot.busy_since = Some(Instant::now());
        }
    }

    fn step(&mut self, unwritten: &mut Option<Write>) -> Result<(), Printable> {
        let path = self.directory.path.clone();
        if !self.is_read {
            let earlier = self
                .read()
                .map_err(|error| describe("read", &path, &error))?;
            self.is_read = true;
            if earlier.is_some() {
                // What waits to be written lacks the file's episodes.
                *unwritten = None;
                self.shared.change(|slot| slot.earlier = earlier);
            }
        }
        self.write(unwritten)
            .map_err(|error| describe("write", &path, &error))
    }

    fn read(&mut self) -> Result<Option<Saved>, Error> {
        match directory::read(&self.directory.path) {
            Err(error @ Error::Contents(file::Error::Damaged(_) | file::Error::TooLarge)) => {
                let problem = describe("read", &self.directory.path, &error);
                self.directory.set_aside().map_err(|_| error)?;
                tracing::warn!(
                    event = "state_damaged",
                    "{problem}. It is kept as {DAMAGED}, and a new history is started"
                );
                Ok(None)
            }
            read => read,
        }
    }

    fn write(&mut self, unwritten: &mut Option<Write>) -> Result<(), Error> {
        self.directory.lock()?;
        if unwritten.is_none() && !self.directory.has_file() {
            *unwritten = self.written.take().map(|body| Write {
                body: Ok(body),
                stamp: stamp(),
                even_if_same: true,
            });
        }
        let Some(write) = unwritten else {
            return Ok(());
        };
        let body = write.body.as_ref().map_err(Clone::clone)?;
        if write.even_if_same || self.written.as_ref() != Some(body) || !self.directory.has_file() {
            self.directory.write(&body.stamped(write.stamp.clone())?)?;
        }
        self.written = unwritten.take().and_then(|write| write.body.ok());
        Ok(())
    }
}

/// A thread that hangs on a disk outlives `kill -9`. If it shared the process's descriptors, it
/// would keep the port, the socket and the probes from the next agent.
fn keep_own_descriptors() {
    // SAFETY: the kernel gives this thread a table of its own, and closes all but the standard
    // streams in that alone. The thread has not opened any, and never uses another thread's.
    let result = unsafe {
        libc::syscall(
            libc::SYS_close_range,
            3,
            libc::c_uint::MAX,
            libc::CLOSE_RANGE_UNSHARE,
        )
    };
    if result != 0 {
        tracing::debug!(error = %io::Error::last_os_error(), "the state's thread shares its descriptors");
    }
}

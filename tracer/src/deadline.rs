//! Work that may block for ever, such as a path lookup on a node with a dead filesystem.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

/// A thread that never comes back cannot be killed, so only this many may be out at once.
const MAX_THREADS: usize = 16;

static THREADS: AtomicUsize = AtomicUsize::new(0);

/// The work had not finished in time, or too much earlier work never has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a filesystem did not answer in time")]
pub struct Late;

struct Slot;

impl Drop for Slot {
    fn drop(&mut self) {
        THREADS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Runs `work` on a thread of its own, and abandons it at the deadline.
pub fn before<T: Send + 'static>(
    deadline: Instant,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Late> {
    let time_left = deadline
        .checked_duration_since(Instant::now())
        .ok_or(Late)?;
    let already_out = THREADS.fetch_add(1, Ordering::Relaxed);
    let slot = Slot;
    if already_out >= MAX_THREADS {
        tracing::debug!("{already_out} look-ups have not come back, so no more is made");
        return Err(Late);
    }
    let (sender, result) = mpsc::sync_channel(1);
    thread::Builder::new()
        .name("lookup".into())
        .spawn(move || {
            let value = work();
            drop(slot);
            // Nobody listens once the deadline has passed.
            let _ = sender.send(value);
        })
        .inspect_err(|error| tracing::debug!(%error, "cannot start a look-up"))
        .map_err(|_| Late)?;
    result.recv_timeout(time_left).map_err(|_| Late)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn blocked_work_is_abandoned() {
        let (_never, blocked) = mpsc::channel::<()>();
        let soon = Instant::now() + Duration::from_millis(20);
        assert_eq!(before(soon, move || blocked.recv()), Err(Late));
        assert_eq!(before(soon + Duration::from_mins(1), || 7), Ok(7));
    }
}

//! Waiting for conditions. A guest's speed varies too much for any fixed pause.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

/// Far more than anything takes, even on a busy host.
const PATIENCE: Duration = Duration::from_mins(1);

/// Waits until `condition` holds. `what` completes "waited for …".
#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    within(PATIENCE, what, condition);
}

/// Like [`eventually`], for where the time is part of the promise.
#[track_caller]
pub fn within(limit: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    poll(limit, what, || condition().then_some(()));
}

/// Waits until `attempt` has something to return.
#[track_caller]
pub fn wait_for<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    poll(PATIENCE, what, attempt)
}

/// Asserts that `condition` keeps holding for `period`. `what` completes "expected …".
#[track_caller]
pub fn throughout(period: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        let last_time = start.elapsed() >= period;
        assert!(condition(), "expected {what} throughout {period:?}");
        if last_time {
            return;
        }
        sleep(Duration::from_millis(250));
    }
}

#[track_caller]
fn poll<T>(limit: Duration, what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        let waited = start.elapsed();
        assert!(waited < limit, "waited {limit:?} in vain for {what}");
        // Polling competes with what it waits for, on the guest's one CPU.
        sleep((waited / 4).clamp(Duration::from_millis(20), Duration::from_millis(250)));
    }
}

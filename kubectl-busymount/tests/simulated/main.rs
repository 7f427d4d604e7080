//! The plugin against a simulated API server and agents: for the sizes, versions and failures that
//! one guest cannot have. `tests/tests/cluster` runs it against the real ones.

#![cfg(target_os = "linux")]

mod cluster;
mod events;
mod fleet;
mod release;
mod server;
mod upgrade;

use std::time::{Duration, Instant};

#[track_caller]
fn expect(text: &str, words: &str) {
    assert!(text.contains(words), "expected {words:?} in:\n{text}");
}

#[track_caller]
fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(
            started.elapsed() < Duration::from_mins(2),
            "waited in vain for {what}"
        );
        std::thread::sleep(Duration::from_millis(20));
    }
}

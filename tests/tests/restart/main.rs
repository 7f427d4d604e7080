//! A restart, a lost event or a disk that fails may cost history. None may change a verdict.

mod disks;
mod incidents;
mod takeover;
mod verdicts;
mod whole_node;

use scenarios::{Agent, Basis, State, Volume, eventually, why};
use serde_json::Value;

fn verdict(volume: &Volume) -> (State, Basis) {
    let report = why(volume);
    (report.state, report.basis)
}

/// Lets the volume's flush fail on a private copy, which then goes.
fn have_an_episode(agent: &Agent, volume: &Volume) {
    let before = agent.events("resolved").len();
    let holder = volume.leak();
    volume.flush().expect_busy();
    assert_eq!(agent.why(volume).state, State::Blocked);
    drop(holder);
    eventually("the episode to end", || {
        agent.events("resolved").len() > before
    });
    volume.mount();
}

fn seconds(episode: &Value) -> f64 {
    episode["duration_seconds"].as_f64().unwrap()
}

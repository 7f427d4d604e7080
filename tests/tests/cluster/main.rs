//! `kubectl busymount`, under a real API server, controller manager, scheduler and kubelet.

mod database;
mod drain;
mod iscsi;
mod messages;
mod policy;
mod stage;
mod terminating;

use scenarios::{Outcome, try_sh};

/// The guest. The cluster's other node is an object alone.
const NODE: &str = "localhost";
const OTHER_NODE: &str = "other";

/// As someone who has that role of the chart's, and no other right.
#[track_caller]
fn plugin(role: &str, arguments: &str) -> Outcome {
    let outcome = try_sh(format!(
        "kubectl-busymount --as {role} --request-timeout 2m {arguments}"
    ));
    println!("{outcome}");
    outcome
}

/// The first command in the text that starts with `start` and ends with `end`.
#[track_caller]
fn advised(outcome: &Outcome, start: &str, end: &str) -> String {
    let mut lines = outcome.stdout.lines().map(str::trim);
    let found = lines.find(|line| line.starts_with(start) && line.ends_with(end));
    found.expect("it should be advised").to_owned()
}

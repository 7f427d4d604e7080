//! The facts that a scenario has seen, and their comparison with those that are pinned.

use std::collections::BTreeSet;

use scenarios::{Agent, Outcome, busymount};
use serde_json::Value;

use crate::facts;

#[derive(Default)]
pub struct Seen(BTreeSet<String>);

impl Seen {
    pub fn add(&mut self, fact: impl Into<String>) {
        self.0.insert(fact.into());
    }

    pub fn add_if(&mut self, holds: bool, fact: &str) {
        if holds {
            self.add(fact);
        }
    }

    /// `case` is the command and its situation, as in `check leaked`.
    pub fn exit(&mut self, case: &str, outcome: &Outcome) {
        self.add(format!("exit {case} {}", outcome.code));
    }

    /// Runs a command with `--json`, for its exit code in this situation and for its fields.
    #[track_caller]
    pub fn ask(&mut self, situation: &str, arguments: &[&str]) -> Value {
        let outcome = busymount(&[arguments, &["--json"]].concat());
        let command = arguments[0];
        self.exit(&format!("{command} {situation}"), &outcome);
        let answer = serde_json::from_str(&outcome.stdout);
        let answer = answer.unwrap_or_else(|_| panic!("expected JSON, got {outcome}"));
        self.json(command, &answer);
        answer
    }

    pub fn json(&mut self, command: &str, answer: &Value) {
        self.0
            .extend(facts::json(&format!("json {command}"), answer));
    }

    /// The records that the agent has logged so far.
    #[track_caller]
    pub fn log(&mut self, agent: &Agent) {
        for record in agent.records() {
            if let Some(event) = record["event"].as_str() {
                self.0.extend(facts::json(&format!("log {event}"), &record));
            }
        }
    }

    /// A scrape, once the agent exports a series of `name` with `labels`.
    #[track_caller]
    pub fn metrics_with(&mut self, agent: &Agent, name: &str, labels: &[(&str, &str)]) {
        agent.metrics_with(name, labels);
        self.0.extend(facts::metrics(&agent.get("/metrics").1));
    }

    /// Asserts that every line of these lists has been seen, but for blank ones and comments.
    #[track_caller]
    pub fn expect(self, lists: &[&str]) {
        let lines = lists.iter().flat_map(|list| list.lines());
        let pinned: BTreeSet<_> = lines
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(str::to_owned)
            .collect();
        for fact in self.0.difference(&pinned) {
            println!("not pinned here: {fact}");
        }
        let missing: Vec<_> = pinned.difference(&self.0).map(String::as_str).collect();
        assert!(
            missing.is_empty(),
            "released, and no longer seen:\n{}",
            missing.join("\n")
        );
    }
}

//! Runs one suite on one kernel. A failed scenario may leave anything behind, so those after it
//! get a new guest.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::Value;
use tempfile::TempDir;

use super::suites::Suite;
use crate::{
    cargo::Programs,
    guest::{Guest, kernel::Kernel},
    host::step,
};

const BOOT_DEADLINE: Duration = Duration::from_mins(4);

pub struct Job {
    pub suite: &'static Suite,
    pub kernel: Kernel,
    /// Those that have yet to finish, in the order that they run.
    pub scenarios: VecDeque<String>,
    pub overlay: Arc<TempDir>,
}

#[derive(Default)]
pub struct Tally {
    pub passed: usize,
    pub failed: Vec<String>,
}

impl FromIterator<Self> for Tally {
    fn from_iter<I: IntoIterator<Item = Self>>(tallies: I) -> Self {
        tallies.into_iter().fold(Self::default(), |mut sum, tally| {
            sum.passed += tally.passed;
            sum.failed.extend(tally.failed);
            sum
        })
    }
}

/// What one guest has done so far.
#[derive(Default)]
struct Progress {
    verbose: bool,
    /// When the scenario at the front of the queue started, if it has.
    started: Option<Instant>,
    output: Vec<String>,
    tally: Tally,
}

impl Job {
    pub fn run(mut self, verbose: bool) -> Tally {
        let start = Instant::now();
        let mut progress = Progress {
            verbose,
            ..Progress::default()
        };
        while !self.scenarios.is_empty() {
            let Err(error) = self.run_guest(&mut progress) else {
                break;
            };
            let output = std::mem::take(&mut progress.output).join("\n    ");
            let (title, took) = if let Some(started) = progress.started.take() {
                (self.next_title(), started.elapsed())
            } else {
                // No scenario is to blame, so a new guest would fare no better.
                while !self.scenarios.is_empty() {
                    let title = self.next_title();
                    progress.tally.failed.push(format!("{title} (not run)"));
                }
                (self.title("(the guest)"), start.elapsed())
            };
            let took = took.as_secs_f32();
            println!("FAIL {took:5.1}s  {title}\n    {output}\n    {error:#}");
            progress.tally.failed.push(title);
        }
        let (suite, kernel, took) = (self.suite.name, self.kernel, start.elapsed().as_secs());
        step(format_args!("{suite} took {took} s on Linux {kernel}"));
        progress.tally
    }

    /// Runs the remaining scenarios in a new guest, up to the first that fails.
    fn run_guest(&mut self, progress: &mut Progress) -> Result<()> {
        // libtest's JSON is unstable, and is the only form that says when a test starts.
        let script = format!(
            "RUSTC_BOOTSTRAP=1 {} -Zunstable-options --format=json --test-threads=1 \
             --nocapture --exact {}",
            Programs::suite_name(self.suite.name),
            self.scenarios.make_contiguous().join(" ")
        );
        let machine = self.suite.machine;
        let guest = machine.boot(self.kernel, self.overlay.path(), &script)?;
        self.follow(&guest, progress)?;
        let status = guest.finish(|_| {})?;
        ensure!(
            status == 0 && self.scenarios.is_empty(),
            "the suite ended early, with status {status}"
        );
        Ok(())
    }

    fn follow(&mut self, guest: &Guest, progress: &mut Progress) -> Result<()> {
        let mut deadline = Instant::now() + BOOT_DEADLINE;
        while let Some(line) = guest.line_before(deadline)? {
            let (text, event) = split_event(&line);
            if !text.is_empty() {
                if progress.verbose {
                    println!("    {text}");
                } else {
                    progress.output.push(text.to_owned());
                }
            }
            if event["type"] != "test" {
                continue;
            }
            ensure!(
                self.scenarios
                    .front()
                    .is_some_and(|next| event["name"] == **next),
                "out of turn: {event}"
            );
            match event["event"].as_str() {
                Some("started") => {
                    progress.started = Some(Instant::now());
                    deadline = Instant::now() + self.suite.scenario_deadline;
                }
                Some("ok") => {
                    let started = progress.started.take();
                    let took = started.ok_or(anyhow!("never started: {event}"))?.elapsed();
                    println!("ok   {:5.1}s  {}", took.as_secs_f32(), self.next_title());
                    progress.tally.passed += 1;
                    progress.output.clear();
                    deadline = Instant::now() + BOOT_DEADLINE;
                }
                // libtest's own warning after a minute.
                Some("timeout") => {}
                outcome => bail!("the scenario {}", outcome.unwrap_or("has no outcome")),
            }
        }
        Ok(())
    }

    /// Takes the scenario at the front off the queue.
    fn next_title(&mut self) -> String {
        let scenario = self.scenarios.pop_front().unwrap_or_default();
        self.title(&scenario)
    }

    fn title(&self, scenario: &str) -> String {
        format!("{:<10} {} {scenario}", self.kernel, self.suite.name)
    }
}

/// Parts a line into what the scenario printed and libtest's event, which may follow it unbroken.
fn split_event(line: &str) -> (&str, Value) {
    line.rfind(r#"{ "type": ""#)
        .and_then(|at| Some((&line[..at], serde_json::from_str(&line[at..]).ok()?)))
        .unwrap_or((line, Value::Null))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_found_after_output_with_no_newline() {
        let (text, event) = split_event(r#"50%{ "type": "test", "name": "a", "event": "ok" }"#);
        assert_eq!((text, &event["event"]), ("50%", &Value::from("ok")));
    }

    #[test]
    fn other_json_is_output() {
        let record = r#"{"type":"test","event":"ok"}"#;
        assert_eq!(split_event(record), (record, Value::Null));
    }
}

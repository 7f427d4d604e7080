//! `busymount trace --json`, running beside a scenario.

use std::fs;

use scenarios::{Process, Scratch, Signal, eventually};
use serde_json::Value;

use crate::seen::Seen;

pub struct Trace {
    process: Process,
    output: String,
}

impl Trace {
    pub fn start(arguments: &str) -> Self {
        let output = Scratch::new().write("output", "");
        let process = Process::spawn(format!(
            "exec busymount trace --json {arguments} >{output} 2>{output}.errors"
        ));
        eventually("trace to be ready", || {
            fs::read_to_string(format!("{output}.errors")).is_ok_and(|text| text.contains("ready"))
        });
        Self { process, output }
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Waits for a line with this `event` and any `result` given, and adds all lines so far.
    #[track_caller]
    pub fn until(&self, event: &str, result: Option<&str>, seen: &mut Seen) {
        let mut read = 0;
        eventually(&format!("trace to show {event} {result:?}"), || {
            let text = fs::read_to_string(&self.output).unwrap();
            let finished = text.rfind('\n').map_or(0, |last| last + 1);
            let mut found = false;
            for line in text[read..finished].lines() {
                let line: Value = serde_json::from_str(line).unwrap();
                let name = line["event"].as_str().expect("each line has an event");
                seen.json(&format!("trace {name}"), &line);
                found |= name == event && result.is_none_or(|result| line["result"] == result);
            }
            read = finished;
            found
        });
    }
}

//! `busymount snapshot`, and answers from its file.

use std::fmt;

use serde_json::Value;

use crate::{Outcome, Report, Scratch, quote, sh, try_sh};

/// A saved snapshot.
pub struct Snapshot(String);

impl Snapshot {
    /// `arguments` are words of a script.
    #[track_caller]
    pub fn take(arguments: &str) -> Self {
        let file = Scratch::new().write("snapshot.json", "");
        sh(format!("busymount snapshot {arguments} >{file}"));
        Self(file)
    }

    pub fn path(&self) -> &str {
        &self.0
    }

    /// Runs a command on it as a user without privileges, who can see nothing of the node.
    pub fn ask(&self, arguments: &str) -> Outcome {
        try_sh(format!(
            "exec setpriv --reuid 65534 --clear-groups busymount {arguments} --from - <{}",
            self.0
        ))
    }
}

/// Asserts that a snapshot taken now gives the report that `why` has just given.
#[track_caller]
pub fn expect_same_from_snapshot(device: impl fmt::Display, live: &Report) {
    let device = quote(&device.to_string());
    let snapshot = Snapshot::take(&device);
    let replayed = snapshot.ask(&format!("why {device} --json"));
    let json = serde_json::from_str(&replayed.stdout).unwrap_or_else(|_| panic!("{replayed}"));
    assert_eq!(without_times(json), without_times(live.json.clone()));
}

/// Each census has a time of its own, and turns earlier ones into wall-clock times anew.
pub fn without_times(json: Value) -> Value {
    let is_time = |word: &&str| {
        word.matches(':').count() == 2 && word.starts_with(|c: char| c.is_ascii_digit())
    };
    match json {
        Value::String(text) => text
            .split(' ')
            .filter(|word| !is_time(word))
            .collect::<Vec<_>>()
            .join(" ")
            .into(),
        Value::Array(items) => items.into_iter().map(without_times).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(name, value)| (name, without_times(value)))
            .collect(),
        other => other,
    }
}

//! What `kubectl busymount` and an agent say on the reports port: one line of JSON each way.
//!
//! The two are upgraded apart, so nothing here is renamed or taken away, and a new field has a default.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::episode::Episode;
use crate::overview::Overview;
use crate::{Printable, Report, State, Volume};

/// None of these changes anything.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "ask", rename_all = "snake_case")]
pub enum Question {
    /// It takes no census, so it may be asked often.
    Status,
    Why {
        target: String,
        all: bool,
    },
    /// As `check --all`.
    Check,
    /// As `list`.
    Volumes,
    History {
        target: Option<String>,
    },
    Snapshot {
        targets: Vec<String>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Status {
        /// How many devices and filesystems the metrics call blocked or leaked.
        stuck: usize,
    },
    Report(Box<Report>),
    Check(Overview),
    Volumes {
        volumes: Vec<(Volume, State)>,
        /// Why there may be more.
        gaps: Vec<Printable>,
    },
    History {
        episodes: Vec<Episode>,
        since: Option<Timestamp>,
    },
    /// The file, which is one line too, follows.
    Snapshot {
        #[serde(skip)]
        file: Vec<u8>,
    },
    /// The node has nothing of that name.
    Absent(Printable),
    Failed(Printable),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_that_has_been_released_is_still_understood() {
        for line in [
            r#"{"ask":"status"}"#,
            r#"{"ask":"why","target":"pv/data","all":false}"#,
            r#"{"ask":"check"}"#,
            r#"{"ask":"volumes"}"#,
            r#"{"ask":"history","target":null}"#,
            r#"{"ask":"snapshot","targets":["pv/data"]}"#,
        ] {
            let question: Question = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::to_string(&question).unwrap(), line);
        }
        for line in [
            r#"{"status":{"stuck":1}}"#,
            r#"{"volumes":{"volumes":[[{"persistentvolume":"data"},"in_use"]],"gaps":[]}}"#,
            r#"{"check":{"findings":[],"culprits":[],"gaps":[]}}"#,
            r#"{"history":{"episodes":[],"since":null}}"#,
            r#"{"snapshot":{}}"#,
            r#"{"absent":"no such volume"}"#,
            r#"{"failed":"try again"}"#,
        ] {
            let reply: Reply = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::to_string(&reply).unwrap(), line);
        }
    }
}

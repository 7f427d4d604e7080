//! One spell of a device being stuck, as the log and `busymount history` tell it.

use jiff::Timestamp;
use serde::Serialize;

use crate::diagnosis::report::{Actor, Device};
use crate::diagnosis::{HolderSummary, State};
use crate::identity::Volume;

#[derive(Clone, Debug, Serialize)]
pub struct Episode {
    /// Shared by its `stuck` and `resolved` records in the log.
    pub id: String,
    pub device: Device,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<Volume>,
    /// The worst that it came to.
    pub state: State,
    pub started: Timestamp,
    /// `None` while it lasts.
    pub ended: Option<Timestamp>,
    pub outcome: Option<Outcome>,
    pub duration_seconds: f64,
    /// How many removals failed.
    pub attempts: u32,
    /// All that held it at some time.
    pub holders: Vec<HolderSummary>,
    /// The task in which the filesystem ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released: Option<Actor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Outcome {
    /// Its holders let go.
    Freed,
    /// It is gone.
    Removed,
    /// It is held in the ordinary way again, or nobody has tried to remove it for a while.
    InUse,
}

impl From<Outcome> for &str {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Freed => "freed",
            Outcome::Removed => "removed",
            Outcome::InUse => "in_use",
        }
    }
}

//! One spell of a device being stuck, as the log and `busymount history` tell it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::diagnosis::HolderSummary;
use crate::report::{Actor, Device};
use crate::{Printable, State, Volume};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Episode {
    /// Shared by its `stuck` and `resolved` records in the log.
    pub id: Printable,
    pub device: Device,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<Volume>,
    /// The worst that it came to.
    pub state: State,
    pub started: Timestamp,
    /// `None` while it lasts.
    pub ended: Option<Timestamp>,
    pub outcome: Option<Ending>,
    pub duration_seconds: f64,
    /// How many removals failed.
    pub attempts: u32,
    /// All that held it at some time.
    pub holders: Vec<HolderSummary>,
    /// The task in which the filesystem ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released: Option<Actor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Ending {
    /// Its holders let go.
    Freed,
    /// It is gone.
    Removed,
    /// It is held in the ordinary way again, or nobody has tried to remove it for a while.
    InUse,
}

impl Episode {
    pub fn duration(&self) -> std::time::Duration {
        std::time::Duration::try_from_secs_f64(self.duration_seconds).unwrap_or_default()
    }
}

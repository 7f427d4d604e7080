//! The state as a file: a line of JSON that says what and from when it is, and a line with the rest.

use serde::{Deserialize, Serialize};

use super::{Live, State};
use crate::episode::Episode;
use crate::{Clock, ObjectId, Printable};

const FORMAT: &str = "busymount-state";
/// Raised when an older busymount would draw a wrong conclusion from a new file.
pub const VERSION: u64 = 2;
pub const MAX_BYTES: usize = 8 << 20;
const START: &[u8] = br#"{"format":"busymount-state""#;
const MAX_HEADER: usize = 1024;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("it has format version {0}, and this busymount reads versions up to {VERSION}")]
    Newer(u64),
    #[error("it is larger than a state file may be ({} MiB)", MAX_BYTES >> 20)]
    TooLarge,
    #[error("it is not a busymount state file")]
    Foreign,
    #[error("it is damaged: {0}")]
    Damaged(Printable),
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        // The message can quote the file.
        Self::Damaged(Printable::within(error.to_string().as_bytes(), 200))
    }
}

/// The part of the first line that no version may change.
#[derive(Serialize, Deserialize)]
struct Format {
    format: String,
    version: u64,
}

/// In which boot, and when, a file was written.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stamp {
    pub boot_id: Printable,
    pub clock: Clock,
}

#[derive(Serialize, Deserialize)]
struct Header {
    #[serde(flatten)]
    format: Format,
    #[serde(flatten)]
    stamp: Stamp,
}

/// The second line. It stays the same while nothing happens.
#[derive(PartialEq, Eq)]
pub struct Body(Vec<u8>);

impl Body {
    /// Kernel addresses become serial numbers. What does not fit is left out: first all about
    /// single mounts and namespaces, then the oldest episodes.
    pub fn of(mut state: State) -> Result<Self, Error> {
        loop {
            let line = ObjectId::renumbered(|| serde_json::to_vec(&state))?;
            if line.len() + MAX_HEADER <= MAX_BYTES {
                return Ok(Self(line));
            }
            let Live { history, marks, .. } = &mut state.live;
            if history.mounts.len() + history.namespaces.len() + marks.mounts.len() > 0 {
                history.mounts.clear();
                history.namespaces.clear();
                marks.mounts.clear();
            } else if !state.episodes.shed() {
                return Err(Error::TooLarge);
            }
        }
    }

    /// The whole file.
    pub fn stamped(&self, stamp: Stamp) -> Result<Vec<u8>, Error> {
        let format = Format {
            format: FORMAT.into(),
            version: VERSION,
        };
        let header = serde_json::to_vec(&Header { format, stamp })?;
        Ok([&header[..], b"\n", &self.0, b"\n"].concat())
    }
}

/// A file that has been read.
#[derive(Debug)]
pub struct Saved {
    pub stamp: Stamp,
    state: State,
}

pub fn read(bytes: &[u8]) -> Result<Saved, Error> {
    let values = || serde_json::Deserializer::from_slice(bytes);
    let Format { format, version } = match Format::deserialize(&mut values()) {
        Err(error) if error.is_data() && !bytes.starts_with(START) => return Err(Error::Foreign),
        read => read?,
    };
    if format != FORMAT {
        return Err(Error::Foreign);
    } else if version > VERSION {
        return Err(Error::Newer(version));
    } else if bytes.len() > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    let mut values = values();
    let Header { stamp, .. } = Header::deserialize(&mut values)?;
    let state = State::deserialize(&mut values)?;
    values.end()?;
    Ok(Saved { stamp, state })
}

impl Saved {
    /// What still holds at `now`, and the episodes that a reboot has ended.
    pub fn resume(self, now: &Stamp) -> (State, Vec<Episode>) {
        let Self { stamp, mut state } = self;
        let is_same_boot = !now.boot_id.is_empty()
            && stamp.boot_id == now.boot_id
            && stamp.clock.boot <= now.clock.boot;
        let ended = state.episodes.resume(stamp.clock, is_same_boot);
        if !is_same_boot {
            state.live = Live::default();
        }
        (state, ended)
    }
}

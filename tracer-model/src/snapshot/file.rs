//! A snapshot as a file: one JSON object, with `format` and `version` first.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use super::Snapshot;
use crate::{ObjectId, Printable};

const FORMAT: &str = "busymount-snapshot";
/// Raised when an older busymount would draw a wrong conclusion from a new file, or call it damaged.
pub const VERSION: u64 = 2;
/// Room for over 100,000 mounts, and for the agent to write it within its pod's memory limit.
pub const MAX_BYTES: usize = 32 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is empty")]
    Empty,
    #[error("it is larger than a snapshot may be ({} MiB)", MAX_BYTES >> 20)]
    TooLarge,
    #[error(
        "it is not a busymount snapshot. `busymount snapshot` writes one; unpack it first if it is compressed"
    )]
    Foreign,
    #[error("it is cut short. Copy it again, or take a new one")]
    Cut,
    #[error(
        "it has format version {0}, and this busymount reads versions up to {VERSION}. Use a newer busymount"
    )]
    Newer(u64),
    #[error("it is damaged: {0}")]
    Damaged(Printable),
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        // The message can quote the file.
        Self::Damaged(Printable::within(error.to_string().as_bytes(), 200))
    }
}

#[derive(Serialize)]
struct Written<'a> {
    format: &'a str,
    version: u64,
    #[serde(flatten)]
    snapshot: &'a Snapshot,
}

#[derive(Deserialize)]
struct Header {
    format: String,
    version: u64,
}

/// One line. Kernel addresses become serial numbers.
pub fn write(snapshot: &Snapshot) -> Result<Vec<u8>, Error> {
    let written = Written {
        format: FORMAT,
        version: VERSION,
        snapshot,
    };
    let mut file = Bounded(Vec::new());
    match ObjectId::renumbered(|| serde_json::to_writer(&mut file, &written)) {
        Err(error) if error.is_io() => return Err(Error::TooLarge),
        written => written?,
    }
    file.0.push(b'\n');
    Ok(file.0)
}

/// Refuses the write that would leave no room for the line's end.
struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() >= MAX_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn read(bytes: &[u8]) -> Result<Snapshot, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    // PowerShell saves a command's output as UTF-16, and some editors add a byte order mark.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let header = match serde_json::from_str::<Header>(&text) {
        Ok(header) if header.format == FORMAT => header,
        Err(_) if text.trim().is_empty() => return Err(Error::Empty),
        Err(error) if error.is_eof() => return Err(Error::Cut),
        Err(error) if text.contains(FORMAT) => return Err(error.into()),
        _ => return Err(Error::Foreign),
    };
    if header.version > VERSION {
        return Err(Error::Newer(header.version));
    }
    Ok(serde_json::from_str(&text)?)
}

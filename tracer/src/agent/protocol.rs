//! What the commands and the agent say to each other: a line of JSON each way, after a greeting.
//!
//! Both ends are one version of one program, so nothing here is a promise to users.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::deadline;
use crate::diagnosis::Detail;
use crate::export::json_line;
use crate::inspector::DeviceQuery;
use crate::text::{printable, shortened};

pub const DEFAULT_SOCKET: &str = "/run/busymount/agent.sock";
pub(super) const GREETING: &str = concat!("busymount ", env!("CARGO_PKG_VERSION"), "\n");
pub(super) const MAX_REQUEST: u64 = 1 << 20;
const MAX_ANSWER: u64 = 256 << 20;
/// The greeting waits for no census, so an agent that misses this is stopped or starved.
const GREETING_PATIENCE: Duration = Duration::from_millis(1500);
pub(super) const ANSWER_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Why {
        device: DeviceQuery,
        detail: Detail,
        json: bool,
    },
    Check {
        at_risk: bool,
        json: bool,
    },
    History {
        device: Option<DeviceQuery>,
        json: bool,
    },
    /// Answered with a [`Witness`](crate::diagnosis::plan::Witness), as JSON.
    Witness {
        device: Option<DeviceQuery>,
    },
    /// Has the agent log what `release` did, where it outlives the terminal.
    Released {
        device: String,
        actions: Vec<String>,
    },
}

/// What the command is to print, and its exit code. With code 2 the text is an error.
#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    pub code: u8,
    pub text: String,
}

impl Answer {
    pub fn new(found_trouble: bool, text: String) -> Self {
        Self {
            code: found_trouble.into(),
            text,
        }
    }

    pub fn error(error: impl std::fmt::Display) -> Self {
        Self {
            code: 2,
            text: error.to_string(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum NoAgent {
    #[error("no agent is listening")]
    Absent,
    #[error("only root may ask the agent")]
    Denied,
    #[error("the agent does not answer")]
    Silent,
    #[error("the agent is of another version ({0})")]
    OtherVersion(String),
}

impl From<io::Error> for NoAgent {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::PermissionDenied => Self::Denied,
            io::ErrorKind::NotFound
            | io::ErrorKind::ConnectionRefused
            | io::ErrorKind::InvalidInput => Self::Absent,
            _ => Self::Silent,
        }
    }
}

/// Connects, and waits for the greeting.
pub(super) fn call(socket: &Path) -> Result<BufReader<UnixStream>, NoAgent> {
    let socket = socket.to_owned();
    let greeted = move || {
        let mut agent = BufReader::new(UnixStream::connect(socket)?);
        let mut greeting = Vec::new();
        agent.by_ref().take(80).read_until(b'\n', &mut greeting)?;
        match greeting.trim_ascii_end() {
            _ if greeting == GREETING.as_bytes() => Ok(agent),
            b"" => Err(NoAgent::Silent),
            other => Err(NoAgent::OtherVersion(shortened(&printable(other), 40))),
        }
    };
    // Connecting has no timeout of its own, and waits for ever behind a full backlog.
    deadline::before(Instant::now() + GREETING_PATIENCE, greeted).map_err(|_| NoAgent::Silent)?
}

pub fn ask(socket: &Path, request: &Request) -> Result<Answer, NoAgent> {
    let mut agent = call(socket)?;
    agent.get_ref().set_read_timeout(Some(ANSWER_PATIENCE))?;
    agent.get_ref().set_write_timeout(Some(ANSWER_PATIENCE))?;
    agent
        .get_mut()
        .write_all((json_line(request) + "\n").as_bytes())?;
    let mut answer = Vec::new();
    agent.take(MAX_ANSWER).read_to_end(&mut answer)?;
    serde_json::from_slice(&answer).map_err(|_| NoAgent::Silent)
}

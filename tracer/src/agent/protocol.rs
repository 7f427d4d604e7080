//! What the commands and the agent say to each other: a line of JSON each way, after a greeting.
//!
//! The agent answers with data, and the command renders it. Both ends are one version of one
//! program, so nothing here is a promise to users.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tracer_model::census::NodeNamespace;
use tracer_model::episode::Episode;
use tracer_model::list::List;
use tracer_model::report::Holder;
use tracer_model::{
    Check, Detail, DeviceKey, DeviceNumber, Gap, Printable, Query, Report, Unknown, snapshot_file,
};

use crate::collect::{Extent, SettingsInForce};
use crate::release::Act;
use crate::{deadline, json, trust};

pub const DEFAULT_SOCKET: &str = "/run/busymount/agent.sock";
pub(super) const GREETING: &str = concat!("busymount ", env!("CARGO_PKG_VERSION"), " protocol 7\n");
pub(super) const MAX_REQUEST: u64 = 1 << 20;
const MAX_ANSWER: u64 = 256 << 20;
/// The greeting waits for no census, so an agent that misses this is stopped or starved.
const GREETING_PATIENCE: Duration = Duration::from_millis(1500);
pub(super) const ANSWER_PATIENCE: Duration = Duration::from_secs(30);
/// Of all its steps together.
pub(super) const LONGEST_ANSWER: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Why {
        target: Query,
        detail: Detail,
    },
    Check(Extent),
    List,
    Snapshot {
        targets: Vec<Query>,
    },
    History {
        target: Option<Query>,
    },
    /// Which namespaces are the node, and whether the state is being saved.
    Node,
    Settings,
    /// Has the agent log what `release` did, where it outlives the terminal.
    Released(Box<Act>),
    /// The devices that are meant.
    Find(Query),
    /// A snapshot with the history of each mount of these devices, and of these filesystems.
    Mounts(Vec<DeviceKey>, Vec<DeviceNumber>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Report(Box<Report>),
    Check(Check),
    /// Any number of these come before a check, with what was taken out of its reports. Empty
    /// ones come before any answer that waits for its turn.
    Holders(Vec<Vec<Holder>>),
    List(List),
    /// The file follows the line.
    Snapshot {
        #[serde(skip)]
        file: Vec<u8>,
    },
    SnapshotTooLarge,
    History {
        episodes: Vec<Episode>,
        since: Timestamp,
        now: Timestamp,
        state_problem: Option<Printable>,
    },
    Node {
        namespaces: Vec<NodeNamespace>,
        state_problem: Option<Printable>,
    },
    Devices(Vec<DeviceKey>),
    Settings(SettingsInForce),
    Noted,
    Unknown(Unknown),
    BadRequest(Printable),
}

impl Answer {
    /// For any answer other than the one that was asked for.
    pub fn into_refusal(self) -> anyhow::Error {
        match self {
            Self::Unknown(unknown) => unknown.into(),
            Self::SnapshotTooLarge => anyhow!(
                "the snapshot would be larger than {} MiB. Name fewer targets",
                snapshot_file::MAX_BYTES >> 20
            ),
            Self::BadRequest(problem) => anyhow!("the agent refused: {problem}"),
            _ => anyhow!("the agent answered another question, which is a bug"),
        }
    }

    pub(super) fn into_bytes(self) -> Vec<u8> {
        let line = (json::line(&self) + "\n").into_bytes();
        match self {
            Self::Snapshot { mut file } => {
                file.splice(..0, line);
                file
            }
            _ => line,
        }
    }

    pub(super) fn read(mut from: impl BufRead) -> io::Result<Self> {
        let mut holders = Vec::new();
        loop {
            let mut line = Vec::new();
            from.read_until(b'\n', &mut line)?;
            let mut line = serde_json::Deserializer::from_slice(&line);
            // A tall stack of devices makes a deep report, and the writer is root's own agent.
            line.disable_recursion_limit();
            let mut answer = Self::deserialize(&mut line)?;
            match &mut answer {
                Self::Holders(more) => {
                    holders.append(more);
                    continue;
                }
                Self::Check(check) => check.restore_holders(holders),
                Self::Snapshot { file } => drop(from.read_to_end(file)?),
                _ => {}
            }
            return Ok(answer);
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
    OtherVersion(Printable),
    #[error(
        "the agent's socket is served by user {0}, who is not root and was not given its directory"
    )]
    Untrusted(u32),
}

impl From<io::Error> for NoAgent {
    fn from(error: io::Error) -> Self {
        tracing::debug!(%error, "no answer from the agent");
        match error.kind() {
            io::ErrorKind::PermissionDenied => Self::Denied,
            io::ErrorKind::NotFound
            | io::ErrorKind::ConnectionRefused
            | io::ErrorKind::InvalidInput => Self::Absent,
            _ => Self::Silent,
        }
    }
}

impl NoAgent {
    /// What it costs an answer. No agent at all is no gap: nobody knows more.
    pub fn gap(&self) -> Option<Gap> {
        (!matches!(self, Self::Absent | Self::Denied)).then_some(Gap::AgentSilent)
    }
}

/// rustix cannot give this for a peer outside this pid namespace, whose pid is 0.
fn peer_uid(stream: &UnixStream) -> io::Result<u32> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: u32::MAX,
        gid: u32::MAX,
    };
    let mut size = libc::socklen_t::try_from(size_of_val(&peer)).map_err(io::Error::other)?;
    // SAFETY: the descriptor is borrowed, and the kernel writes at most `size` bytes to `peer`.
    let result = unsafe {
        libc::getsockopt(
            stream.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &raw mut size,
        )
    };
    if result == 0 {
        Ok(peer.uid)
    } else {
        Err(io::Error::last_os_error())
    }
}

/// Connects, and waits for the greeting.
fn call(socket: &Path) -> Result<BufReader<UnixStream>, NoAgent> {
    let socket = socket.to_owned();
    let greeted = move || {
        let mut agent = BufReader::new(UnixStream::connect(&socket)?);
        let peer = peer_uid(agent.get_ref())?;
        if !trust::may_own(peer, &socket)? {
            return Err(NoAgent::Untrusted(peer));
        }
        let mut greeting = Vec::new();
        agent.by_ref().take(80).read_until(b'\n', &mut greeting)?;
        match greeting.trim_ascii_end() {
            _ if greeting == GREETING.as_bytes() => Ok(agent),
            b"" => Err(NoAgent::Silent),
            other => Err(NoAgent::OtherVersion(Printable::within(other, 40))),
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
        .write_all((json::line(request) + "\n").as_bytes())?;
    Ok(Answer::read(agent.take(MAX_ANSWER))?)
}

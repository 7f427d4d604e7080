//! Flags and values that several subcommands share.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::{OsStringValueParser, TypedValueParser};
use jiff::{Span, SpanRelativeTo};
use regex_lite::Regex;
use tracer_model::{NamespaceInode, Printable, Query, printable};
use tracing::level_filters::LevelFilter;

use crate::agent::protocol::DEFAULT_SOCKET;
use crate::collect::paths::namespace_at;
use crate::collect::{Collector, NodeSettings};
use crate::sinks::log;
use crate::store::DEFAULT_DIRECTORY;

const MAX_DURATION: Duration = Duration::from_hours(24 * 365);

pub const TARGET: &str = "A device (a map's name, dm-N, MAJOR:MINOR, a WWID, VG/LV, a disk), any path, \
                          a mount's source, a pod's UID, or a volume's name or handle";

#[derive(clap::Args)]
pub struct Target {
    #[arg(value_name = "TARGET", help = TARGET)]
    pub target: OsString,
}

/// A path stays the same when the command [leaves](super::source::leave_directory) its directory.
fn absolute() -> impl TypedValueParser<Value = OsString> {
    OsStringValueParser::new().map(|path| std::path::absolute(&path).map_or(path, Into::into))
}

#[derive(clap::Args)]
pub struct FromFile {
    /// Answer from a file that `busymount snapshot` wrote, or - for standard input; needs no root
    #[arg(long, value_name = "FILE")]
    pub from: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Socket {
    /// The agent's socket
    #[arg(long, value_name = "PATH", env = "BUSYMOUNT_SOCKET", default_value = DEFAULT_SOCKET, value_parser = absolute().map(PathBuf::from))]
    pub socket: PathBuf,
}

#[derive(clap::Args)]
pub struct StateDirectory {
    /// Where the agent keeps its history, so that it outlives a restart
    #[arg(long = "state.directory", value_name = "DIR", env = "BUSYMOUNT_STATE_DIRECTORY", default_value = DEFAULT_DIRECTORY, value_parser = absolute())]
    state_directory: OsString,
}

impl StateDirectory {
    /// An empty variable is an unset one.
    pub fn path(&self) -> PathBuf {
        let given = Some(self.state_directory.as_os_str()).filter(|path| !path.is_empty());
        given.unwrap_or(DEFAULT_DIRECTORY.as_ref()).into()
    }
}

/// For whoever takes the census. An agent that answers goes by its own.
#[derive(clap::Args)]
#[command(next_help_heading = "Census")]
pub struct NodeFlags {
    /// Raise nothing for devices whose name or dm-N matches
    #[arg(long = "device.exclude", value_name = "REGEX", env = "BUSYMOUNT_DEVICE_EXCLUDE", value_parser = pattern)]
    exclude: Option<Regex>,
    /// Directories, or patterns like /srv/*/data, whose mounts count as volumes, besides kubelet's and Nomad's
    #[arg(
        long = "at-risk.paths",
        value_name = "DIR,…",
        env = "BUSYMOUNT_AT_RISK_PATHS",
        value_delimiter = ','
    )]
    volume_directories: Vec<OsString>,
    /// A mount namespace that counts as the node too: its file, or its inode number
    #[arg(
        long = "node.mount-namespace",
        value_name = "NAMESPACE",
        env = "BUSYMOUNT_NODE_MOUNT_NAMESPACE"
    )]
    node_namespace: Option<OsString>,
    /// off, error, warn, info or debug
    #[arg(
        long = "log.level",
        value_name = "LEVEL",
        env = "BUSYMOUNT_LOG_LEVEL",
        default_value = "info",
        value_parser = level
    )]
    pub log_level: LevelFilter,
    #[arg(
        long = "log.format",
        value_name = "FORMAT",
        env = "BUSYMOUNT_LOG_FORMAT",
        default_value = "text",
        ignore_case = true,
        help = "How each log line is written"
    )]
    pub log_format: log::Format,
}

impl NodeFlags {
    /// Starts the log, too.
    pub fn settings(&self) -> Result<NodeSettings> {
        log::start(self.log_level, self.log_format);
        let directories = self
            .volume_directories
            .iter()
            .map(|path| path.as_bytes().trim_ascii())
            .filter(|path| !path.is_empty());
        let volume_directories = directories.map(volume_directory).collect::<Result<_>>()?;
        Ok(NodeSettings {
            node_namespace: self
                .node_namespace
                .as_ref()
                .filter(|word| !word.is_empty())
                .map(|word| namespace(word.as_bytes()))
                .transpose()?,
            volume_directories,
            // An empty variable is an unset one, not a pattern that matches everything.
            exclude: self
                .exclude
                .clone()
                .filter(|pattern| !pattern.as_str().is_empty()),
        })
    }

    /// The flags that have a say in a census, and are set.
    pub fn given(&self) -> impl Iterator<Item = &str> {
        let flags = [
            ("--device.exclude", self.exclude.is_some()),
            ("--at-risk.paths", !self.volume_directories.is_empty()),
            ("--node.mount-namespace", self.node_namespace.is_some()),
        ];
        flags
            .into_iter()
            .filter(|&(_, is_set)| is_set)
            .map(|(flag, _)| flag)
    }

    /// Whether a setting depends on the working directory.
    pub fn has_relative_path(&self) -> bool {
        self.node_namespace
            .as_ref()
            .is_some_and(|it| !it.is_empty() && !it.as_bytes().starts_with(b"/"))
    }

    pub fn collector(&self) -> Result<Collector> {
        Ok(Collector::open(self.settings()?)?)
    }
}

fn pattern(text: &str) -> Result<Regex, String> {
    Regex::new(text).map_err(|error| {
        format!("{error}. It takes a regular expression, like ^(sd|loop), and no glob")
    })
}

fn level(text: &str) -> Result<LevelFilter, &'static str> {
    let text = text.trim().to_lowercase().replace("warning", "warn");
    text.parse()
        .or(Err("write off, error, warn, info or debug"))
}

fn volume_directory(word: &[u8]) -> Result<Printable> {
    let path = Query::new(word).clean_path();
    path.with_context(|| {
        let word = printable(word);
        format!("--at-risk.paths takes absolute paths with commas between them, and {word} is none")
    })
}

fn namespace(word: &[u8]) -> Result<NamespaceInode> {
    let digits = word
        .strip_prefix(b"mnt:[")
        .and_then(|rest| rest.strip_suffix(b"]"));
    let number = String::from_utf8_lossy(digits.unwrap_or(word)).parse();
    let found = number
        .ok()
        .map(NamespaceInode)
        .or_else(|| namespace_at(word));
    found.with_context(|| {
        let word = printable(word);
        format!("--node.mount-namespace: {word} is neither a namespace's file, like /proc/PID/ns/mnt, nor its inode number")
    })
}

/// `30s`, `1m30s`, `500ms`, `1d`, or a bare `0`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let span = match text.trim() {
        "0" => Ok(Span::new()),
        text => text.parse::<Span>(),
    };
    let parsed = span.and_then(|it| it.to_duration(SpanRelativeTo::days_are_24_hours()));
    let duration = parsed
        .ok()
        .and_then(|parsed| Duration::try_from(parsed).ok());
    duration
        .filter(|&duration| duration <= MAX_DURATION)
        .ok_or("write it like 500ms, 30s, 5m, 1h or 1d, and no longer than a year".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_a_unit_and_a_bound() {
        assert_eq!(
            ["0", "0s", "1m30s", "1.5s"].map(|text| duration(text).unwrap().as_millis()),
            [0, 0, 90_000, 1500]
        );
        assert_eq!(
            ["1d", " 24h ", "1d12h", "1w", "2 days", "PT1H"]
                .map(|text| duration(text).unwrap().as_secs() / 3600),
            [24, 24, 36, 168, 48, 1]
        );
        for text in ["", "30", "-1s", "soon", "9999999h", "366d", "1mo"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}

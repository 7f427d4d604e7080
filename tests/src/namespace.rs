//! Copies of the node's mount namespace: what a container is to a mount, at a tenth of the cost.

use std::{fmt, fs, os::unix::fs::MetadataExt};

use serde::Deserialize;

use crate::{Outcome, Pid, Process, quote, try_sh};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Propagation {
    Private,
    Slave,
    Shared,
}

impl fmt::Display for Propagation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Private => "private",
            Self::Slave => "slave",
            Self::Shared => "shared",
        })
    }
}

/// What identifies a mount namespace in `/proc`, and in a report.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct NamespaceInode(pub u64);

impl NamespaceInode {
    /// Of the namespace behind `path`: a `ns/mnt` link, or a file that one is bound to.
    #[track_caller]
    pub fn of(path: &str) -> Self {
        let file = fs::metadata(path).unwrap_or_else(|error| panic!("no {path}: {error}"));
        Self(file.ino())
    }
}

impl fmt::Display for NamespaceInode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A mount namespace with one process, a `sleep`. Dropping it ends both.
#[must_use]
pub struct Namespace(Process);

impl Namespace {
    /// A copy of every mount that the node has now.
    #[track_caller]
    pub fn copy(propagation: Propagation) -> Self {
        Self::copy_and(propagation, "")
    }

    /// A copy whose process first runs the script `setup`, and keeps what that opened.
    #[track_caller]
    pub fn copy_and(propagation: Propagation, setup: impl AsRef<str>) -> Self {
        let script = quote(&format!("{}\nexec sleep inf", setup.as_ref()));
        let unshare = format!("exec unshare --mount --propagation {propagation} sh -ec {script}");
        Self(Process::spawn(unshare).once_named("sleep"))
    }

    pub fn pid(&self) -> Pid {
        self.0.pid()
    }

    pub fn inode(&self) -> NamespaceInode {
        self.pid().mount_namespace()
    }

    /// Runs a script inside, which must succeed, and returns its output.
    #[track_caller]
    pub fn sh(&self, script: impl AsRef<str>) -> String {
        let stdout = self.try_sh(script).expect_success().stdout;
        stdout.trim_end_matches('\n').to_owned()
    }

    #[track_caller]
    pub fn try_sh(&self, script: impl AsRef<str>) -> Outcome {
        let (pid, script) = (self.pid(), quote(script.as_ref()));
        try_sh(format!(
            "exec nsenter --mount --target {pid} sh -ec {script}"
        ))
    }
}

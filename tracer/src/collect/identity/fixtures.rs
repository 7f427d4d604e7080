//! A node's files, laid out in a temporary directory.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{CWD, Mode};

use super::files::Files;
use super::{Identifier, Volume, Workload};

pub const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
pub const UID: &str = "1a2b3c4d-0000-4000-8000-00000000beef";

/// Fills in `$ID`, `$UID`, and `$U_ID` as systemd's slices spell the uid.
pub fn expand(text: &str) -> String {
    text.replace("$ID", ID)
        .replace("$UID", UID)
        .replace("$U_ID", &UID.replace('-', "_"))
}

pub fn in_time() -> Instant {
    Instant::now() + Duration::from_mins(1)
}

pub struct Node(tempfile::TempDir);

impl Node {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Where a file of the node goes; its directory is made.
    pub fn path(&self, path: &str) -> PathBuf {
        let path = self.0.path().join(expand(path).trim_start_matches('/'));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::write(self.path(path), expand(text)).unwrap();
    }

    pub fn fifo(&self, path: &str) {
        rustix::fs::mkfifoat(CWD, self.path(path), Mode::RWXU).unwrap();
    }

    pub fn files(&self) -> Files {
        Files::new(self.0.path().into())
    }

    pub fn identifier(&self) -> Identifier {
        Identifier::new(self.0.path().into())
    }

    pub fn workload(&self, cgroup: &str) -> Arc<Workload> {
        let mut identifier = self.identifier();
        let workload = identifier.workload(&[expand(cgroup).into()], in_time());
        assert!(!identifier.take_late());
        workload.unwrap()
    }

    pub fn volume(&self, paths: &[&str]) -> Option<Volume> {
        let paths: Vec<_> = paths.iter().map(|path| expand(path).into()).collect();
        self.identifier().volume(&paths, in_time())
    }
}

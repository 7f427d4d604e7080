//! The state file on its disk. Everything here may block for ever.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use tracer_model::state::file::{self, Saved};

use crate::trust;

pub const NAME: &str = "state.json";
const DRAFT: &str = "state.json.new";
pub const DAMAGED: &str = "state.json.damaged";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Contents(#[from] file::Error),
    #[error("it is not a plain file that only root or the agent's user can have written")]
    Untrusted,
    #[error("its directory cannot be made: {0}")]
    NoDirectory(io::Error),
    #[error("another agent has the directory")]
    Locked,
    #[error("its disk does not answer")]
    Hung,
}

/// `None` if there is no file.
pub fn read(directory: &Path) -> Result<Option<Saved>, Error> {
    let path = directory.join(NAME);
    // The type is checked first, because opening a device would hold it.
    match fs::symlink_metadata(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        found => found?.is_file().then_some(()).ok_or(Error::Untrusted)?,
    }
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(flags)
        .open(&path)?;
    let found = file.metadata()?;
    if found.mode() & 0o022 != 0 || !trust::may_own(found.uid(), &path)? {
        return Err(Error::Untrusted);
    }
    let mut bytes = Vec::new();
    file.take(file::MAX_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    Ok(Some(file::read(&bytes)?))
}

/// The directory, for the one agent that may write to it.
pub struct Directory {
    pub path: PathBuf,
    /// The kernel lifts the lock when the process ends, however it ends.
    locked: Option<File>,
}

impl Directory {
    pub fn new(path: PathBuf) -> Self {
        Self { path, locked: None }
    }

    /// Makes it if it is missing, and locks it. It may have been deleted or replaced since last time.
    pub fn lock(&mut self) -> Result<&File, Error> {
        // Even a `mkdir` that fails waits for a frozen filesystem.
        if !self.path.is_dir() {
            let made = DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&self.path);
            made.map_err(Error::NoDirectory)?;
        }
        let identity = |found: fs::Metadata| (found.dev(), found.ino());
        let present = identity(self.path.metadata()?);
        let is_current = |own: &File| own.metadata().is_ok_and(|own| identity(own) == present);
        let own = match self.locked.take().filter(is_current) {
            Some(own) => own,
            None => File::open(&self.path)?,
        };
        match own.try_lock() {
            Ok(()) => Ok(self.locked.insert(own)),
            Err(TryLockError::WouldBlock) => Err(Error::Locked),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    pub fn has_file(&self) -> bool {
        self.path.join(NAME).exists()
    }

    /// Keeps a file that cannot be used for whoever wants to look into it.
    pub fn set_aside(&mut self) -> Result<(), Error> {
        self.lock()?;
        Ok(fs::rename(self.path.join(NAME), self.path.join(DAMAGED))?)
    }

    /// Replaces the file whole, or leaves it as it was, wherever the process or the power ends.
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let (draft, path) = (self.path.join(DRAFT), self.path.join(NAME));
        let directory = self.lock()?;
        // A draft that was left is not written to: it may be somebody's link.
        let _ = fs::remove_file(&draft);
        let mut file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&draft)?;
        let written = (file.write_all(bytes))
            .and_then(|()| file.sync_all())
            .and_then(|()| fs::rename(&draft, path));
        written.inspect_err(|_| drop(fs::remove_file(&draft)))?;
        Ok(directory.sync_all()?)
    }
}

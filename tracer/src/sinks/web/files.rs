//! The files that a web configuration was read from, so that a change to any of them is noticed.

use std::fs::File;
use std::io::{self, Read as _};
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

/// Room for a distribution's whole bundle of authorities, several times over.
const MAX_SIZE: usize = 1 << 20;

/// Each with its text, or with why it could not be read.
#[derive(Default)]
pub(super) struct Files(Vec<(PathBuf, Result<String, String>)>);

impl Files {
    pub fn read(&mut self, path: &Path) -> Result<String> {
        let text = read(path);
        self.0.push((path.to_owned(), text.clone()));
        text.map_err(|cause| anyhow!("cannot read it: {cause}"))
    }

    /// By their contents: a rotation need change neither a file's size nor its time.
    pub fn have_changed(&self) -> bool {
        self.0.iter().any(|(path, text)| read(path) != *text)
    }
}

fn read(path: &Path) -> Result<String, String> {
    let bytes = read_bytes(path).map_err(|error| error.to_string())?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for its writer.
    let file = (File::options().read(true).custom_flags(libc::O_NONBLOCK)).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    file.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_SIZE {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(bytes)
}

//! The metrics as a file for `node_exporter`'s textfile collector.

use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::metrics;
use crate::agent::status::SharedStatus;
use crate::deadline;
use crate::kernel::privileges;

const NAME: &str = "busymount.prom";
/// The collector reads only `*.prom`.
const DRAFT: &str = ".busymount.prom.new";
/// Written at least this often, so that the file's age shows a stopped agent.
const HEARTBEAT: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(2);

/// Keeps the file current from a thread of its own, since its directory may hang. Dropping this
/// removes the file: stale metrics would pass for a healthy node.
pub struct Textfile {
    /// Taken away to stop the thread.
    directory: Arc<Mutex<Option<PathBuf>>>,
}

impl Textfile {
    pub fn start(directory: PathBuf, latest: Arc<SharedStatus>) -> io::Result<Self> {
        let directory = Arc::new(Mutex::new(Some(directory)));
        let shared = directory.clone();
        thread::Builder::new()
            .name("textfile".into())
            .spawn(move || {
                privileges::keep_only(privileges::TO_WRITE_FILES);
                keep_writing(&shared, &latest);
            })?;
        Ok(Self { directory })
    }
}

impl Drop for Textfile {
    fn drop(&mut self) {
        let shared = self.directory.clone();
        let remove = move || {
            let directory = shared.lock().unwrap_or_else(PoisonError::into_inner).take();
            directory.map(|directory| fs::remove_file(directory.join(NAME)))
        };
        // It is gone already, or it cannot be helped.
        let _ = deadline::before(Instant::now() + Duration::from_secs(2), remove);
    }
}

fn keep_writing(directory: &Mutex<Option<PathBuf>>, latest: &SharedStatus) {
    let mut failing = false;
    loop {
        let status = latest.read();
        let guard = directory.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(directory) = guard.as_deref() else {
            return;
        };
        let written = write(directory, &metrics::render(&status));
        let shown = directory.display();
        match &written {
            Err(error) if !failing => {
                tracing::error!(
                    event = "textfile_failed",
                    "cannot write {shown}/{NAME}: {error}. Fix --textfile.directory; tracing goes on"
                );
            }
            Ok(()) if failing => tracing::info!(
                event = "textfile_written",
                "{shown}/{NAME} can be written again"
            ),
            _ => {}
        }
        drop(guard);
        failing = written.is_err();
        thread::sleep(PAUSE);
        latest.wait(&status, if failing { RETRY } else { HEARTBEAT });
    }
}

/// Replaces the file whole, or leaves it as it was.
fn write(directory: &Path, text: &str) -> io::Result<()> {
    let draft = directory.join(DRAFT);
    // Others may write to this directory, so the draft is always a new file and never their link.
    let _ = fs::remove_file(&draft);
    let mut file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .open(&draft)?;
    let written = (file.set_permissions(Permissions::from_mode(0o644)))
        .and_then(|()| file.write_all(text.as_bytes()))
        .and_then(|()| fs::rename(&draft, directory.join(NAME)));
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_planted_link_is_replaced_and_not_followed() {
        let directory = tempfile::tempdir().unwrap();
        let [victim, draft, file] = ["victim", DRAFT, NAME].map(|name| directory.path().join(name));
        fs::write(&victim, "precious").unwrap();
        for link in [&draft, &file] {
            std::os::unix::fs::symlink(&victim, link).unwrap();
        }
        write(directory.path(), "busymount_up 1\n").unwrap();
        assert_eq!(fs::read_to_string(victim).unwrap(), "precious");
        assert_eq!(fs::read_to_string(file).unwrap(), "busymount_up 1\n");
    }
}

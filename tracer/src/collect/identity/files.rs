//! Other programs' files, read with care. Everything here may block: call it under a deadline.
//!
//! Each file that cannot be read is logged at the debug level, without any of its contents.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read as _};
use std::os::fd::{AsRawFd as _, OwnedFd};
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::fs::{Dir, FileType, Mode, OFlags};
use rustix::io::Errno;
use serde::de::DeserializeOwned;
use serde_json::error::Category;
use tracer_model::{DeviceNumber, printable};

use crate::collect::confined::Links;
use crate::collect::paths::open_in_root;

/// A container's configuration holds its environment, which the kernel caps at about half of this.
pub const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_ENTRIES: usize = 8192;
/// A container can be renamed.
const LISTING_LIFE: Duration = Duration::from_mins(1);

/// Logs why a file gave nothing. `error` must not quote the file.
pub fn log_unread(path: &Path, error: impl Display) {
    let path = printable(path.as_os_str().as_bytes());
    tracing::debug!(%path, %error, "no names from this file");
}

/// The node's files.
#[derive(Clone)]
pub struct Files {
    root: Arc<Path>,
    failed: Arc<AtomicBool>,
}

impl Files {
    pub fn new(root: PathBuf) -> Self {
        Self {
            root: root.into(),
            failed: Arc::default(),
        }
    }

    /// The same files, with a [`Self::has_failed`] of their own.
    pub fn tracked(&self) -> Self {
        Self {
            root: Arc::clone(&self.root),
            failed: Arc::default(),
        }
    }

    /// Whether a file could not be read or decoded, for any reason but that it is absent.
    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
    }

    pub fn fail(&self, path: &Path, error: impl Display) {
        self.failed.store(true, Ordering::Relaxed);
        log_unread(path, error);
    }

    fn check<T>(&self, path: &Path, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|error| self.fail(path, error)).ok()
    }

    /// A symlink such as `/var/run` must lead to the node's `/run`, not to this container's.
    fn resolve(&self, path: &Path, flags: OFlags) -> Option<OwnedFd> {
        // Without the root, a file that is not found may well be there.
        self.check(&self.root, rustix::fs::stat(&*self.root))?;
        let opened = open_in_root(
            &self.root,
            path.as_os_str().as_bytes(),
            flags,
            Links::Follow,
        );
        if let Err(absent @ (Errno::NOENT | Errno::NOTDIR)) = opened {
            log_unread(path, absent);
            return None;
        }
        self.check(path, opened)
    }

    /// The lines that udev's database has on a block device.
    pub fn udev_record(&self, number: DeviceNumber) -> Option<String> {
        let record = self.read(format!("/run/udev/data/b{number}"))?;
        Some(String::from_utf8_lossy(&record).into_owned())
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.resolve(path.as_ref(), OFlags::PATH).is_some()
    }

    /// Opens a regular file. The type is checked first, because opening a device would hold it
    /// and opening a FIFO would wake its writer.
    pub fn open(&self, path: impl AsRef<Path>) -> Option<File> {
        let path = path.as_ref();
        let handle = self.resolve(path, OFlags::PATH | OFlags::NOFOLLOW)?;
        let status = self.check(path, rustix::fs::fstat(&handle))?;
        match FileType::from_raw_mode(status.st_mode) {
            FileType::RegularFile => {}
            FileType::Symlink => {
                self.fail(path, "a symlink, which is not followed");
                return None;
            }
            // As with a file that is absent, there are no contents to miss.
            _ => {
                log_unread(path, "not a regular file");
                return None;
            }
        }
        let same_file = format!("/proc/self/fd/{}", handle.as_raw_fd());
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = self.check(path, rustix::fs::open(same_file, flags, Mode::empty()))?;
        Some(file.into())
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        let file = self.open(&path)?;
        self.check(path.as_ref(), read_whole(file))
    }

    /// Where a symlink leads.
    pub fn link(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        let handle = self.resolve(path.as_ref(), OFlags::PATH | OFlags::NOFOLLOW)?;
        // It fails for any other kind of file.
        Some(
            rustix::fs::readlinkat(handle, "", Vec::new())
                .ok()?
                .into_bytes(),
        )
    }

    pub fn document(&self, path: impl AsRef<Path>) -> Option<Document<'_>> {
        Some(Document {
            bytes: self.read(&path)?,
            path: path.as_ref().to_owned(),
            files: self,
        })
    }

    pub fn json<T: DeserializeOwned>(&self, path: impl AsRef<Path>) -> Option<T> {
        self.document(path)?.decode()
    }

    /// The names in a directory, but for any that are not UTF-8.
    pub fn list(&self, path: impl AsRef<Path>) -> Vec<String> {
        let path = path.as_ref();
        let mut entries = self
            .resolve(path, OFlags::RDONLY | OFlags::DIRECTORY)
            .and_then(|directory| self.check(path, Dir::new(directory)))
            .into_iter()
            .flatten()
            .map_while(|entry| self.check(path, entry))
            .fuse();
        let names = entries
            .by_ref()
            .take(MAX_ENTRIES)
            .filter_map(|entry| Some(entry.file_name().to_str().ok()?.to_owned()))
            .filter(|name| name != "." && name != "..")
            .collect();
        if entries.next().is_some() {
            self.fail(path, "too many entries");
        }
        names
    }
}

fn read_whole(file: File) -> io::Result<Vec<u8>> {
    let size = file.metadata()?.len();
    if size > MAX_FILE_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let mut bytes = Vec::with_capacity(usize::try_from(size).unwrap_or_default());
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A JSON file, read once and decoded a part at a time.
pub struct Document<'a> {
    files: &'a Files,
    path: PathBuf,
    bytes: Vec<u8>,
}

impl Document<'_> {
    pub fn decode<T: DeserializeOwned>(&self) -> Option<T> {
        let decoded = serde_json::from_slice(&self.bytes);
        self.files.check(
            &self.path,
            decoded.map_err(|error| without_contents(&error)),
        )
    }
}

/// serde's own message quotes the value that it did not expect, which may be a secret.
fn without_contents(error: &serde_json::Error) -> String {
    let problem = match error.classify() {
        Category::Eof => "JSON that ends early",
        Category::Data => "JSON of an unknown shape",
        Category::Syntax | Category::Io => "invalid JSON",
    };
    format!(
        "{problem}, at line {}, column {}",
        error.line(),
        error.column()
    )
}

/// A listing that names many containers, so that it is read once and not once for each.
pub struct Listing<T>(Mutex<(Instant, HashMap<String, T>)>);

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self(Mutex::new((Instant::now(), HashMap::new())))
    }
}

impl<T: Clone> Listing<T> {
    /// Loads the listing again if it is old or lacks `id`. The lock is not held while that blocks.
    pub fn get<I>(&self, id: &str, load: impl FnOnce() -> I) -> Option<T>
    where
        I: IntoIterator<Item = (String, T)>,
    {
        if let (loaded, listing) = &*self.0.lock().ok()?
            && loaded.elapsed() < LISTING_LIFE
            && let Some(known) = listing.get(id)
        {
            return Some(known.clone());
        }
        let listing: HashMap<_, _> = load().into_iter().take(MAX_ENTRIES).collect();
        let found = listing.get(id).cloned();
        *self.0.lock().ok()? = (Instant::now(), listing);
        found
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::collect::identity::fixtures::Node;

    #[test]
    fn symlinks_stay_inside_the_node() {
        let node = Node::new();
        node.write("/run/x", "inside");
        symlink("/run", node.path("/var/run")).unwrap();
        symlink("../../../../../../../../etc", node.path("/out")).unwrap();
        assert_eq!(node.files().read("/var/run/x").unwrap(), b"inside");
        assert_eq!(node.files().read("/out/passwd"), None);
    }

    #[test]
    fn only_a_regular_file_of_modest_size_is_read() {
        let node = Node::new();
        node.fifo("/fifo");
        node.write("/directory/file", "x");
        symlink("/directory/file", node.path("/link")).unwrap();
        let huge = File::create(node.path("/huge")).unwrap();
        huge.set_len(MAX_FILE_BYTES + 1).unwrap();
        for path in ["/fifo", "/directory", "/link", "/huge", "/missing"] {
            assert_eq!(node.files().read(path), None, "{path}");
        }
        assert!(node.files().list("/fifo").is_empty());
        assert_eq!(node.files().list("/directory"), ["file"]);
    }

    #[test]
    fn only_an_absent_file_is_no_failure() {
        let node = Node::new();
        node.write("/file", "{");
        symlink("/loop", node.path("/loop")).unwrap();
        for (path, fails) in [
            ("/missing", false),
            ("/file/x", false),
            ("/file", true),
            ("/loop/x", true),
        ] {
            let files = node.files();
            assert_eq!(files.json::<u8>(path), None);
            assert_eq!(files.has_failed(), fails, "{path}");
            assert!(!files.tracked().has_failed());
        }
        let unreachable = Files::new(node.path("/missing"));
        assert!(unreachable.read("/file").is_none() && unreachable.has_failed());
    }

    #[test]
    fn a_decoding_error_quotes_nothing() {
        let error = serde_json::from_str::<u8>(r#""secret""#).unwrap_err();
        assert!(error.to_string().contains("secret"));
        assert_eq!(
            without_contents(&error),
            "JSON of an unknown shape, at line 1, column 8"
        );
    }

    #[test]
    fn a_listing_is_loaded_only_for_an_id_that_it_lacks() {
        let index = Listing::default();
        let listing = |n| move || [("a".to_owned(), n), ("b".to_owned(), n)];
        assert_eq!(index.get("a", listing(1)), Some(1));
        assert_eq!(index.get("b", listing(2)), Some(1));
        assert_eq!(index.get("c", listing(3)), None);
        assert_eq!(index.get("b", listing(4)), Some(3));
    }
}

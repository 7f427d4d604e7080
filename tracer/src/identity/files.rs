//! Other programs' files, read with care. Everything here may block: call it under a deadline.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read as _;
use std::os::fd::{AsRawFd as _, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::fs::{Dir, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use serde::de::DeserializeOwned;

/// A container's configuration holds its environment, which the kernel caps at about half of this.
pub const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_ENTRIES: usize = 8192;
/// A container can be renamed.
const LISTING_LIFE: Duration = Duration::from_mins(1);

/// The node's files.
#[derive(Clone)]
pub struct Files {
    root: Arc<Path>,
}

impl Files {
    pub fn new(root: PathBuf) -> Self {
        Self { root: root.into() }
    }

    /// A symlink such as `/var/run` must lead to the node's `/run`, not to this container's.
    fn resolve(&self, path: &Path, flags: OFlags) -> Option<OwnedFd> {
        let directory = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let root = rustix::fs::open(&*self.root, directory, Mode::empty()).ok()?;
        let inside = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let flags = flags | OFlags::CLOEXEC;
        // The kernel gives up on `..` whenever anything on the node is mounted meanwhile.
        (0..8)
            .map(|_| rustix::fs::openat2(&root, path, flags, Mode::empty(), inside))
            .find(|opened| !matches!(opened, Err(Errno::AGAIN)))?
            .ok()
    }

    /// Opens a regular file. The type is checked first, because opening a device would hold it
    /// and opening a FIFO would wake its writer.
    pub fn open(&self, path: impl AsRef<Path>) -> Option<File> {
        let handle = self.resolve(path.as_ref(), OFlags::PATH | OFlags::NOFOLLOW)?;
        if !FileType::from_raw_mode(rustix::fs::fstat(&handle).ok()?.st_mode).is_file() {
            return None;
        }
        let same_file = format!("/proc/self/fd/{}", handle.as_raw_fd());
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = rustix::fs::open(same_file, flags, Mode::empty()).ok()?;
        Some(file.into())
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        let file = self.open(path)?;
        let size = file.metadata().ok()?.len();
        if size > MAX_FILE_BYTES {
            return None;
        }
        let mut bytes = Vec::with_capacity(usize::try_from(size).ok()?);
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    pub fn json<T: DeserializeOwned>(&self, path: impl AsRef<Path>) -> Option<T> {
        serde_json::from_slice(&self.read(path)?).ok()
    }

    /// The names in a directory, but for any that are not UTF-8.
    pub fn list(&self, path: impl AsRef<Path>) -> Vec<String> {
        self.resolve(path.as_ref(), OFlags::RDONLY | OFlags::DIRECTORY)
            .and_then(|directory| Dir::new(directory).ok())
            .into_iter()
            .flatten()
            .map_while(Result::ok)
            .take(MAX_ENTRIES)
            .filter_map(|entry| Some(entry.file_name().to_str().ok()?.to_owned()))
            .filter(|name| name != "." && name != "..")
            .collect()
    }
}

/// A listing that names many containers, so that it is read once and not once for each.
pub struct Index<T>(Mutex<(Instant, HashMap<String, T>)>);

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self(Mutex::new((Instant::now(), HashMap::new())))
    }
}

impl<T: Clone> Index<T> {
    /// Loads the listing anew if it is old or lacks `id`. The lock is not held while that blocks.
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
    use crate::identity::fixtures::Node;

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
    fn a_listing_is_loaded_only_for_an_id_that_it_lacks() {
        let index = Index::default();
        let listing = |n| move || [("a".to_owned(), n), ("b".to_owned(), n)];
        assert_eq!(index.get("a", listing(1)), Some(1));
        assert_eq!(index.get("b", listing(2)), Some(1));
        assert_eq!(index.get("c", listing(3)), None);
        assert_eq!(index.get("b", listing(4)), Some(3));
    }
}

//! Finding out what a path stands for, without opening it and without waiting for ever.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, Statx, StatxFlags};

use tracer_model::{DeviceNumber, NamespaceInode, printable};

use super::confined::{self, Links};
use crate::deadline;

/// The node's root directory, also from a container that has only its pid namespace.
pub const NODE_ROOT: &str = "/proc/1/root";
const PATIENCE: Duration = Duration::from_millis(500);
// <https://github.com/torvalds/linux/blob/v6.12/include/uapi/linux/magic.h>
const NSFS_MAGIC: fs::FsWord = 0x6e73_6673;

/// `O_PATH` names a device's node and leaves the device itself alone.
pub const NAME_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

fn locate(root: Option<&Path>, path: &[u8]) -> Option<OwnedFd> {
    let found = match root {
        None => fs::openat(CWD, path, NAME_ONLY, Mode::empty()),
        Some(root) => open_in_root(root, path, NAME_ONLY, Links::Follow),
    };
    found
        .inspect_err(
            |error| tracing::debug!(path = %printable(path), %error, "cannot follow a path"),
        )
        .ok()
}

/// Opens `path` as if `root` were the root directory, so that no symlink leads out of it.
pub(super) fn open_in_root(
    root: &Path,
    path: &[u8],
    flags: OFlags,
    links: Links,
) -> rustix::io::Result<OwnedFd> {
    let root = fs::openat(CWD, root, NAME_ONLY | OFlags::DIRECTORY, Mode::empty())?;
    confined::open(root, path, flags, links)
}

fn describe(file: &OwnedFd) -> Option<Statx> {
    fs::statx(
        file,
        "",
        AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC,
        StatxFlags::TYPE | StatxFlags::INO,
    )
    .ok()
}

fn in_time<T: Send + 'static>(look: impl FnOnce() -> Option<T> + Send + 'static) -> Option<T> {
    let found = deadline::before(Instant::now() + PATIENCE, look);
    found
        .inspect_err(|error| tracing::debug!(%error, "cannot follow a path"))
        .ok()?
}

/// The first of the candidates that is a block device. Each is a path under a root, or under this
/// process's own.
pub fn device_at(candidates: Vec<(Option<PathBuf>, Vec<u8>)>) -> Option<DeviceNumber> {
    let look = move || {
        candidates.iter().find_map(|(root, path)| {
            let found = describe(&locate(root.as_deref(), path)?)?;
            let is_device = FileType::from_raw_mode(found.stx_mode.into()) == FileType::BlockDevice;
            is_device.then_some(DeviceNumber {
                major: found.stx_rdev_major,
                minor: found.stx_rdev_minor,
            })
        })
    };
    in_time(look)
}

/// Names what is at `path` below `root`, and follows no link. `Ok(None)` if there is nothing.
pub fn open_name(root: &Path, path: Vec<u8>) -> Result<Option<OwnedFd>, deadline::Late> {
    let root = root.to_owned();
    let open = move || match open_in_root(&root, &path, NAME_ONLY | OFlags::NOFOLLOW, Links::Refuse)
    {
        Ok(file) => Some(Some(file)),
        Err(rustix::io::Errno::NOENT | rustix::io::Errno::NAMETOOLONG) => Some(None),
        Err(error) => {
            tracing::debug!(path = %printable(&path), %error, "cannot follow a path");
            None
        }
    };
    in_time(open).ok_or(deadline::Late)
}

/// The text of the symbolic link that `open_name` has named.
pub fn read_link(link: OwnedFd) -> Option<Vec<u8>> {
    in_time(move || Some(fs::readlinkat(link, "", Vec::new()).ok()?.into_bytes()))
}

/// Tries what reading any of the node's files begins with.
pub fn reach_node_root() -> std::io::Result<()> {
    open_in_root(Path::new(NODE_ROOT), b"/", NAME_ONLY, Links::Follow)?;
    Ok(())
}

/// The namespace that the file stands for, if it is one's.
pub fn namespace_of(file: &OwnedFd) -> Option<NamespaceInode> {
    fs::fstatfs(file)
        .ok()
        .filter(|found| found.f_type == NSFS_MAGIC)?;
    describe(file)?.stx_ino.try_into().ok().map(NamespaceInode)
}

/// The namespace whose file is at `path`, here or on the node.
pub fn namespace_at(path: &[u8]) -> Option<NamespaceInode> {
    let path = path.to_vec();
    let look = move || {
        [None, Some(Path::new(NODE_ROOT))]
            .into_iter()
            .find_map(|root| namespace_of(&locate(root, &path)?))
    };
    in_time(look)
}

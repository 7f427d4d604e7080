//! What the helper does to a mount. Each act follows a check that the path leads to that very one.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{self, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::ioctl::{Opcode, Setter, ioctl, opcode};
use rustix::mount::{UnmountFlags, unmount};
use rustix::process::fchdir;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tracer_model::plan::{NodeMount, Order, Reason, Route, StepResult};

use super::Checked;
use super::recognition::{may_be_mounted, mount_id_at, recognise};
use crate::collect::confined::{self, Links};
use crate::collect::paths::{NAME_ONLY, namespace_of};

/// `XFS_IOC_GOINGDOWN` and `XFS_FSOP_GOING_FLAGS_NOLOGFLUSH`, from
/// <https://github.com/torvalds/linux/blob/v6.12/fs/xfs/libxfs/xfs_fs.h>.
const SHUTDOWN: Opcode = opcode::read::<u32>(b'X', 125);
const NO_LOG_FLUSH: u32 = 2;

const READ: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC);

fn because<E: ToString>(reason: Reason) -> impl Fn(E) -> (Reason, String) {
    move |error| (reason, error.to_string())
}

/// One namespace's `mountinfo`. Unlike a look-up, reading it keeps no mount busy.
struct MountInfo {
    file: File,
    text: Vec<u8>,
}

impl MountInfo {
    /// Whether it has, as of now, a mount with as much as is given.
    fn has(&mut self, id: Option<&str>, device: Option<&str>) -> Checked<bool> {
        self.refresh().map_err(because(Reason::Unreachable))?;
        Ok(self.text.split(|&byte| byte == b'\n').any(|line| {
            let mut columns = [id, None, device]
                .into_iter()
                .zip(line.split(|&byte| byte == b' '));
            !line.is_empty()
                && columns.all(|(wanted, found)| wanted.is_none_or(|it| it.as_bytes() == found))
        }))
    }

    fn refresh(&mut self) -> io::Result<()> {
        let mut watched = [PollFd::new(&self.file, PollFlags::PRI)];
        let has_changed = poll(&mut watched, Some(&Timespec::default()))? > 0;
        if has_changed || self.text.is_empty() {
            self.text.clear();
            self.file.rewind()?;
            self.file.read_to_end(&mut self.text)?;
        }
        Ok(())
    }
}

pub(super) struct Mounts {
    /// Opened outside, since a container's own `/proc` may be anything.
    proc: OwnedFd,
    inside: Option<Route>,
    node: Option<(Route, MountInfo)>,
}

impl Mounts {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            proc: fs::openat(CWD, "/proc", NAME_ONLY, Mode::empty())?,
            inside: None,
            node: None,
        })
    }

    pub fn check(&mut self, order: &Order) -> Checked<()> {
        self.enter(&order.route)?;
        if !order.buried {
            self.approach(order)?;
        }
        Ok(())
    }

    /// From here on the filesystem writes nothing, not even its log.
    pub fn shut_down(&mut self, order: &Order) -> Checked<()> {
        self.enter(&order.route)?;
        let flags = NAME_ONLY | OFlags::NOFOLLOW;
        let found = fs::openat(CWD, go_to_parent(order)?, flags, Mode::empty())
            .map_err(because(Reason::Changed))?;
        let kind = match recognise(&self.proc, order, found.as_fd(), b"") {
            // It has been shut down already.
            Err(Errno::IO) => return self.approach(order).map(drop),
            kind => (kind.map_err(because(Reason::Changed))?).ok_or_else(leads_elsewhere)?,
        };
        if !matches!(kind, FileType::Directory | FileType::RegularFile) {
            return Err(because(Reason::Unreachable)("it is a special file's bind"));
        }
        let path = format!("self/fd/{}", found.as_raw_fd());
        fs::openat(&self.proc, path, READ, Mode::empty())
            // SAFETY: this request reads one `u32`, whatever direction its number states.
            .and_then(|file| unsafe { ioctl(file, Setter::<SHUTDOWN, u32>::new(NO_LOG_FLUSH)) })
            .map_err(because(Reason::Unreachable))
    }

    pub fn remove(&mut self, order: &Order) -> Checked<StepResult> {
        if let Some(node_mount) = &order.node_mount {
            self.expect_on_node(node_mount)?;
        }
        self.enter(&order.route)?;
        let name = match self.approach(order) {
            Err(_) if !self.has(order)? => return Ok(StepResult::AlreadyGone),
            approached => approached?,
        };
        // The kernel cannot unmount by id. This call follows the check with no other in between.
        unmount(name, UnmountFlags::NOFOLLOW).map_err(|error| {
            because(if error == Errno::BUSY {
                Reason::Busy
            } else {
                Reason::Changed
            })(error)
        })?;
        let missed = may_be_mounted(name) && self.has(order)?;
        Ok(if missed {
            StepResult::WrongHit
        } else {
            StepResult::Unmounted
        })
    }

    /// Moves to the directory that the mount is in, and returns its name there if it is the very one.
    fn approach<'a>(&self, order: &'a Order) -> Checked<&'a [u8]> {
        let name = go_to_parent(order)?;
        let is_it = match recognise(&self.proc, order, CWD, name) {
            // A filesystem that has shut down answers no `stat`, nor does a user's FUSE answer root's.
            // `/proc` does not ask it.
            Err(Errno::IO | Errno::ACCESS) => {
                let id_of =
                    |name| mount_id_at(&self.proc, CWD, name).map_err(because(Reason::Changed));
                let device = order.device.map(|device| device.to_string());
                id_of(b".")? != Some(order.id)
                    && self
                        .mount_info()?
                        .has(Some(&order.id.to_string()), device.as_deref())?
                    && id_of(name)? == Some(order.id)
            }
            kind => kind.map_err(because(Reason::Changed))?.is_some(),
        };
        is_it.then_some(name).ok_or_else(leads_elsewhere)
    }

    fn expect_on_node(&mut self, mount: &NodeMount) -> Checked<()> {
        let known = self.node.take().filter(|(route, _)| *route == mount.route);
        let node = if let Some(node) = known {
            node
        } else {
            self.enter(&mount.route)?;
            (mount.route.clone(), self.mount_info()?)
        };
        let (_, table) = self.node.insert(node);
        if table.has(None, Some(&mount.device.to_string()))? {
            Ok(())
        } else {
            Err(because(Reason::NodeUnmounted)("it let go just now"))
        }
    }

    fn enter(&mut self, route: &Route) -> Checked<()> {
        if self.inside.as_ref() == Some(route) {
            return Ok(());
        }
        // A hop that fails may leave it anywhere.
        self.inside = None;
        for (index, (path, inode)) in route.hops.iter().enumerate() {
            let found = if index == 0 {
                fs::openat(&self.proc, &path[..], NAME_ONLY, Mode::empty())
            } else {
                open_without_links(path, NAME_ONLY)
            };
            // It is opened for real only once it is known to be the namespace, and no device or FIFO.
            let found = found.map_err(because(Reason::Unreachable))?;
            if namespace_of(&found) != Some(*inode) {
                return Err((Reason::Changed, "the way in leads elsewhere now".to_owned()));
            }
            fs::openat(
                &self.proc,
                format!("self/fd/{}", found.as_raw_fd()),
                READ,
                Mode::empty(),
            )
            .and_then(|file| {
                move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Mount))
            })
            .map_err(because(Reason::Unreachable))?;
        }
        self.inside = Some(route.clone());
        Ok(())
    }

    /// Whether the namespace that it is in has the mount at all.
    fn has(&self, order: &Order) -> Checked<bool> {
        self.mount_info()?.has(Some(&order.id.to_string()), None)
    }

    fn mount_info(&self) -> Checked<MountInfo> {
        let file = fs::openat(&self.proc, "self/mountinfo", READ, Mode::empty());
        Ok(MountInfo {
            file: file.map_err(because(Reason::Unreachable))?.into(),
            text: Vec::new(),
        })
    }
}

fn leads_elsewhere() -> (Reason, String) {
    because(Reason::Changed)("its path leads to something else now")
}

fn open_without_links(path: &[u8], flags: OFlags) -> Result<OwnedFd, Errno> {
    let root = fs::openat(CWD, "/", NAME_ONLY, Mode::empty())?;
    confined::open(root, path, flags, Links::Refuse)
}

/// Moves to the directory that the mount is in, and returns its name there.
fn go_to_parent(order: &Order) -> Checked<&[u8]> {
    let last_slash = order
        .path
        .iter()
        .rposition(|&byte| byte == b'/')
        .unwrap_or(0);
    let (directory, name) = order.path.split_at((last_slash + 1).min(order.path.len()));
    open_without_links(directory, NAME_ONLY | OFlags::DIRECTORY)
        .and_then(fchdir)
        .map_err(because(Reason::Changed))?;
    Ok(name)
}

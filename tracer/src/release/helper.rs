//! The short-lived process that enters namespaces and unmounts.
//!
//! It has one thread, as `setns` demands. Once inside a namespace it makes only system calls, runs
//! nothing, and follows no link.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags};
use rustix::mount::{UnmountFlags, unmount};
use rustix::process::{Signal, fchdir, set_parent_process_death_signal};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::{Deserialize, Serialize};
use tracer_model::DeviceNumber;
use tracer_model::plan::{Order, Reason, Route};

use crate::collect::paths::{NAME_ONLY, namespace_of};
use crate::json;

pub const SUBCOMMAND: &str = "release-helper";

/// From <https://github.com/torvalds/linux/blob/v6.12/include/uapi/linux/stat.h>.
const STATX_MNT_ID_UNIQUE: StatxFlags = StatxFlags::from_bits_retain(0x4000);

const READ: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC);

/// One line of the helper's output. Each number is an index into its orders.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Progress {
    Unmounting(usize),
    Unmounted(usize),
    AlreadyGone(usize),
    WrongHit(usize),
    Refused(usize, Reason, String),
}

type Checked<T> = Result<T, (Reason, String)>;

fn because<E: ToString>(reason: Reason) -> impl Fn(E) -> (Reason, String) {
    move |error| (reason, error.to_string())
}

pub fn main() -> io::Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // Reports and the log name it, and it was started as `exe`.
    rustix::thread::set_name(c"busymount")?;
    let orders: Vec<Order> = serde_json::from_reader(io::stdin().lock())?;
    let proc = fs::openat(CWD, "/proc", NAME_ONLY, Mode::empty())?;
    let mut helper = Helper { proc, inside: None };
    let tell = |news: Progress| writeln!(io::stdout(), "{}", json::line(&news));

    // If any part is refused nothing is done, so all are checked before the first is touched.
    for (index, order) in orders.iter().enumerate() {
        let checked = helper.enter(&order.route).and_then(|()| {
            if order.buried {
                Ok(())
            } else {
                approach(order).map(drop)
            }
        });
        if let Err((reason, detail)) = checked {
            return tell(Progress::Refused(index, reason, detail));
        }
    }
    for (index, order) in orders.iter().enumerate() {
        tell(Progress::Unmounting(index))?;
        let news = helper
            .remove(index, order)
            .unwrap_or_else(|(reason, detail)| Progress::Refused(index, reason, detail));
        let may_go_on = matches!(news, Progress::Unmounted(_) | Progress::AlreadyGone(_));
        tell(news)?;
        if !may_go_on {
            break;
        }
    }
    Ok(())
}

struct Helper {
    /// Opened outside, since a container's own `/proc` may be anything.
    proc: OwnedFd,
    inside: Option<Route>,
}

impl Helper {
    fn enter(&mut self, route: &Route) -> Checked<()> {
        if self.inside.as_ref() == Some(route) {
            return Ok(());
        }
        for (index, (path, inode)) in route.hops.iter().enumerate() {
            let found = if index == 0 {
                fs::openat(&self.proc, &path[..], NAME_ONLY, Mode::empty())
            } else {
                fs::openat2(
                    CWD,
                    &path[..],
                    NAME_ONLY,
                    Mode::empty(),
                    ResolveFlags::NO_SYMLINKS,
                )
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

    fn remove(&mut self, index: usize, order: &Order) -> Checked<Progress> {
        self.enter(&order.route)?;
        let name = match approach(order) {
            Err(_) if !self.has(order)? => return Ok(Progress::AlreadyGone(index)),
            approached => approached?,
        };
        // The kernel cannot unmount by id. This call follows the check with no other in between.
        unmount(name, UnmountFlags::NOFOLLOW).map_err(|error| {
            because(if error == rustix::io::Errno::BUSY {
                Reason::Busy
            } else {
                Reason::Changed
            })(error)
        })?;
        let is_mounted = fs::statx(CWD, name, LOOK, StatxFlags::empty())
            .is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT));
        let missed = is_mounted && self.has(order)?;
        Ok(if missed {
            Progress::WrongHit(index)
        } else {
            Progress::Unmounted(index)
        })
    }

    /// Whether the namespace that it is in has the mount at all.
    fn has(&self, order: &Order) -> Checked<bool> {
        let mut table = Vec::new();
        let file = fs::openat(&self.proc, "self/mountinfo", READ, Mode::empty())
            .map_err(because(Reason::Unreachable))?;
        File::from(file)
            .read_to_end(&mut table)
            .map_err(because(Reason::Unreachable))?;
        let start = format!("{} ", order.id);
        Ok(table
            .split(|&byte| byte == b'\n')
            .any(|line| line.starts_with(start.as_bytes())))
    }
}

const LOOK: AtFlags = AtFlags::SYMLINK_NOFOLLOW
    .union(AtFlags::NO_AUTOMOUNT)
    .union(AtFlags::STATX_DONT_SYNC);

/// Moves to the directory that the mount is in, and returns its name there if it is the very one.
fn approach(order: &Order) -> Checked<&[u8]> {
    let last_slash = order
        .path
        .iter()
        .rposition(|&byte| byte == b'/')
        .unwrap_or(0);
    let (directory, name) = order.path.split_at((last_slash + 1).min(order.path.len()));
    fs::openat2(
        CWD,
        directory,
        NAME_ONLY | OFlags::DIRECTORY,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    )
    .and_then(fchdir)
    .map_err(because(Reason::Changed))?;
    recognise(order, name).map(|()| name)
}

fn recognise(order: &Order, name: &[u8]) -> Checked<()> {
    let (wanted, id) = order
        .unique_id
        .map_or((StatxFlags::MNT_ID, order.id.0.into()), |id| {
            (STATX_MNT_ID_UNIQUE, id)
        });
    let found = fs::statx(CWD, name, LOOK, wanted).map_err(because(Reason::Changed))?;
    let device = DeviceNumber {
        major: found.stx_dev_major,
        minor: found.stx_dev_minor,
    };
    let is_it = found.stx_mask & wanted.bits() != 0
        && found.stx_mnt_id == id
        && found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
        && order.device.is_none_or(|expected| expected == device);
    if is_it {
        Ok(())
    } else {
        Err((
            Reason::Changed,
            "its path leads to something else now".to_owned(),
        ))
    }
}

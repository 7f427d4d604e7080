//! Whether a name leads to the very mount that was planned.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, Statx, StatxAttributes, StatxFlags};
use rustix::io::{Errno, Result};
use tracer_model::plan::Order;
use tracer_model::{DeviceNumber, MountId};

use crate::collect::paths::NAME_ONLY;

/// From <https://github.com/torvalds/linux/blob/v6.12/include/uapi/linux/stat.h>.
const STATX_MNT_ID_UNIQUE: StatxFlags = StatxFlags::from_bits_retain(0x4000);

const LOOK: AtFlags = AtFlags::SYMLINK_NOFOLLOW
    .union(AtFlags::EMPTY_PATH)
    .union(AtFlags::NO_AUTOMOUNT)
    .union(AtFlags::STATX_DONT_SYNC);

/// The kind of file, if it is the root of the very mount. `name` is in the working directory, and
/// `place` is that, or with no name the file itself.
pub(super) fn recognise(
    proc: &OwnedFd,
    order: &Order,
    place: BorrowedFd,
    name: &[u8],
) -> Result<Option<FileType>> {
    let (wanted, id) = order
        .unique_id
        .map_or((StatxFlags::MNT_ID, order.id.0.into()), |id| {
            (STATX_MNT_ID_UNIQUE, id)
        });
    let look = || {
        fs::statx(
            place,
            name,
            LOOK,
            wanted | StatxFlags::TYPE | StatxFlags::INO,
        )
    };
    let found = look()?;
    let is_its_root = if has_mount_id(&found) {
        found.stx_mask & wanted.bits() != 0
            && found.stx_mnt_id == id
            && found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
    } else {
        // Reading `/proc` takes several calls. The last before the unmount must be a look at the
        // name, so that a mount which has covered it meanwhile is noticed.
        mount_id_at(proc, CWD, b".")? != Some(order.id)
            && mount_id_at(proc, place, name)? == Some(order.id)
            && identity(&look()?) == identity(&found)
    };
    let (device, _) = identity(&found);
    let is_it = is_its_root && order.device.is_none_or(|expected| expected == device);
    Ok(is_it.then(|| FileType::from_raw_mode(found.stx_mode.into())))
}

/// RHEL 8's `statx` says nothing of mounts.
fn has_mount_id(found: &Statx) -> bool {
    found.stx_mask & (StatxFlags::MNT_ID | STATX_MNT_ID_UNIQUE).bits() != 0
}

fn identity(found: &Statx) -> (DeviceNumber, u64) {
    let device = DeviceNumber {
        major: found.stx_dev_major,
        minor: found.stx_dev_minor,
    };
    (device, found.stx_ino)
}

/// False only if nothing is mounted on this name in the working directory.
pub(super) fn may_be_mounted(name: &[u8]) -> bool {
    let found = fs::statx(CWD, name, LOOK, StatxFlags::MNT_ID);
    !found.is_ok_and(|found| {
        has_mount_id(&found) && !found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
    })
}

/// As `/proc` has it, which does not ask the filesystem. With no name it is that of `place` itself.
pub(super) fn mount_id_at(
    proc: &OwnedFd,
    place: BorrowedFd,
    name: &[u8],
) -> Result<Option<MountId>> {
    let flags = NAME_ONLY | OFlags::NOFOLLOW;
    let opened = (!name.is_empty()).then(|| fs::openat(place, name, flags, Mode::empty()));
    let opened = opened.transpose()?;
    let fd = opened
        .as_ref()
        .map_or(place.as_raw_fd(), AsRawFd::as_raw_fd);
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    let info = fs::openat(proc, format!("self/fdinfo/{fd}"), flags, Mode::empty())?;
    let info = io::read_to_string(File::from(info)).map_err(|_| Errno::NODATA)?;
    let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:"));
    Ok(id.and_then(|id| id.trim().parse().ok()).map(MountId))
}

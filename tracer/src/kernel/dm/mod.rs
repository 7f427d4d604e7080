//! Whether a multipath map has a path left, learnt without opening it.

mod empty_map;

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::ioctl::{Opcode, Updater, ioctl, opcode};
use tracer_ebpf::dm::{BUFFER_FULL, Ioctl, NO_FLUSH, STATUS_TABLE, TargetSpec};
use zerocopy::{FromBytes, FromZeros};

pub use self::empty_map::EmptyMap;
use super::btf::Btf;
use super::layout::find;
use super::privileges::with_sys_admin;
use super::{Address, DeviceNumber, Kernel};
use crate::deadline;
use tracer_model::until_nul;

/// The bit of `MPATHF_QUEUE_IF_NO_PATH` in
/// <https://github.com/torvalds/linux/blob/v6.12/drivers/md/dm-mpath.c>.
const QUEUE_IF_NO_PATH: u64 = 1 << 1;

/// `DM_TABLE_STATUS` in <https://github.com/torvalds/linux/blob/v6.12/include/uapi/linux/dm-ioctl.h>.
const TABLE_STATUS: Opcode = opcode::read_write::<Ioctl>(0xfd, 12);

/// A request about a map, with room for the answer.
#[derive(FromBytes)]
#[repr(C)]
struct Buffer {
    header: Ioctl,
    first_target: TargetSpec,
    parameters: [u8; 16384],
}

impl Buffer {
    #[expect(
        clippy::cast_possible_truncation,
        reason = "both sizes are small constants"
    )]
    fn request() -> Self {
        let mut buffer = Self::new_zeroed();
        buffer.header.version = [4, 0, 0];
        buffer.header.data_size = size_of::<Self>() as u32;
        buffer.header.data_start = size_of::<Ioctl>() as u32;
        buffer
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Paths {
    Usable,
    /// With `queueing`, I/O waits for a path for ever; without, it fails.
    Dead {
        queueing: bool,
    },
}

pub(super) struct Layout {
    map_table: u32,
    table_targets: u32,
    target_type: u32,
    target_private: u32,
    type_name: u32,
    multipath_flags: u32,
    multipath_usable: u32,
}

impl Layout {
    fn load() -> Option<Self> {
        let is_module = Path::new("/sys/module/dm_multipath/initstate").exists();
        if is_module && !Path::new("/sys/kernel/btf/dm_multipath").exists() {
            return None;
        }
        let btf = Btf::of_kernel()
            .inspect_err(|error| tracing::debug!(%error, "cannot read device-mapper's types"));
        Self::resolve(&btf.ok()?)
    }

    pub(super) fn resolve(kernel: &Btf) -> Option<Self> {
        let (dm, multipath) = (
            kernel.with_module("dm_mod"),
            kernel.with_module("dm_multipath"),
        );
        Some(Self {
            map_table: find!(&dm, 8 = "mapped_device.map")?,
            table_targets: find!(&dm, 8 = "dm_table.targets")?,
            target_type: find!(&dm, 8 = "dm_target.type")?,
            target_private: find!(&dm, 8 = "dm_target.private")?,
            type_name: find!(&dm, 8 = "target_type.name")?,
            multipath_flags: find!(&multipath, 8 = "multipath.flags")?,
            multipath_usable: find!(&multipath, 4 = "multipath.nr_valid_paths")?,
        })
    }
}

impl Kernel {
    /// The paths of the multipath map whose `gendisk` is at `disk`.
    ///
    /// Without module BTF (5.10) this asks device-mapper, which needs `CAP_SYS_ADMIN`.
    pub fn multipath_paths(&self, disk: Address, number: DeviceNumber) -> Option<Paths> {
        let Some(dm) = self.dm.get_or_init(Layout::load) else {
            let limit = Instant::now() + Duration::from_secs(1);
            return deadline::before(limit, move || with_sys_admin(|| ask(number)))
                .inspect_err(|_| tracing::debug!(%number, "device-mapper did not answer in time"))
                .ok()?;
        };
        let target = self.pointer(
            disk,
            &[self.layout.disk_private, dm.map_table, dm.table_targets],
        )?;
        match &self.string(self.pointer(target, &[dm.target_type, dm.type_name])?, 16)[..] {
            b"multipath" => {}
            b"error" => return Some(Paths::Dead { queueing: false }),
            _ => return Some(Paths::Usable),
        }
        let multipath = self.pointer(target, &[dm.target_private])?;
        let [flags, usable] = self.row(multipath, [dm.multipath_flags, dm.multipath_usable])?;
        let queueing = flags.0 & QUEUE_IF_NO_PATH != 0;
        Some(if usable.u32() > 0 {
            Paths::Usable
        } else {
            Paths::Dead { queueing }
        })
    }
}

fn control() -> std::io::Result<File> {
    File::open("/dev/mapper/control").or_else(|_| File::open("/proc/1/root/dev/mapper/control"))
}

fn ask(number: DeviceNumber) -> Option<Paths> {
    let control = control()
        .inspect_err(|error| tracing::debug!(%error, "cannot open /dev/mapper/control"))
        .ok()?;
    let (target, status) = first_target(&control, number, 0)?;
    if target != "error" && (target != "multipath" || has_active_path(&status)) {
        return Some(Paths::Usable);
    }
    let (_, table) = first_target(&control, number, STATUS_TABLE)?;
    Some(Paths::Dead {
        queueing: table.contains("queue_if_no_path"),
    })
}

/// The type and parameters of the map's first target.
fn first_target(control: &File, number: DeviceNumber, flags: u32) -> Option<(String, String)> {
    let mut buffer = Buffer::request();
    buffer.header.flags = flags | NO_FLUSH;
    buffer.header.dev = rustix::fs::makedev(number.major, number.minor);
    // SAFETY: this request reads and writes a `dm_ioctl` and the data after it, up to the size
    // that the header states, which is that of the buffer. Any bytes are a valid buffer.
    unsafe { ioctl(control, Updater::<TABLE_STATUS, _>::new(&mut buffer)) }
        .inspect_err(|error| tracing::debug!(%error, %number, "device-mapper gave no status"))
        .ok()?;
    if buffer.header.flags & BUFFER_FULL != 0 {
        tracing::debug!(%number, "the map's status does not fit the buffer");
        return None;
    }
    let text = |bytes| String::from_utf8_lossy(until_nul(bytes)).into_owned();
    Some((
        text(&buffer.first_target.target_type),
        text(&buffer.parameters),
    ))
}

/// In a multipath status line, each path is its device number followed by `A` or `F`.
/// See `multipath_status` in <https://github.com/torvalds/linux/blob/v6.12/drivers/md/dm-mpath.c>.
pub(crate) fn has_active_path(status: &str) -> bool {
    let words = status.split(' ');
    words
        .clone()
        .zip(words.skip(1))
        .any(|(path, state)| path.contains(':') && state == "A")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_structures_have_the_kernels_sizes() {
        // The number of the request includes the size of `dm_ioctl`.
        assert_eq!(TABLE_STATUS, 0xc138_fd0c);
        assert_eq!(std::mem::offset_of!(Buffer, parameters), 312 + 40);
    }

    #[test]
    fn an_active_group_is_not_an_active_path() {
        assert!(has_active_path("2 0 0 0 1 1 A 0 2 0 8:0 F 1 8:16 A 0 "));
        assert!(!has_active_path("2 0 0 0 1 1 A 0 1 0 8:0 F 1 "));
    }
}

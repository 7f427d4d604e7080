//! A map with no storage behind it, which `doctor` makes and removes to see the probes fire.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::ioctl::{Opcode, Updater, ioctl, opcode};
use tracer_ebpf::dm::{DEFERRED_REMOVE, Ioctl};

use super::{Buffer, control};

// <https://github.com/torvalds/linux/blob/v6.12/include/uapi/linux/dm-ioctl.h>
const DEV_CREATE: Opcode = opcode::read_write::<Ioctl>(0xfd, 3);
const DEV_REMOVE: Opcode = opcode::read_write::<Ioctl>(0xfd, 4);
const TABLE_LOAD: Opcode = opcode::read_write::<Ioctl>(0xfd, 9);

/// Dropping it removes it.
pub struct EmptyMap {
    /// Until it has been removed.
    control: Option<File>,
    name: String,
    pub number: u64,
}

impl EmptyMap {
    /// Its table is never made live, so it has no size, and udev finds nothing to read.
    pub fn create() -> io::Result<Self> {
        // Opening the control device would load the module.
        if !Path::new("/sys/module/dm_mod").exists() {
            return Err(io::Error::other("dm_mod is not loaded"));
        }
        let (control, name) = (
            control()?,
            format!("busymount-doctor-{}", std::process::id()),
        );
        let number = request::<DEV_CREATE>(&control, &name, |_| {})?;
        // Newer kernels add the disk only with its first table.
        let loaded = request::<TABLE_LOAD>(&control, &name, |buffer| {
            buffer.header.target_count = 1;
            buffer.first_target.length = 8;
            buffer.first_target.target_type[..5].copy_from_slice(b"error");
        });
        let control = Some(control);
        let map = Self {
            control,
            name,
            number,
        };
        loaded.map(|_| map)
    }

    pub fn remove(mut self) -> io::Result<()> {
        self.remove_once()
    }

    /// If something else has opened it meanwhile, it goes when that closes it. So no agent counts a
    /// failed removal.
    fn remove_once(&mut self) -> io::Result<()> {
        let Some(control) = self.control.take() else {
            return Ok(());
        };
        let defer = |buffer: &mut Buffer| buffer.header.flags = DEFERRED_REMOVE;
        request::<DEV_REMOVE>(&control, &self.name, defer).map(drop)
    }
}

impl Drop for EmptyMap {
    fn drop(&mut self) {
        if let Err(error) = self.remove_once() {
            tracing::debug!(%error, name = self.name, "cannot remove the map");
        }
    }
}

/// Returns the map's device number.
fn request<const OPCODE: Opcode>(
    control: &File,
    name: &str,
    fill: impl FnOnce(&mut Buffer),
) -> io::Result<u64> {
    let mut buffer = Buffer::request();
    buffer.header.name[..name.len()].copy_from_slice(name.as_bytes());
    fill(&mut buffer);
    // SAFETY: each of these requests reads and writes a `dm_ioctl` and the data after it, up to the
    // size that the header states, which is that of the buffer. Any bytes are a valid buffer.
    unsafe { ioctl(control, Updater::<OPCODE, _>::new(&mut buffer)) }?;
    Ok(buffer.header.dev)
}

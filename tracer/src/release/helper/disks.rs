//! The only place where busymount opens a block device: shared, read-only, and for one read.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use rustix::fs::{self, Advice, FileType, Mode, OFlags};
use serde::{Deserialize, Serialize};
use tracer_model::DeviceNumber;

use crate::collect::paths::{NAME_ONLY, NODE_ROOT};

/// What is read at once. It is a page, and a multiple of any disk's sector.
pub const BLOCK: usize = 4096;

#[repr(C, align(4096))]
struct Aligned([u8; BLOCK]);

#[derive(Debug, Serialize, Deserialize)]
pub struct Read {
    /// The kernel's name for the device, below `/dev`.
    pub name: String,
    pub number: DeviceNumber,
    pub block: u64,
    /// From the disk itself, and not from the page cache.
    pub direct: bool,
}

impl Read {
    pub(super) fn run(&self) -> io::Result<Vec<u8>> {
        let (device, mut buffer) = (self.open()?, Aligned([0; BLOCK]));
        // Reading ahead would put another node's blocks into this one's cache.
        fs::fadvise(&device, 0, None, Advice::Random)?;
        device.read_exact_at(&mut buffer.0, self.block.saturating_mul(BLOCK as u64))?;
        Ok(buffer.0.to_vec())
    }

    /// A container has no node for a device that came after it, so the node's `/dev` serves too.
    fn open(&self) -> io::Result<File> {
        let number = fs::makedev(self.number.major, self.number.minor);
        let is_it = |stat: fs::Stat| {
            FileType::from_raw_mode(stat.st_mode) == FileType::BlockDevice && stat.st_rdev == number
        };
        let found = ["", NODE_ROOT].into_iter().find_map(|root| {
            let found = fs::open(
                format!("{root}/dev/{}", self.name),
                NAME_ONLY,
                Mode::empty(),
            );
            found.ok().filter(|found| fs::fstat(found).is_ok_and(is_it))
        });
        let found = found.ok_or(io::Error::other(format!("/dev has no {}", self.name)))?;
        let mut flags = OFlags::RDONLY | OFlags::CLOEXEC;
        flags.set(OFlags::DIRECT, self.direct);
        let path = format!("/proc/self/fd/{}", found.as_raw_fd());
        match fs::open(path, flags, Mode::empty()) {
            Err(rustix::io::Errno::PERM | rustix::io::Errno::ACCESS) => Err(io::Error::other(
                "this process may not open it. Run busymount as root on the node itself, or set the chart's release.privileged",
            )),
            opened => Ok(opened?.into()),
        }
    }
}

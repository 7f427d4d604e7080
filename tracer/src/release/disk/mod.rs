//! Whether another node has mounted a filesystem that this kernel still has.
//!
//! Each format has something on the disk that a mount moves on, and that this kernel remembers.
//! The disk is read first and the memory second, so that this node's own writes, pending or in
//! flight, only ever make the memory look newer.

mod btrfs;
mod ext4;
mod xfs;

use std::sync::Arc;
use std::time::Duration;

use tracer_model::plan::{DiskCheck, DiskFormat, DiskResult};
use tracer_model::{DeviceInfo, DeviceKind, printable};

use super::helper::{BLOCK, Read, Request};
use super::runner::{self, Helper};
use crate::collect::Collector;
use crate::kernel::Address;

/// The longest that one disk's reads may take in all.
pub const MAX_WAIT: Duration = Duration::from_secs(10);

/// Why a disk is not known to be unchanged.
#[derive(Debug)]
enum Finding {
    /// What shows it.
    WrittenElsewhere(String),
    /// What stands in the way.
    Unknown(String),
    TimedOut,
}

impl From<runner::Error> for Finding {
    fn from(error: runner::Error) -> Self {
        match error {
            runner::Error::Late { .. } => Self::TimedOut,
            _ => Self::Unknown(error.to_string()),
        }
    }
}

fn unknown(why: &str) -> Finding {
    Finding::Unknown(why.to_owned())
}

fn not_in_memory() -> Finding {
    unknown("this kernel's own record of the filesystem cannot be read")
}

fn replaced() -> Finding {
    Finding::WrittenElsewhere("it no longer has this filesystem".to_owned())
}

/// Fills in the check's result, if its filesystem is of a known format.
pub fn check(collector: &Collector, check: &mut DiskCheck, timeout: Duration) {
    let Some(format) = check.format() else { return };
    let timeout = timeout.min(MAX_WAIT);
    let (result, detail) = match compare(collector, check, format, timeout) {
        Ok(()) => (DiskResult::Unchanged, None),
        Err(Finding::WrittenElsewhere(sign)) => (DiskResult::WrittenElsewhere, Some(sign)),
        Err(Finding::Unknown(why)) => (DiskResult::Unknown, Some(why)),
        Err(Finding::TimedOut) => (
            DiskResult::TimedOut,
            Some(format!(
                "a read had not returned by the deadline of {timeout:?}"
            )),
        ),
    };
    (check.result, check.detail) = (result, detail.map(printable));
}

fn compare(
    collector: &Collector,
    check: &DiskCheck,
    format: DiskFormat,
    timeout: Duration,
) -> Result<(), Finding> {
    let info = collector.sysfs.by_number(check.number);
    let mut disk = Disk {
        collector,
        info: info.ok_or_else(|| unknown("its device has gone"))?.clone(),
        superblock: check.filesystem,
        helper: Helper::start(timeout)?,
    };
    match format {
        DiskFormat::Ext4 => ext4::compare(&mut disk),
        DiskFormat::Xfs => xfs::compare(&mut disk),
        DiskFormat::Btrfs => btrfs::compare(&mut disk),
    }
}

struct Disk<'a> {
    collector: &'a Collector,
    info: Arc<DeviceInfo>,
    superblock: Address,
    helper: Helper,
}

/// The bytes from some offset of a disk up to the end of its block.
#[derive(PartialEq)]
struct Bytes(Vec<u8>);

impl Bytes {
    /// Zeros past the end, which only a damaged offset reaches.
    fn at<const N: usize>(&self, offset: usize) -> [u8; N] {
        let rest = self.0.get(offset..).unwrap_or_default();
        rest.first_chunk().copied().unwrap_or([0; N])
    }
}

impl Disk<'_> {
    /// What this kernel has in its page cache.
    fn cached(&mut self, offset: u64) -> Result<Bytes, Finding> {
        self.read(&self.info.clone(), offset, false)
    }

    /// What is on the disk, where the filesystem does not write through the page cache.
    fn direct(&mut self, offset: u64) -> Result<Bytes, Finding> {
        self.read(&self.info.clone(), offset, true)
    }

    /// What is on the disk, where it does. A direct read first writes out what is dirty there,
    /// which would do the very damage that it is to prevent. See `blkdev_read_iter` in
    /// <https://github.com/torvalds/linux/blob/v6.12/block/fops.c>.
    fn direct_under_cache(&mut self, offset: u64) -> Result<Bytes, Finding> {
        let Collector { kernel, sysfs, .. } = self.collector;
        if !(kernel.is_dirty_on_device(self.superblock, offset)).ok_or_else(not_in_memory)? {
            return self.direct(offset);
        }
        // A multipath map's paths are the same disk, with caches of their own.
        let is_multipath = self.info.kind == DeviceKind::Multipath;
        let paths = is_multipath.then(|| sysfs.below(&self.info));
        let mut found = Err(unknown(
            "this node has yet to write its superblock, and a read would write it now. Try again in a minute",
        ));
        for path in paths.unwrap_or_default() {
            found = self.read(&path, offset, true);
            if !matches!(found, Err(Finding::Unknown(_))) {
                break;
            }
        }
        found
    }

    fn read(&mut self, device: &DeviceInfo, offset: u64, direct: bool) -> Result<Bytes, Finding> {
        let read = Read {
            // sysfs writes a name's slashes as `!`.
            name: device.sysfs_name.replace('!', "/"),
            number: device.key.number,
            block: offset / BLOCK as u64,
            direct,
        };
        let block: Result<Vec<u8>, String> = self.helper.ask(&Request::Read(read))?;
        let block = block
            .map_err(|error| Finding::Unknown(format!("cannot read {}: {error}", device.name)))?;
        let start = usize::try_from(offset % BLOCK as u64).unwrap_or(BLOCK);
        Ok(Bytes(block.get(start..).unwrap_or_default().to_vec()))
    }
}

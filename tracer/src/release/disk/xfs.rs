//! XFS's log is a ring of sectors, each marked with the cycle in which it was written. Ahead of this
//! kernel's head there must be nothing of the present cycle, and no trace of a later mount.
//!
//! The formats are in `xfs_format.h` and `xfs_log_format.h` of
//! <https://github.com/torvalds/linux/tree/v6.12/fs/xfs/libxfs>.

use super::{Bytes, Disk, Finding, not_in_memory, replaced, unknown};

const MAGIC: [u8; 4] = *b"XFSB";
const BLOCK_SIZE: usize = 4;
const UUID: usize = 32;
const LOG_START: usize = 48;
const GROUP_BLOCKS: usize = 84;
const LOG_BLOCKS: usize = 96;
const GROUP_BITS: usize = 124;

const SECTOR: u64 = 512;
const RECORD_MAGIC: u32 = 0xfeed_babe;
const RECORD_CYCLE: usize = 4;
const RECORD_LENGTH: usize = 12;

/// A mount fills this many sectors ahead of its head with empty records of the cycle before. See
/// `xlog_clear_stale_blocks` in
/// <https://github.com/torvalds/linux/blob/v6.12/fs/xfs/xfs_log_recover.c>.
const CLEARED_BY_MOUNT: u64 = 4096;
/// How often it looks again, when this node's own writes have moved the head meanwhile.
const TRIES: usize = 50;

/// A place in the log is a count of sectors since the start of cycle zero.
struct Log {
    offset: u64,
    sectors: u64,
}

impl Log {
    /// `None` if the log is on another device.
    fn of(superblock: &Bytes) -> Option<Self> {
        let word = |offset| u64::from(u32::from_be_bytes(superblock.at(offset)));
        let (start, [bits]) = (
            u64::from_be_bytes(superblock.at(LOG_START)),
            superblock.at(GROUP_BITS),
        );
        let group = start.checked_shr(bits.into())?;
        let block =
            (group.checked_mul(word(GROUP_BLOCKS))?).checked_add(start - (group << bits))?;
        let log = Self {
            offset: block.checked_mul(word(BLOCK_SIZE))?,
            sectors: word(LOG_BLOCKS) * word(BLOCK_SIZE) / SECTOR,
        };
        (start != 0 && (1..=u32::MAX.into()).contains(&log.sectors)).then_some(log)
    }

    fn read(&self, disk: &mut Disk, place: u64) -> Result<Sector, Finding> {
        let bytes = disk.direct(self.offset.saturating_add(place % self.sectors * SECTOR))?;
        let word = |offset| u32::from_be_bytes(bytes.at(offset));
        let is_record = word(0) == RECORD_MAGIC;
        Ok(Sector {
            cycle: word(if is_record { RECORD_CYCLE } else { 0 }).into(),
            is_empty_record: is_record && word(RECORD_LENGTH) == 0,
        })
    }

    /// Where this kernel will write next.
    fn head(&self, disk: &Disk) -> Option<u64> {
        let sysfs = &disk.collector.sysfs;
        let head = sysfs.xfs_attribute(&disk.info, "log/log_head_lsn")?;
        let (cycle, sector) = std::str::from_utf8(&head).ok()?.trim().split_once(':')?;
        let [cycle, sector] = [cycle, sector].map(|it| it.parse::<u32>().ok().map(u64::from));
        Some(cycle? * self.sectors + sector?)
    }
}

struct Sector {
    cycle: u64,
    is_empty_record: bool,
}

/// At least how many sectors this kernel has logged since its mount. The count can be reset.
fn logged(disk: &Disk) -> Option<u64> {
    let statistics = (disk.collector.sysfs).xfs_attribute(&disk.info, "stats/stats")?;
    let mut lines = std::str::from_utf8(&statistics).ok()?.lines();
    let counts = lines.find_map(|line| line.strip_prefix("log "))?;
    counts.split(' ').nth(1)?.parse().ok()
}

pub(super) fn compare(disk: &mut Disk) -> Result<(), Finding> {
    let superblock = disk.direct(0)?;
    let uuid = disk.collector.kernel.filesystem_uuid(disk.superblock);
    if superblock.at(0) != MAGIC || uuid.is_some_and(|uuid| uuid != superblock.at(UUID)) {
        return Err(replaced());
    }
    let log = Log::of(&superblock).ok_or_else(|| unknown("its log is on another device"))?;
    for _ in 0..TRIES {
        let logged = logged(disk).unwrap_or(0);
        let head = log.head(disk).ok_or_else(not_in_memory)?;
        // The first sector that this node has neither written, nor cleared as it mounted.
        let untouched = head + CLEARED_BY_MOUNT.saturating_sub(logged);
        let (next, far) = (log.read(disk, head)?, log.read(disk, untouched)?);
        let sign = if next.cycle >= head / log.sectors {
            "its log goes on past this node's last write"
        } else if far.is_empty_record && far.cycle + 1 == untouched / log.sectors {
            "its log was made ready by a later mount"
        } else {
            return Ok(());
        };
        if log.head(disk) == Some(head) {
            return Err(Finding::WrittenElsewhere(sign.to_owned()));
        }
    }
    Err(unknown("this node keeps writing to its log"))
}

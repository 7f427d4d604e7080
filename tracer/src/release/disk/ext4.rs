//! ext4 keeps its superblock and its journal's in the device's page cache for as long as it is
//! mounted, so a read through the cache gives this kernel's own.
//!
//! The formats are in <https://github.com/torvalds/linux/blob/v6.12/fs/ext4/ext4.h> and
//! <https://github.com/torvalds/linux/blob/v6.12/include/linux/jbd2.h>.

use std::thread::sleep;
use std::time::Duration;

use jiff::Timestamp;

use super::{Bytes, Disk, Finding, replaced};

const SUPERBLOCK: u64 = 1024;
const LOG_BLOCK_SIZE: usize = 0x18;
const MOUNT_TIME: usize = 0x2c;
const MOUNT_COUNT: usize = 0x34;
const LAST_CHECK: usize = 0x40;
const INCOMPATIBLE_FEATURES: usize = 0x60;
const UUID: usize = 0x68;
const JOURNAL_INODE: usize = 0xe0;
/// A copy of the journal inode's map of blocks.
const JOURNAL_BLOCKS: usize = 0x10c;
const NEEDS_RECOVERY: u8 = 0x4;
const EXTENTS_MAGIC: u16 = 0xf30a;

const JOURNAL_MAGIC: u32 = 0xc03b_3998;
const JOURNAL_SEQUENCE: usize = 0x18;

/// A remount or a thaw on this node changes the cache a moment before the disk.
const OWN_WRITE: Duration = Duration::from_millis(500);

pub(super) fn compare(disk: &mut Disk) -> Result<(), Finding> {
    // Each can show a mount where this node has since overwritten the other.
    let journal = compare_journal(disk);
    if matches!(
        journal,
        Err(Finding::WrittenElsewhere(_) | Finding::TimedOut)
    ) {
        return journal;
    }
    match compare_superblock(disk) {
        Err(Finding::WrittenElsewhere(_)) => {
            sleep(OWN_WRITE);
            compare_superblock(disk)
        }
        other => other,
    }
}

/// These fields are written at once. The others go through the journal, and reach the disk later.
fn compare_superblock(disk: &mut Disk) -> Result<(), Finding> {
    let theirs = disk.direct_under_cache(SUPERBLOCK)?;
    let ours = disk.cached(SUPERBLOCK)?;
    let mount = |it: &Bytes| (it.at::<4>(MOUNT_TIME), it.at::<2>(MOUNT_COUNT));
    let recovery = |it: &Bytes| {
        let [features] = it.at(INCOMPATIBLE_FEATURES);
        (features & NEEDS_RECOVERY, it.at::<4>(LAST_CHECK))
    };
    let sign = if theirs.at::<16>(UUID) != ours.at(UUID) {
        return Err(replaced());
    } else if mount(&theirs) != mount(&ours) {
        let time = u32::from_le_bytes(theirs.at(MOUNT_TIME));
        let time = Timestamp::from_second(time.into()).unwrap_or_default();
        format!(
            "its superblock has a mount at {}",
            time.strftime("%F %T UTC")
        )
    } else if recovery(&theirs) != recovery(&ours) {
        "its superblock shows that it was recovered or checked".to_owned()
    } else {
        return Ok(());
    };
    Err(Finding::WrittenElsewhere(sign))
}

/// Another node's mount replays this one's journal, and starts it again at a later transaction.
fn compare_journal(disk: &mut Disk) -> Result<(), Finding> {
    let Some(offset) = journal_start(&disk.cached(SUPERBLOCK)?) else {
        return Ok(());
    };
    let (theirs, ours) = (disk.direct_under_cache(offset)?, disk.cached(offset)?);
    let sequence = |it: &Bytes| {
        let is_journal = u32::from_be_bytes(it.at(0)) == JOURNAL_MAGIC;
        is_journal.then(|| u32::from_be_bytes(it.at(JOURNAL_SEQUENCE)))
    };
    match sequence(&theirs).zip(sequence(&ours)) {
        Some((theirs, ours)) if theirs.wrapping_sub(ours).cast_signed() > 0 => {
            Err(Finding::WrittenElsewhere(format!(
                "its journal starts at transaction {theirs}, and this node left it at {ours}"
            )))
        }
        _ => Ok(()),
    }
}

/// `None` if it has no journal, or an external one, or one so large that its map is elsewhere.
fn journal_start(superblock: &Bytes) -> Option<u64> {
    let half = |offset| u16::from_le_bytes(superblock.at(JOURNAL_BLOCKS + offset));
    let word = |offset| u32::from_le_bytes(superblock.at(offset));
    let block = match (half(0), half(6)) {
        _ if word(JOURNAL_INODE) == 0 => return None,
        // A header with a depth of zero, and then the first extent.
        (EXTENTS_MAGIC, 0) => u64::from(half(18)) << 32 | u64::from(word(JOURNAL_BLOCKS + 20)),
        (EXTENTS_MAGIC, _) => return None,
        _ => word(JOURNAL_BLOCKS).into(),
    };
    block.checked_mul(1024_u64.checked_shl(word(LOG_BLOCK_SIZE))?)
}

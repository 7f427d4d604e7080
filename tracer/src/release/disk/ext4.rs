//! ext4 keeps its superblock and its journal's in the device's page cache for as long as it is
//! mounted, so a read through the cache gives this kernel's own.
//!
//! The formats are in <https://github.com/torvalds/linux/blob/v6.12/fs/ext4/ext4.h> and
//! <https://github.com/torvalds/linux/blob/v6.12/include/linux/jbd2.h>.

use std::thread::sleep;
use std::time::Duration;

use jiff::Timestamp;

use super::{Bytes, Disk, Finding, replaced, unknown};

const SUPERBLOCK: u64 = 1024;
const LOG_BLOCK_SIZE: usize = 0x18;
const MOUNT_TIME: usize = 0x2c;
const MOUNT_COUNT: usize = 0x34;
const LAST_CHECK: usize = 0x40;
const COMPATIBLE_FEATURES: usize = 0x5c;
const INCOMPATIBLE_FEATURES: usize = 0x60;
const UUID: usize = 0x68;
const JOURNAL_INODE: usize = 0xe0;
/// A copy of the journal inode's map of blocks.
const JOURNAL_BLOCKS: usize = 0x10c;
const HAS_JOURNAL: u32 = 0x4;
const NEEDS_RECOVERY: u8 = 0x4;
const EXTENTS_MAGIC: u16 = 0xf30a;
const MAX_DEPTH: usize = 6;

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
    let mut superblock = compare_superblock(disk);
    if matches!(superblock, Err(Finding::WrittenElsewhere(_))) {
        sleep(OWN_WRITE);
        superblock = compare_superblock(disk);
    }
    superblock.and(journal)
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
    let Some(offset) = journal_start(disk)? else {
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
        Some(_) => Ok(()),
        None => Err(journal_not_found()),
    }
}

/// `None` if it has no journal.
fn journal_start(disk: &mut Disk) -> Result<Option<u64>, Finding> {
    let superblock = disk.cached(SUPERBLOCK)?;
    let word = |bytes: &Bytes, offset| u32::from_le_bytes(bytes.at(offset));
    let half = |bytes: &Bytes, offset| u16::from_le_bytes(bytes.at(offset));
    if word(&superblock, COMPATIBLE_FEATURES) & HAS_JOURNAL == 0 {
        return Ok(None);
    } else if word(&superblock, JOURNAL_INODE) == 0 {
        return Err(unknown("its journal is on another device"));
    }
    let block_size = 1024_u64 << word(&superblock, LOG_BLOCK_SIZE).min(6);
    let offset =
        |high: u16, low: u32| (u64::from(high) << 32 | u64::from(low)).saturating_mul(block_size);
    let mut node = Bytes(superblock.at::<60>(JOURNAL_BLOCKS).to_vec());
    if half(&node, 0) != EXTENTS_MAGIC {
        // ext3 has a plain list of blocks.
        return Ok(Some(offset(0, word(&node, 0))));
    }
    // A node has a header with its depth, and then extents, or above the leaves, more nodes.
    for _ in 0..MAX_DEPTH {
        node = match (half(&node, 0), half(&node, 6)) {
            (EXTENTS_MAGIC, 0) => return Ok(Some(offset(half(&node, 18), word(&node, 20)))),
            (EXTENTS_MAGIC, _) => disk.cached(offset(half(&node, 20), word(&node, 16)))?,
            _ => break,
        };
    }
    Err(journal_not_found())
}

fn journal_not_found() -> Finding {
    unknown("its journal cannot be found")
}

//! btrfs numbers its commits, and has the latest number in each device's superblock.
//!
//! The format is `btrfs_super_block` in
//! <https://github.com/torvalds/linux/blob/v6.12/include/uapi/linux/btrfs_tree.h>.

use super::{Bytes, Disk, Finding, not_in_memory, replaced};
use crate::collect::census::btrfs_superblocks;

const SUPERBLOCK: u64 = 64 << 10;
const ID: usize = 32;
const GENERATION: usize = 72;
/// Set by an `fsync` between two commits.
const LOG_ROOT: usize = 96;

pub(super) fn compare(disk: &mut Disk) -> Result<(), Finding> {
    let theirs = disk.direct(SUPERBLOCK)?;
    let ours = btrfs_superblocks(&disk.collector.kernel, disk.superblock);
    let ours: Vec<_> = ours.into_iter().map(Bytes).collect();
    let generation = |it: &Bytes| u64::from_le_bytes(it.at(GENERATION));
    let has_log = |it: &Bytes| it.at(LOG_ROOT) != [0; 8];
    let latest = ours
        .iter()
        .map(generation)
        .max()
        .ok_or_else(not_in_memory)?;
    let found = generation(&theirs);
    let sign = if ours.iter().all(|it| it.at::<16>(ID) != theirs.at(ID)) {
        return Err(replaced());
    } else if found > latest {
        format!("it is at generation {found}, and this node left it at {latest}")
    } else if found == latest && has_log(&theirs) && !ours.iter().any(has_log) {
        "it has a log that this node did not write".to_owned()
    } else {
        return Ok(());
    };
    Err(Finding::WrittenElsewhere(sign))
}

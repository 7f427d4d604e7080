//! Whether another node has written to a filesystem that a release would end.
//!
//! Ending a filesystem writes this node's idea of it over whatever the other node has written.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use serde::Serialize;

use super::{Reason, Refusal};
use crate::census::{Census, Device, Filesystem};
use crate::{DeviceInfo, DeviceNumber, ObjectId, Printable, printable};

/// The formats in which busymount can see another node's mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskFormat {
    Ext4,
    Xfs,
    Btrfs,
}

impl DiskFormat {
    pub(crate) fn of(fs_type: &str) -> Option<Self> {
        match fs_type {
            "ext2" | "ext3" | "ext4" => Some(Self::Ext4),
            "xfs" => Some(Self::Xfs),
            "btrfs" => Some(Self::Btrfs),
            _ => None,
        }
    }
}

/// Even a read-only XFS writes an unmount record into its log. See `xfs_log_unmount_write` in
/// <https://github.com/torvalds/linux/blob/v6.12/fs/xfs/xfs_log.c>.
pub(crate) fn writes_as_it_ends(fs_type: &str, read_only: bool, became_so: bool) -> bool {
    fs_type != "overlay" && (!read_only || became_so || fs_type == "xfs")
}

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum DiskResult {
    /// The disk is as this node left it.
    Unchanged,
    /// A plan alone opens no device.
    NotRead,
    Unknown,
    TimedOut,
    WrittenElsewhere,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DiskCheck {
    pub device: Printable,
    pub fs_type: Printable,
    pub result: DiskResult,
    /// What was found, or why nothing could be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<Printable>,
    /// Whether `--shutdown` has it shut down before its copies are unmounted.
    pub shutdown: bool,
    /// Whether nothing but the disk stands in the way of a release.
    #[serde(skip)]
    pub can_be_released: bool,
    #[serde(skip)]
    pub filesystem: ObjectId,
    #[serde(skip)]
    pub info: Arc<DeviceInfo>,
    /// The device with the superblock. That is not `info` if that is an external journal.
    #[serde(skip)]
    pub number: DeviceNumber,
}

impl DiskCheck {
    /// One for each filesystem of the stack that writes as it ends.
    pub fn needed_for(census: &Census, device: &Device) -> Vec<Self> {
        let mut seen = FxHashSet::default();
        let stack = census.stack(device).into_iter();
        let all = stack.flat_map(|on| census.filesystems_on(on).map(move |found| (on, found)));
        all.filter(|(_, (id, found))| {
            writes_as_it_ends(
                &found.fs_type,
                found.read_only,
                census.became_read_only(found),
            ) && seen.insert(*id)
        })
        .map(|(on, (id, found))| Self {
            can_be_released: !census.node_has_any(&found.mounts),
            ..Self::new(&on.info, id, found)
        })
        .collect()
    }

    fn new(info: &Arc<DeviceInfo>, id: ObjectId, filesystem: &Filesystem) -> Self {
        let fs_type = &filesystem.fs_type;
        let (result, detail) = match DiskFormat::of(fs_type) {
            Some(_) => (DiskResult::NotRead, None),
            None => (
                DiskResult::Unknown,
                Some(printable("only ext4, XFS and btrfs can be checked")),
            ),
        };
        Self {
            device: info.name.clone(),
            fs_type: fs_type.clone(),
            result,
            detail,
            shutdown: false,
            can_be_released: true,
            filesystem: id,
            info: info.clone(),
            // btrfs has a number of no device, and a superblock on each of its own.
            number: Some(filesystem.device)
                .filter(|number| number.major != 0)
                .unwrap_or(info.key.number),
        }
    }

    pub fn format(&self) -> Option<DiskFormat> {
        DiskFormat::of(&self.fs_type)
    }

    fn can_shut_down(&self) -> bool {
        self.can_be_released && self.format() == Some(DiskFormat::Xfs)
    }

    /// A shutdown loses this node's unwritten changes, so a disk that is unchanged gets none.
    pub fn allow_shutdown(&mut self) {
        self.shutdown = self.can_shut_down()
            && matches!(
                self.result,
                DiskResult::WrittenElsewhere | DiskResult::Unknown
            );
    }

    /// Whether the operator must vouch that no other node has had the volume.
    pub fn is_open(&self) -> bool {
        self.result == DiskResult::Unknown && !self.shutdown
    }

    pub fn refusal(&self) -> Option<Refusal> {
        let reason = match self.result {
            DiskResult::WrittenElsewhere if !self.shutdown => Reason::WrittenElsewhere,
            DiskResult::TimedOut => Reason::DiskTimedOut,
            _ => return None,
        };
        let mut refusal = Refusal::new(reason);
        if let Some(detail) = &self.detail {
            refusal.summary = format!("{} ({}: {detail})", refusal.summary, self.device);
        }
        if reason == Reason::WrittenElsewhere {
            refusal.commands = self.ways_out();
        }
        Some(refusal)
    }

    /// Each of them alone keeps this node from writing again.
    fn ways_out(&self) -> Vec<String> {
        let name = self.device.shell_word();
        let shutdown = self
            .can_shut_down()
            .then(|| format!("busymount release {name} --apply --shutdown"));
        // Without these flags, the suspend that swaps the table would write the filesystem out.
        let error_table = (self.info.is_map() && self.info.key.number == self.number)
            .then(|| format!("dmsetup wipe_table --force --noflush --nolockfs {name}"));
        shutdown.into_iter().chain(error_table).collect()
    }
}

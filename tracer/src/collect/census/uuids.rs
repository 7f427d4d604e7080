//! Two devices with one filesystem's UUID. udev's database has those of the disks, so none is read.

use std::sync::Arc;

use tracer_model::{DeviceInfo, DeviceKind, DeviceNumber};
use uuid::Uuid;

use super::context::Context;
use super::superblocks::magic;
use super::{Sysfs, health};
use crate::collect::identity::Files;
use crate::kernel::Address;

/// The type and UUID of the filesystem that udev last found on the first of `disks` that it has read.
pub(super) fn on_disk(files: &Files, disks: &[DeviceNumber]) -> Option<(String, [u8; 16])> {
    disks.iter().find_map(|number| {
        let record = files.udev_record(*number)?;
        let property = |name| record.lines().find_map(|line| line.strip_prefix(name));
        let uuid = Uuid::parse_str(property("E:ID_FS_UUID=")?).ok()?;
        Some((property("E:ID_FS_TYPE=")?.to_owned(), uuid.into_bytes()))
    })
}

/// Whether PID 1's `mountinfo` has `nouuid` among the options of this filesystem.
fn has_nouuid(files: &Files, number: DeviceNumber) -> bool {
    let (table, number) = (
        files.read("/proc/1/mountinfo").unwrap_or_default(),
        number.to_string(),
    );
    String::from_utf8_lossy(&table).lines().any(|line| {
        line.split(' ').nth(2) == Some(&number)
            && line.split([' ', ',']).any(|word| word == "nouuid")
    })
}

/// The device, and for a multipath map its paths: udev reads only the maps that multipathd announces.
pub(super) fn disks_of(sysfs: &Sysfs, info: &DeviceInfo) -> Vec<DeviceNumber> {
    let paths = (info.kind == DeviceKind::Multipath).then(|| sysfs.below(info));
    let paths = paths.into_iter().flatten().map(|path| path.key.number);
    std::iter::once(info.key.number).chain(paths).collect()
}

impl Context<'_> {
    /// For a device that nothing has open, the filesystem because of which XFS would refuse it. See
    /// `xfs_uuid_mount` in <https://github.com/torvalds/linux/blob/v6.12/fs/xfs/xfs_mount.c>.
    pub(super) fn duplicate_of(&self, info: &DeviceInfo) -> Option<Address> {
        self.superblocks.of_kind(magic::XFS).next()?;
        let disks = disks_of(self.sources.sysfs, info);
        let (_, uuid) = self
            .sources
            .read(move |files| on_disk(files, &disks))
            .filter(|it| it.0 == "xfs")?;
        let mut same = self.superblocks.all().iter().filter(|it| {
            it.magic == magic::XFS && self.kernel.filesystem_uuid(it.address) == Some(uuid)
        });
        let owner = same.find(|it| {
            let number = it.device;
            let by_options = || self.sources.read(move |files| has_nouuid(files, number));
            !self
                .kernel
                .xfs_ignores_uuid(it.address)
                .unwrap_or_else(by_options)
        });
        owner.map(|found| found.address)
    }

    /// For a filesystem whose device has no path left, a usable and unused one with its UUID.
    pub(super) fn returned_as(&self, filesystem: Address) -> Option<Arc<DeviceInfo>> {
        let (sysfs, uuid) = (self.sources.sysfs, self.kernel.filesystem_uuid(filesystem)?);
        let is_unused = |info: &&Arc<DeviceInfo>| {
            self.bdevs
                .get(&info.key)
                .is_none_or(|bdev| bdev.holder == Address::NULL)
        };
        let others = sysfs
            .all()
            .filter(is_unused)
            .map(|info| (info.clone(), disks_of(self.sources.sysfs, info)));
        let mut others: Vec<_> = others.collect();
        let same: Vec<_> = self.sources.read(move |files| {
            others.retain(|(_, disks)| on_disk(files, disks).is_some_and(|it| it.1 == uuid));
            others
        });
        let mut same = same.into_iter().map(|(info, _)| info);
        same.find(|info| !health::of(self.sources, &self.bdevs, info, 0).is_sick())
    }
}

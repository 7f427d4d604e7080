//! Which disks a ZFS pool is on. udev's database has their labels, so none is read.

use std::sync::Arc;

use tracer_model::DeviceInfo;

use crate::collect::Collector;

/// The devices that bear the pool's name. Another pool's may too, such as a virtual machine's.
pub(super) fn labelled(collector: &Collector, pool: &[u8]) -> Vec<Arc<DeviceInfo>> {
    let mut devices: Vec<_> = collector.sysfs.all().cloned().collect();
    // Of the characters that a pool's name may have, udev escapes only the space.
    let name = String::from_utf8_lossy(pool).replace(' ', r"\x20");
    let properties = [
        "E:ID_FS_TYPE=zfs_member".to_owned(),
        format!("E:ID_FS_LABEL_ENC={name}"),
    ];
    collector.read_files(move |files| {
        devices.retain(|info| {
            let record = files.udev_record(info.key.number).unwrap_or_default();
            (properties.iter()).all(|property| record.lines().any(|line| line == property))
        });
        devices
    })
}

//! A block device, as sysfs names it.

use serde::{Deserialize, Serialize};

use crate::{DeviceNumber, Printable, printable};

/// One life of a device. Its name, number and uuid all come back when a map is made again; the
/// inode of its sysfs entry does not.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct DeviceKey {
    pub number: DeviceNumber,
    /// Zero for a device that was detached from under its filesystem.
    pub generation: u64,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum DeviceKind {
    Multipath,
    /// A partition that is a map of its own, as kpartx makes them.
    MappedPartition,
    Lvm,
    Crypt,
    /// Any other device-mapper device.
    Dm,
    Partition,
    Raid,
    Bcache,
    Loop,
    #[default]
    Disk,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceInfo {
    pub key: DeviceKey,
    /// The map's name, or else the kernel's.
    pub name: Printable,
    pub sysfs_name: Printable,
    pub uuid: Option<Printable>,
    pub kind: DeviceKind,
}

impl DeviceInfo {
    pub fn wwid(&self) -> Option<&str> {
        self.uuid.as_deref()?.strip_prefix("mpath-")
    }

    pub fn is_map(&self) -> bool {
        self.sysfs_name.starts_with("dm-")
    }

    pub fn is_partition(&self) -> bool {
        matches!(
            self.kind,
            DeviceKind::Partition | DeviceKind::MappedPartition
        )
    }

    pub fn is_detached(&self) -> bool {
        self.key.generation == 0
    }

    /// The device's node under `/dev`.
    pub fn node(&self) -> Printable {
        let directory = if self.is_map() {
            "/dev/mapper/"
        } else {
            "/dev/"
        };
        // sysfs writes a name's slashes as `!`.
        let name = self
            .name
            .to_bytes()
            .into_iter()
            .map(|byte| if byte == b'!' { b'/' } else { byte });
        printable(directory.bytes().chain(name).collect::<Vec<_>>())
    }

    /// `VG/LV` of the logical volume that it is, or of which it is one of LVM's inner layers.
    pub fn owning_volume(&self) -> Option<Printable> {
        // LVM forbids these in the names that its users choose.
        const INNER: [&str; 10] = [
            "_tdata", "_tmeta", "_rimage", "_rmeta", "_mimage", "_mlog", "_corig", "_wcorig",
            "_iorig", "_imeta",
        ];
        let mut parts = self.lvm_names()?.into_iter();
        let (group, volume) = (parts.next()?, parts.next()?);
        let inner = INNER.iter().filter_map(|layer| volume.find(layer)).min();
        format!("{group}/{}", &volume[..inner.unwrap_or(volume.len())])
            .parse()
            .ok()
    }

    /// The volume group and logical volume.
    pub fn logical_volume(&self) -> Option<(String, String)> {
        let [group, volume] = self.lvm_names()?.try_into().ok()?;
        Some((group, volume))
    }

    /// The parts of an LVM map's name. One hyphen joins them, and their own are doubled.
    fn lvm_names(&self) -> Option<Vec<String>> {
        if self.kind != DeviceKind::Lvm {
            return None;
        }
        let mut parts = vec![String::new()];
        let mut characters = self.name.chars().peekable();
        while let Some(character) = characters.next() {
            if character == '-' && characters.next_if_eq(&'-').is_none() {
                parts.push(String::new());
            } else {
                parts.last_mut()?.push(character);
            }
        }
        Some(parts)
    }
}

//! The node's block devices, as sysfs lists them. Reading it opens no device.

use std::collections::BTreeMap;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::kernel::DeviceNumber;
use crate::text::printable;

const LOOP_MAJOR: u32 = 7;

/// One life of a device. Its name, number and uuid all come back when a map is made anew; the
/// inode of its sysfs entry does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceKey {
    pub number: DeviceNumber,
    /// Zero for a device that was detached from under its filesystem.
    pub generation: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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

/// The names are printable text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceInfo {
    pub key: DeviceKey,
    /// The map's name, or else the kernel's.
    pub name: String,
    pub sysfs_name: String,
    pub uuid: Option<String>,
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
    pub fn node(&self) -> String {
        let directory = if self.is_map() { "/dev/mapper" } else { "/dev" };
        format!("{directory}/{}", self.name.replace('!', "/"))
    }

    /// As [`Self::logical_volume`], or for one of LVM's inner layers, the volume that it is part of.
    pub fn owning_volume(&self) -> Option<(String, String)> {
        // LVM forbids these in the names that its users choose.
        const INNER: [&str; 10] = [
            "_tdata", "_tmeta", "_rimage", "_rmeta", "_mimage", "_mlog", "_corig", "_wcorig",
            "_iorig", "_imeta",
        ];
        let mut parts = self.lvm_names()?.into_iter();
        let (group, mut volume) = (parts.next()?, parts.next()?);
        volume.truncate(
            INNER
                .iter()
                .filter_map(|layer| volume.find(layer))
                .min()
                .unwrap_or(volume.len()),
        );
        Some((group, volume))
    }

    /// The volume group and logical volume.
    pub fn logical_volume(&self) -> Option<(String, String)> {
        let mut parts = self.lvm_names()?.into_iter();
        let names = (parts.next()?, parts.next()?);
        parts.next().is_none().then_some(names)
    }

    /// The parts of an LVM map's name, in which their own hyphens are doubled.
    fn lvm_names(&self) -> Option<Vec<String>> {
        (self.kind == DeviceKind::Lvm).then(|| {
            let name = self.name.replace("--", "\0");
            name.split('-')
                .map(|part| part.replace('\0', "-"))
                .collect()
        })
    }
}

#[derive(Debug)]
pub struct Sysfs {
    root: PathBuf,
    devices: BTreeMap<DeviceNumber, Arc<DeviceInfo>>,
}

impl Sysfs {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self {
            root: root.into(),
            devices: BTreeMap::new(),
        }
    }

    /// Notices devices that came or went. Only new ones are read.
    pub fn refresh(&mut self) -> io::Result<()> {
        let directory = self.root.join("class/block");
        let entries = fs::read_dir(&directory)?;
        let known = std::mem::take(&mut self.devices).into_values();
        let mut known: BTreeMap<_, _> = known.map(|info| (info.key.generation, info)).collect();
        for entry in entries.flatten() {
            let read = || describe(&entry.path(), entry.ino()).map(Arc::new);
            if let Some(info) = known.remove(&entry.ino()).or_else(read) {
                self.devices.insert(info.key.number, info);
            }
        }
        Ok(())
    }

    /// Reads every device again, since a map can be renamed.
    pub fn reload(&mut self) -> io::Result<()> {
        let known = std::mem::take(&mut self.devices);
        self.refresh().inspect_err(|_| self.devices = known)
    }

    /// Whether the device still has the name and uuid that were read.
    pub fn is_current(&self, info: &DeviceInfo) -> bool {
        describe(&self.directory(info), info.key.generation).is_some_and(|now| now == *info)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<DeviceInfo>> {
        self.devices.values()
    }

    pub fn by_number(&self, number: DeviceNumber) -> Option<&Arc<DeviceInfo>> {
        self.devices.get(&number)
    }

    pub fn get(&self, key: DeviceKey) -> Option<&Arc<DeviceInfo>> {
        self.by_number(key.number).filter(|info| info.key == key)
    }

    pub(super) fn directory(&self, info: &DeviceInfo) -> PathBuf {
        self.root.join("class/block").join(&info.sysfs_name)
    }

    pub fn attribute(&self, info: &DeviceInfo, name: &str) -> Option<String> {
        attribute(&self.directory(info), name)
    }

    /// The devices that have an entry in `directory`.
    fn listed_in(&self, directory: &Path) -> Vec<Arc<DeviceInfo>> {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        let numbers = entries.filter_map(|entry| attribute(&entry.path(), "dev")?.parse().ok());
        let mut devices: Vec<_> = numbers
            .filter_map(|number| self.by_number(number))
            .cloned()
            .collect();
        devices.sort_by_key(|info| info.key);
        devices
    }

    /// The devices stacked directly on this one.
    pub fn above(&self, info: &DeviceInfo) -> Vec<Arc<DeviceInfo>> {
        self.listed_in(&self.directory(info).join("holders"))
    }

    /// The devices that this one is stacked on, or the disk of which it is a partition.
    pub fn below(&self, info: &DeviceInfo) -> Vec<Arc<DeviceInfo>> {
        if info.kind != DeviceKind::Partition {
            return self.listed_in(&self.directory(info).join("slaves"));
        }
        let disk = self
            .attribute(info, "../dev")
            .and_then(|number| number.parse().ok());
        disk.and_then(|number| self.by_number(number))
            .into_iter()
            .cloned()
            .collect()
    }

    /// The member devices of the mounted btrfs filesystem with this id.
    pub fn btrfs_members(&self, id: &str) -> Vec<Arc<DeviceInfo>> {
        self.listed_in(&self.root.join("fs/btrfs").join(id).join("devices"))
    }
}

fn attribute(directory: &Path, name: &str) -> Option<String> {
    let bytes = fs::read(directory.join(name)).ok()?;
    Some(printable(bytes.strip_suffix(b"\n").unwrap_or(&bytes))).filter(|text| !text.is_empty())
}

fn describe(directory: &Path, generation: u64) -> Option<DeviceInfo> {
    let sysfs_name = directory.file_name()?.to_str()?.to_owned();
    let number: DeviceNumber = attribute(directory, "dev")?.parse().ok()?;
    let key = DeviceKey { number, generation };
    if sysfs_name.starts_with("dm-") {
        let (name, uuid) = (
            attribute(directory, "dm/name")?,
            attribute(directory, "dm/uuid"),
        );
        let kind = match uuid.as_deref().and_then(|uuid| uuid.split('-').next()) {
            Some("mpath") => DeviceKind::Multipath,
            Some("LVM") => DeviceKind::Lvm,
            Some("CRYPT") => DeviceKind::Crypt,
            Some(owner) if owner.starts_with("part") => DeviceKind::MappedPartition,
            _ => DeviceKind::Dm,
        };
        return Some(DeviceInfo {
            key,
            name,
            sysfs_name,
            uuid,
            kind,
        });
    }
    let kind = match &sysfs_name {
        _ if directory.join("partition").exists() => DeviceKind::Partition,
        _ if number.major == LOOP_MAJOR => DeviceKind::Loop,
        name if name.starts_with("md") => DeviceKind::Raid,
        name if name.starts_with("bcache") => DeviceKind::Bcache,
        _ => DeviceKind::Disk,
    };
    Some(DeviceInfo {
        key,
        name: sysfs_name.clone(),
        sysfs_name,
        uuid: None,
        kind,
    })
}

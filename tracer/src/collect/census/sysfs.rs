//! The node's block devices, as sysfs lists them. Reading it opens no device.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use tracer_model::{DeviceInfo, DeviceKey, DeviceKind, DeviceNumber, Gap, Printable, printable};

// <https://github.com/torvalds/linux/blob/v6.12/include/uapi/linux/major.h>
const LOOP_MAJOR: u32 = 7;

#[derive(Debug)]
pub struct Sysfs {
    root: PathBuf,
    devices: BTreeMap<DeviceNumber, Arc<DeviceInfo>>,
    /// Whether the last listing failed, or left a device out.
    is_stale: bool,
    /// Whether a read has failed since [`Self::take_gap`].
    failed: Cell<bool>,
}

impl Sysfs {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self {
            root: root.into(),
            devices: BTreeMap::new(),
            is_stale: false,
            failed: Cell::new(false),
        }
    }

    /// Fails where there is no sysfs at all.
    pub fn check(&self) -> io::Result<()> {
        fs::read_dir(self.root.join("class/block")).map(drop)
    }

    /// Notices devices that came or went. Only new ones are read.
    pub fn refresh(&mut self) {
        self.list(true);
    }

    /// Also notices the maps that have been renamed.
    pub fn reload(&mut self) {
        self.list(false);
    }

    /// If sysfs cannot be read just now, the last list serves, with a gap.
    fn list(&mut self, trust_known: bool) {
        self.failed.set(false);
        let directory = self.root.join("class/block");
        let known: BTreeMap<_, _> = self.all().map(|info| (info.key.generation, info)).collect();
        let entries = fs::read_dir(&directory).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries = self.or_gap(&directory, entries);
        let devices = entries.iter().flatten().filter_map(|entry| {
            let known = known.get(&entry.ino()).map(|&info| info.clone());
            let read = || self.describe(&entry.path(), entry.ino()).map(Arc::new);
            match known {
                Some(info) if trust_known || self.is_current(&info) => Some(info),
                known => read().or(known.filter(|_| self.failed.get())),
            }
        });
        let devices = devices.map(|info| (info.key.number, info)).collect();
        if entries.is_some() {
            self.devices = devices;
        }
        self.is_stale = self.failed.take() || entries.is_none();
    }

    /// Whether something could not be read, in the last listing or since the last call.
    pub fn take_gap(&self) -> Option<Gap> {
        (self.failed.take() || self.is_stale).then_some(Gap::Sysfs)
    }

    fn or_gap<T>(&self, path: &Path, result: io::Result<T>) -> Option<T> {
        let note = |error: &io::Error| {
            // The device has no such attribute, or is being removed.
            let absent = [
                libc::ENOENT,
                libc::ENOTDIR,
                libc::ENODEV,
                libc::ENXIO,
                libc::EINVAL,
            ];
            if !error
                .raw_os_error()
                .is_some_and(|code| absent.contains(&code))
            {
                tracing::debug!(path = %printable(path.as_os_str().as_encoded_bytes()), %error, "cannot read sysfs");
                self.failed.set(true);
            }
        };
        result.inspect_err(note).ok()
    }

    /// Whether the device still has the name and uuid that were read. Only a map's can change, and
    /// its uuid only while it has none: `dm_hash_rename` in
    /// <https://github.com/torvalds/linux/blob/v6.12/drivers/md/dm-ioctl.c>.
    pub fn is_current(&self, info: &DeviceInfo) -> bool {
        !info.is_map()
            || self.attribute(info, "dm/name").as_ref() == Some(&info.name)
                && (info.uuid.is_some() || self.attribute(info, "dm/uuid").is_none())
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<DeviceInfo>> + Clone {
        self.devices.values()
    }

    pub fn by_number(&self, number: DeviceNumber) -> Option<&Arc<DeviceInfo>> {
        self.devices.get(&number)
    }

    pub fn get(&self, key: DeviceKey) -> Option<&Arc<DeviceInfo>> {
        self.by_number(key.number).filter(|info| info.key == key)
    }

    pub(super) fn directory(&self, info: &DeviceInfo) -> PathBuf {
        self.root.join("class/block").join(info.sysfs_name.as_str())
    }

    pub fn attribute(&self, info: &DeviceInfo, name: &str) -> Option<Printable> {
        self.read(&self.directory(info), name)
    }

    /// The last name in the path that one of the device's links leads to.
    pub(super) fn link_name(&self, info: &DeviceInfo, name: &str) -> Option<Printable> {
        let path = self.directory(info).join(name);
        Some(printable(
            self.or_gap(&path, fs::read_link(&path))?
                .file_name()?
                .as_encoded_bytes(),
        ))
    }

    /// Of the NVMe subsystem that the disk belongs to. `None` unless all could be read.
    pub(super) fn nvme_controller_states(&self, info: &DeviceInfo) -> Option<Vec<Printable>> {
        let subsystem = self.directory(info).join("device");
        self.read(&subsystem, "subsysnqn")?;
        let entries = fs::read_dir(&subsystem).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let is_controller = |entry: &fs::DirEntry| {
            let name = entry.file_name();
            let number = name.to_str().and_then(|it| it.strip_prefix("nvme"));
            number.is_some_and(|it| it.parse::<u32>().is_ok())
        };
        let controllers = self
            .or_gap(&subsystem, entries)?
            .into_iter()
            .filter(is_controller);
        controllers
            .map(|entry| self.read(&entry.path(), "state"))
            .collect()
    }

    /// The devices that have an entry in `directory`.
    fn listed_in(&self, directory: &Path) -> Vec<Arc<DeviceInfo>> {
        let entries = self
            .or_gap(directory, fs::read_dir(directory))
            .into_iter()
            .flatten();
        let entries = entries.filter_map(|entry| self.or_gap(directory, entry));
        let numbers = entries.filter_map(|entry| self.read(&entry.path(), "dev")?.parse().ok());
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

    /// The inode of a mounted filesystem's directory. sysfs hands these out in rising order.
    pub(super) fn filesystem_inode(&self, kind: &str, name: &str) -> Option<u64> {
        let path = self.root.join("fs").join(kind).join(name);
        Some(self.or_gap(&path, fs::symlink_metadata(&path))?.ino())
    }

    /// A file of the XFS filesystem that is mounted from the device.
    pub fn xfs_attribute(&self, info: &DeviceInfo, name: &str) -> Option<Vec<u8>> {
        let directory = self.root.join("fs/xfs").join(info.sysfs_name.as_str());
        fs::read(directory.join(name)).ok()
    }

    fn read(&self, directory: &Path, name: &str) -> Option<Printable> {
        let path = directory.join(name);
        let bytes = self.or_gap(&path, fs::read(&path))?;
        Some(printable(bytes.strip_suffix(b"\n").unwrap_or(&bytes))).filter(|text| !text.is_empty())
    }

    fn describe(&self, directory: &Path, generation: u64) -> Option<DeviceInfo> {
        let sysfs_name = printable(directory.file_name()?.as_encoded_bytes());
        let number: DeviceNumber = self.read(directory, "dev")?.parse().ok()?;
        let key = DeviceKey { number, generation };
        if sysfs_name.starts_with("dm-") {
            let (name, uuid) = (
                self.read(directory, "dm/name")?,
                self.read(directory, "dm/uuid"),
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
}

//! Learning which volume a device is, while its paths still say so.

use super::Inspector;
use crate::census::{Census, Device, DeviceKey, DeviceSummary};
use crate::identity::{Volume, volume_path};
use crate::kernel::event;

/// How many of a filesystem's mounts are searched for a volume's path.
const SAMPLE: usize = 32;

/// A subPath of a config map or an emptyDir is a bind of the node's own disk, which is no volume.
fn is_sub_path(path: &[u8]) -> bool {
    path.split(|&byte| byte == b'/')
        .any(|name| name == b"volume-subpaths")
}

impl Inspector {
    pub(super) fn learn_volume(&mut self, key: DeviceKey, paths: &[Vec<u8>]) {
        let (named, others): (Vec<_>, Vec<_>) = paths
            .iter()
            .cloned()
            .partition(|path| volume_path(path).is_some());
        if named.is_empty() || !others.is_empty() && named.iter().all(|path| is_sub_path(path)) {
            return;
        }
        if let Some(volume) = self.namer.volume(&named) {
            self.volumes.entry(key).or_default().merge(volume);
        }
    }

    pub fn name_volumes<'a>(&mut self, devices: impl IntoIterator<Item = &'a DeviceSummary>) {
        self.namer.start();
        for device in devices {
            let paths: Vec<_> = device.paths().cloned().collect();
            self.learn_volume(device.info.key, &paths);
        }
    }

    /// Whether the node has this mount too.
    pub fn reaches_node(&self, mount: &event::Mount) -> bool {
        self.senders.contains(&mount.parent_group)
            || self
                .node()
                .iter()
                .any(|found| found.inode == mount.namespace)
    }

    /// A holder chooses its own paths, so they count only where the node's have told nothing.
    pub(super) fn learn_volume_from(&mut self, census: &Census, device: &Device) {
        let key = device.info.key;
        for address in &device.filesystems {
            let mut mounts = census.node.mounts_of(*address);
            if mounts.is_empty() && self.volume_of(&[device]).is_none() {
                mounts = census
                    .filesystems
                    .get(address)
                    .map_or(&[], |found| &found.mounts);
            }
            let paths: Vec<_> = mounts
                .iter()
                .take(SAMPLE)
                .map(|&mount| census.mounts.path(mount))
                .collect();
            self.learn_volume(key, &paths);
        }
    }

    /// A short-lived pod's directory may be gone again before the next summary. The probes cut a
    /// long name short with `…`, and that is no volume's name.
    pub fn learn_volume_at(&mut self, mount: &event::Mount, path: &[u8]) {
        let is_whole = str::from_utf8(path).is_ok_and(|path| !path.contains('…'));
        if !self.reaches_node(mount)
            || !is_whole
            || volume_path(path).is_none()
            || is_sub_path(path)
        {
            return;
        }
        self.refresh();
        if let Some(info) = mount.device.and_then(|number| self.sysfs.by_number(number)) {
            self.namer.start();
            self.learn_volume(info.key, &[path.to_vec()]);
        }
    }

    /// The first volume in a stack: a multipath map's may be on its partition or its crypt device.
    pub(super) fn volume_of(&self, stack: &[&Device]) -> Option<Volume> {
        let of = |device: &&Device| {
            let key = device.info.key;
            // A device that was detached keeps its number, and loses its generation.
            let same = |known: &DeviceKey| *known == key || device.info.is_detached();
            let lives = self.volumes.range(
                DeviceKey {
                    generation: 0,
                    ..key
                }..=DeviceKey {
                    generation: u64::MAX,
                    ..key
                },
            );
            lives
                .filter(|(known, _)| same(known))
                .map(|(_, volume)| volume)
                .next()
        };
        let mut volumes = stack.iter().filter_map(of);
        let first = volumes.next()?;
        // A disk under many volumes, as LVM has them, is none of them.
        (stack.first().and_then(of).is_some() || volumes.all(|other| other == first))
            .then(|| first.clone())
    }
}

//! Learning which volume a device is, while its paths still say so.

use tracer_model::census::{Census, Device};
use tracer_model::volume::volume_path;
use tracer_model::{DeviceInfo, DeviceKey, Gap, Snapshot, Subject, Volume};

use super::Collector;
use super::census::{DeviceSummary, OtherFilesystem};
use tracer_model::history::History;

/// How many of a filesystem's mounts are searched for a volume's path.
const SAMPLE: usize = 32;

/// A subPath of a config map or an emptyDir is a bind of the node's own disk, which is no volume.
fn is_sub_path(path: &[u8]) -> bool {
    path.split(|&byte| byte == b'/')
        .any(|name| name == b"volume-subpaths")
}

impl Collector {
    fn learn_volume(&mut self, key: DeviceKey, paths: &[Vec<u8>]) {
        let (named, others): (Vec<_>, Vec<_>) = paths
            .iter()
            .cloned()
            .partition(|path| volume_path(path).is_some());
        if named.is_empty() || !others.is_empty() && named.iter().all(|path| is_sub_path(path)) {
            return;
        }
        let (volume, is_read) = self.names.volume(&named);
        if let Some(volume) = volume {
            self.learnt.volumes.entry(key).or_default().merge(volume);
        }
        if is_read {
            self.learnt.unread.remove(&key);
        } else {
            self.learnt
                .unread
                .insert(key, named.into_iter().take(SAMPLE).collect());
        }
    }

    pub fn name_volumes<'a>(&mut self, devices: impl IntoIterator<Item = &'a DeviceSummary>) {
        self.names.start();
        for device in devices {
            let paths: Vec<_> = device.paths().cloned().collect();
            self.learn_volume(device.info.key, &paths);
        }
    }

    /// Whether a volume's name could not be read when it was last tried.
    pub fn has_unread_volumes(&self) -> bool {
        !self.learnt.unread.is_empty()
    }

    /// Tries again to read those names.
    pub fn read_unread_volumes(&mut self) {
        self.names.start();
        for (key, paths) in self.learnt.unread.clone() {
            self.learn_volume(key, &paths);
        }
    }

    /// A holder chooses its own paths, so they count only where the node's have told nothing.
    pub(super) fn learn_volume_from(&mut self, census: &Census, device: &Device) {
        let key = device.info.key;
        if let Some(paths) = self.learnt.unread.get(&key).cloned() {
            self.learn_volume(key, &paths);
        }
        for address in &device.filesystems {
            let mut mounts = census.node.mounts_of(*address);
            if mounts.is_empty() && !self.volume_of(&device.info).is_some_and(Volume::has_a_name) {
                mounts = census
                    .filesystems
                    .get(address)
                    .map_or(&[], |found| &found.mounts);
            }
            let paths: Vec<_> = mounts
                .iter()
                .take(SAMPLE)
                .map(|&mount| census.mounts.path(mount).bytes)
                .collect();
            self.learn_volume(key, &paths);
        }
    }

    /// Names the volumes of the filesystems that are on no device.
    pub(super) fn name_mounts(&mut self, snapshot: &mut Snapshot) {
        let census = &snapshot.census;
        let asked = snapshot
            .subjects
            .iter()
            .filter_map(|&subject| match subject {
                Subject::Mount { filesystem, id } => census.mount_by_id(filesystem, id),
                _ => None,
            });
        let sample = census.filesystems.iter().flat_map(|(&id, found)| {
            let on_node = Some(census.node.mounts_of(id)).filter(|it| !it.is_empty());
            on_node
                .unwrap_or(&found.mounts)
                .iter()
                .copied()
                .take(SAMPLE)
        });
        let stale: Vec<_> = census
            .filesystems
            .keys()
            .flat_map(|&id| snapshot.stale_among_sound(id))
            .collect();
        for mount in asked.chain(stale).chain(sample) {
            let filesystem = census.mounts.get(mount).map(|found| found.filesystem);
            if filesystem.and_then(|id| census.device_of(id)).is_none() {
                let (volume, is_read) = self.names.volume(&[census.mounts.path(mount).bytes]);
                snapshot
                    .mount_volumes
                    .extend(volume.map(|volume| (mount, volume)));
                snapshot.gaps.extend((!is_read).then_some(Gap::VolumeName));
            }
        }
    }

    /// The volume at each of the node's mounts of a filesystem that is on no device.
    pub(super) fn volumes_on<'a>(
        &mut self,
        filesystem: &'a OtherFilesystem,
        limit: usize,
    ) -> Vec<(&'a [u8], Option<Volume>)> {
        let mounts = filesystem.mounts.iter().take(limit);
        mounts
            .map(|it| {
                (
                    &it.path[..],
                    self.names.volume(std::slice::from_ref(&it.path)).0,
                )
            })
            .collect()
    }

    /// Has history keep the names of those that are one volume each.
    pub fn name_other_volumes(&mut self, others: &[OtherFilesystem], history: &mut History) {
        self.names.start();
        for filesystem in others.iter().filter(|it| it.is_followed) {
            let volumes = self.volumes_on(filesystem, SAMPLE);
            let past = history.filesystems.get_mut(&filesystem.id);
            let Some(past) = past.filter(|_| !volumes.is_empty()) else {
                continue;
            };
            let earlier = past.volume.take();
            past.volume =
                Volume::common_to(volumes.iter().filter_map(|it| it.1.as_ref())).map(|now| {
                    let mut known = earlier.unwrap_or_default();
                    known.merge(now);
                    known
                });
            // It may be of a volume that has come and gone since.
            past.first_path = None;
        }
    }

    /// For mounts that the node has just made.
    pub fn learn_volumes_at(&mut self, paths: Vec<(DeviceKey, Vec<u8>)>) {
        self.names.start();
        for (key, path) in paths.into_iter().filter(|(_, path)| !is_sub_path(path)) {
            self.learn_volume(key, &[path]);
        }
    }

    pub(super) fn volume_of(&self, info: &DeviceInfo) -> Option<&Volume> {
        // A device that was detached keeps its number, and loses its generation.
        let generation = if info.is_detached() {
            u64::MAX
        } else {
            info.key.generation
        };
        let mut lives = self.learnt.volumes.range(
            info.key..=DeviceKey {
                generation,
                ..info.key
            },
        );
        lives.next().map(|(_, volume)| volume)
    }
}

//! Which devices in a summary of the node deserve a census.

use tracer_model::diagnosis::is_risky_path;
use tracer_model::{DeviceInfo, DeviceKey};

use super::Collector;
use super::census::{NodeMount, NodeSummary, RiskPrefilter};

/// A volume, with those of the node's mounts of it whose copies could be left behind.
pub struct StagedVolume {
    pub key: DeviceKey,
    mounts: Vec<NodeMount>,
}

impl Collector {
    /// The devices that may be leaked: each with a filesystem that the node has not, and its disk.
    pub fn orphans(&self, summary: &NodeSummary) -> Vec<DeviceKey> {
        let orphans = summary.devices.values().filter(|device| device.orphaned);
        let disks = |info: &DeviceInfo| {
            if info.is_partition() {
                self.sysfs.below(info)
            } else {
                Vec::new()
            }
        };
        let all =
            orphans.flat_map(|device| disks(&device.info).into_iter().chain([device.info.clone()]));
        let mut keys: Vec<_> = all
            .filter(|info| !self.is_excluded(info))
            .map(|info| info.key)
            .collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// The devices that may be at risk.
    pub fn staged(&self, summary: &NodeSummary) -> Vec<StagedVolume> {
        let is_risky =
            |mount: &&NodeMount| is_risky_path(&mount.path, &self.settings.volume_directories);
        let volumes = summary.devices.values().map(|device| {
            let mounts: Vec<_> = device.mounts.iter().filter(is_risky).cloned().collect();
            (&device.info, mounts)
        });
        volumes
            .filter(|(info, mounts)| !mounts.is_empty() && !self.is_excluded(info))
            .map(|(info, mounts)| StagedVolume {
                key: info.key,
                mounts,
            })
            .collect()
    }

    /// Those that only a census can show to be safe.
    pub fn doubtful(&self, volumes: &[StagedVolume]) -> Vec<DeviceKey> {
        let mut prefilter = RiskPrefilter::new(&self.kernel);
        let doubtful = volumes
            .iter()
            .filter(|volume| !prefilter.clears(&volume.mounts));
        doubtful.map(|volume| volume.key).collect()
    }
}

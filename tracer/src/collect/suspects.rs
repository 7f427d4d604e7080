//! Which devices and filesystems in a summary of the node deserve a census.

use std::collections::BTreeSet;

use tracer_model::diagnosis::{is_persistent_path, is_risky_path};
use tracer_model::history::{FailedUnmount, History};
use tracer_model::{DeviceInfo, DeviceKey, DeviceKind, Subject};

use super::Collector;
use super::census::{
    DeviceSummary, FaultPrefilter, NodeMount, NodeSummary, OtherFilesystem, RiskPrefilter,
};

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

    /// Those, and the devices that may be blocked.
    pub(super) fn stuck_suspects(
        &self,
        summary: &NodeSummary,
        history: &History,
    ) -> Vec<DeviceKey> {
        let refused = history.devices.iter().filter(|(_, past)| past.failures > 0);
        let refused = refused.filter_map(|(&number, _)| self.sysfs.by_number(number));
        let refused = refused.filter(|info| !self.is_excluded(info));
        let all = refused.map(|info| info.key).chain(self.orphans(summary));
        all.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// All that may be in trouble, besides devices that are blocked, leaked or at risk.
    pub(super) fn further_suspects(
        &self,
        summary: &NodeSummary,
        history: &History,
    ) -> BTreeSet<Subject> {
        (history.repeated_unmounts().map(FailedUnmount::subject))
            .chain(self.other_suspects(summary, history, true))
            .chain(self.fault_suspects(&summary.faults))
            .chain(summary.storms.iter().map(|it| it.top))
            .collect()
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

    /// Whether it is a volume or a multipath map, and not excluded.
    pub fn is_volume_or_map(&self, device: &DeviceSummary) -> bool {
        // A subPath of an emptyDir is in a pod's directory too, and on the node's own disk.
        let is_listed =
            |path: &Vec<u8>| is_persistent_path(path, "", &self.settings.volume_directories);
        !self.is_excluded(&device.info)
            && (device.info.kind == DeviceKind::Multipath
                || self.volume_of(&device.info).is_some()
                || device.paths().any(is_listed))
    }

    /// Whether it is, or was, mounted as a persistent volume.
    pub fn is_volume(&self, filesystem: &OtherFilesystem, history: &History) -> bool {
        let is_persistent = |path: &[u8]| {
            is_persistent_path(path, &filesystem.fs_type, &self.settings.volume_directories)
        };
        // A CSI driver may publish a directory of the node's own /run.
        if let Some(first) = filesystem
            .mounts
            .first()
            .filter(|_| filesystem.fs_type == "tmpfs")
        {
            return is_persistent(&first.path);
        }
        let past = history.filesystems.get(&filesystem.id);
        past.is_some_and(|it| it.was_volume(is_persistent))
            || filesystem.paths().any(|path| is_persistent(path))
    }

    /// The filesystems on no device that may be leaked or at risk: the volumes among them, or `all`.
    pub fn other_suspects(
        &self,
        summary: &NodeSummary,
        history: &History,
        all: bool,
    ) -> Vec<Subject> {
        let (mut prefilter, directories) = (
            RiskPrefilter::new(&self.kernel),
            &self.settings.volume_directories,
        );
        let suspects = summary.others.iter().filter(|it| {
            if it.mounts.is_empty() {
                // Only a census tells which of the node's directories a copy is on.
                return all || !directories.is_empty() || self.is_volume(it, history);
            }
            let mut staged = it.mounts.clone();
            staged.retain(|mount| is_risky_path(&mount.path, directories));
            !prefilter.clears(&staged)
        });
        suspects.map(|it| Subject::Filesystem(it.id)).collect()
    }

    /// Those that may have a fault.
    pub fn fault_suspects(&self, prefilter: &FaultPrefilter) -> Vec<Subject> {
        let mut suspects = prefilter.suspects(&self.sources());
        suspects.retain(|it| {
            (it.device().and_then(|key| self.sysfs.get(key)))
                .is_none_or(|info| !self.is_excluded(info))
        });
        suspects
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

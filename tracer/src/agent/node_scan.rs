//! The agent's scan of the whole node, a batch at a time so that a failed flush need not wait.

use std::collections::BTreeSet;
use std::time::Duration;

use tracer_model::{Detail, DeviceKey, Gap, NamespaceInode};

use super::device_states::DeviceStates;
use super::record::Record;
use crate::collect::census::DeviceSummary;
use crate::collect::{BATCH, StagedVolume, subjects};
use crate::events::{EventReader, Host};

pub(super) struct NodeScan {
    /// The devices whose paths may say which volume they are.
    unnamed: Vec<DeviceSummary>,
    /// Those that still need a census.
    suspects: Vec<DeviceKey>,
    /// Those that need one only if the prefilter leaves doubt.
    volumes: Vec<StagedVolume>,
    /// The namespace with the most mounts, and how many.
    pub largest: (NamespaceInode, u32),
    pub cost: Duration,
    pub complete: bool,
}

fn batch<T>(items: &mut Vec<T>) -> Vec<T> {
    items.split_off(items.len().saturating_sub(BATCH))
}

impl NodeScan {
    pub fn begin(
        reader: &mut EventReader<impl Host>,
        states: &mut DeviceStates,
        records: &mut Vec<Record>,
    ) -> Self {
        let (start, collector) = (reader.host.effort(), &mut reader.collector);
        let summary = collector.node_summary();
        for (key, device) in &summary.devices {
            for mounts in device.mounts.chunk_by(|a, b| a.filesystem == b.filesystem) {
                let mountpoints = mounts.iter().map(|mount| mount.mountpoint);
                reader
                    .history
                    .saw(mounts[0].filesystem, key.number, mountpoints);
            }
        }
        let suspects: BTreeSet<_> = collector
            .orphans(&summary)
            .into_iter()
            .chain(states.all())
            .collect();
        let mut volumes = collector.staged(&summary);
        volumes.retain(|volume| !suspects.contains(&volume.key));

        let complete = summary.gaps.is_empty();
        if complete {
            let included = summary
                .devices
                .iter()
                .filter(|(_, device)| !collector.is_excluded(&device.info));
            let held = included.map(|(&key, device)| (key, device.open_count > 0));
            states.scanned(held.collect(), reader.host.clock(), records);
        }
        let mounted = summary
            .devices
            .into_values()
            .filter(|device| device.paths().next().is_some());
        Self {
            unnamed: mounted.collect(),
            suspects: suspects.into_iter().collect(),
            volumes,
            largest: summary.largest,
            cost: reader.host.effort().saturating_sub(start),
            complete,
        }
    }

    /// Does one batch. Returns whether there was one.
    pub fn go_on(
        &mut self,
        reader: &mut EventReader<impl Host>,
        states: &mut DeviceStates,
        records: &mut Vec<Record>,
    ) -> bool {
        let start = reader.host.effort();
        if !self.unnamed.is_empty() {
            reader.collector.name_volumes(&batch(&mut self.unnamed));
        } else if !self.suspects.is_empty() {
            self.complete &= examine(&batch(&mut self.suspects), reader, states, records);
        } else if !self.volumes.is_empty() {
            self.suspects = reader.collector.doubtful(&batch(&mut self.volumes));
        } else {
            return false;
        }
        self.cost += reader.host.effort().saturating_sub(start);
        true
    }
}

/// Brings the states of these devices up to date. Returns whether the census was complete.
pub(super) fn examine(
    devices: &[DeviceKey],
    reader: &mut EventReader<impl Host>,
    states: &mut DeviceStates,
    records: &mut Vec<Record>,
) -> bool {
    let clock = reader.host.clock();
    let snapshot =
        reader
            .collector
            .snapshot(subjects(devices), &reader.history, clock, Detail::Grouped);
    reader.history.learn(&snapshot.census, clock.boot);
    let complete = snapshot.census.gaps.is_empty();
    let is_listing_whole = snapshot
        .census
        .gaps
        .is_disjoint(&[Gap::Sysfs, Gap::UnlistedDevice].into());
    // A detached device is in no listing.
    let has_gone = |key: DeviceKey| {
        complete
            || is_listing_whole && key.generation != 0 && reader.collector.sysfs.get(key).is_none()
    };
    for &key in devices {
        match snapshot.census.devices.get(&key) {
            Some(device) if !reader.collector.is_excluded(&device.info) => {
                states.update(&snapshot, device, &reader.host, records);
            }
            None if has_gone(key) => records.extend(states.removed(key, clock)),
            _ => {}
        }
    }
    complete
}

//! The agent's scan of the whole node, a batch at a time so that a failed flush need not wait.

use std::collections::BTreeSet;
use std::time::Duration;

use tracer_model::{Detail, DeviceKey, Gap, NamespaceInode, ObjectId, Subject};

use super::device_states::DeviceStates;
use super::faults::Faults;
use super::filesystem_states::FilesystemStates;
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
    /// The filesystems that need one for their own sake.
    filesystems: Vec<ObjectId>,
    /// Whether the faults should be polled for soon.
    pub may_change_faults: bool,
    /// The namespace with the most mounts, and how many.
    pub largest: (NamespaceInode, u32),
    pub cost: Duration,
    pub complete: bool,
    /// Whether a holder's name could not be read.
    pub lacks_names: bool,
}

fn batch<T>(items: &mut Vec<T>) -> Vec<T> {
    items.split_off(items.len().saturating_sub(BATCH))
}

impl NodeScan {
    pub fn begin(
        reader: &mut EventReader<impl Host>,
        states: &mut DeviceStates,
        filesystem_states: &FilesystemStates,
        faults: &mut Faults,
        records: &mut Vec<Record>,
    ) -> Self {
        let (start, collector) = (reader.host.effort(), &mut reader.collector);
        let time = reader.host.now();
        let mut summary = collector.full_node_summary();
        for sighting in summary.sightings.drain(..) {
            reader.history.saw(sighting, time);
        }
        collector.log_exclusion();
        collector.read_unread_volumes();
        collector.name_other_volumes(&summary.others, &mut reader.history);
        let others = collector
            .other_suspects(&summary, &reader.history, false)
            .into_iter();
        let filesystems: BTreeSet<_> = (others.filter_map(Subject::filesystem))
            .chain(filesystem_states.all())
            .chain(filesystem_states.urgent(&reader.history))
            .collect();
        let suspects: BTreeSet<_> = collector
            .orphans(&summary)
            .into_iter()
            .chain(states.all())
            .collect();
        let mut volumes = collector.staged(&summary);
        volumes.retain(|volume| !suspects.contains(&volume.key));

        let complete = summary.gaps.is_empty();
        if complete {
            reader
                .history
                .keep_filesystems(|id| summary.filesystems.contains(&id));
            let included = summary
                .devices
                .iter()
                .filter(|(_, device)| !collector.is_excluded(&device.info));
            let held = included.map(|(&key, device)| (key, device.open_count > 0));
            let held = held.collect();
            states.catch_up(reader);
            states.scanned(held, reader.host.clock(), records);
        }
        let may_change_faults = complete && faults.scanned(&mut summary, reader);
        let mounted = summary
            .devices
            .into_values()
            .filter(|device| device.paths().next().is_some());
        Self {
            unnamed: mounted.collect(),
            suspects: suspects.into_iter().collect(),
            volumes,
            filesystems: filesystems.into_iter().collect(),
            may_change_faults,
            largest: summary.largest,
            cost: reader.host.effort().saturating_sub(start),
            complete,
            lacks_names: false,
        }
    }

    /// Does one batch. Returns whether there was one.
    pub fn go_on(
        &mut self,
        reader: &mut EventReader<impl Host>,
        states: &mut DeviceStates,
        filesystem_states: &mut FilesystemStates,
        records: &mut Vec<Record>,
    ) -> bool {
        let start = reader.host.effort();
        if !self.unnamed.is_empty() {
            reader.collector.name_volumes(&batch(&mut self.unnamed));
        } else if !self.suspects.is_empty() {
            let seen = examine(&batch(&mut self.suspects), reader, states, records);
            self.complete &= seen.complete;
            self.lacks_names |= seen.lacks_names;
        } else if !self.volumes.is_empty() {
            self.suspects = reader.collector.doubtful(&batch(&mut self.volumes));
        } else if !self.filesystems.is_empty() {
            let snapshot = filesystem_states.examine(
                &batch(&mut self.filesystems),
                reader,
                &mut states.episodes,
                records,
            );
            self.complete &= !snapshot.census.may_have_missed_trouble();
            self.lacks_names |= snapshot.lacks_names();
        } else {
            return false;
        }
        self.cost += reader.host.effort().saturating_sub(start);
        true
    }
}

/// How much a census could see.
pub(super) struct Seen {
    pub complete: bool,
    pub lacks_names: bool,
}

/// Brings the states of these devices up to date.
pub(super) fn examine(
    devices: &[DeviceKey],
    reader: &mut EventReader<impl Host>,
    states: &mut DeviceStates,
    records: &mut Vec<Record>,
) -> Seen {
    let clock = reader.host.clock();
    let snapshot =
        reader
            .collector
            .snapshot(subjects(devices), &reader.history, clock, Detail::Grouped);
    reader.history.learn(&snapshot.census, clock.boot);
    reader.history.keep_proofs(&snapshot);
    let too_new = states.catch_up(reader);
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
    let has_changed = |reader: &EventReader<_>, device| {
        let filesystems = snapshot.census.filesystem_ids_on_stack(device);
        filesystems.iter().any(|id| too_new.contains(id))
            || reader.is_newly_gone(device.info.key.number)
    };
    for &key in devices {
        match snapshot.census.devices.get(&key) {
            // It changed during the census, and its events prompt another.
            Some(device) if has_changed(reader, device) => {}
            Some(device) if !reader.collector.is_excluded(&device.info) => {
                states.update(&snapshot, device, &reader.host, records);
            }
            None if has_gone(key) => records.extend(states.removed(key, clock)),
            _ => {}
        }
    }
    Seen {
        complete,
        lacks_names: snapshot.lacks_names(),
    }
}

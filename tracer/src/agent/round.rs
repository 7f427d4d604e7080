//! The censuses of a scan or a recheck, a batch at a time so that a failed flush need not wait.

use std::time::Duration;

use tracer_model::{Detail, DeviceKey, Gap, ObjectId};

use super::device_states::DeviceStates;
use super::filesystem_states::FilesystemStates;
use super::record::Record;
use crate::collect::census::DeviceSummary;
use crate::collect::{BATCH, StagedVolume, subjects};
use crate::events::{EventReader, Host};

#[derive(Default)]
pub(super) struct Round {
    /// The devices whose paths may say which volume they are.
    pub unnamed: Vec<DeviceSummary>,
    /// Those that still need a census.
    pub suspects: Vec<DeviceKey>,
    /// Those that need one only if the prefilter leaves doubt.
    pub volumes: Vec<StagedVolume>,
    /// The filesystems that need one for their own sake.
    pub filesystems: Vec<ObjectId>,
    pub cost: Duration,
    pub has_gaps: bool,
    /// Whether a holder's name could not be read.
    pub lacks_names: bool,
}

fn batch<T>(items: &mut Vec<T>) -> Vec<T> {
    items.split_off(items.len().saturating_sub(BATCH))
}

impl Round {
    /// Does one batch. Returns whether that was the last.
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
            self.has_gaps |= !seen.complete;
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
            self.has_gaps |= snapshot.census.may_have_missed_trouble();
            self.lacks_names |= snapshot.lacks_names();
        }
        self.cost += reader.host.effort().saturating_sub(start);
        self.unnamed.is_empty()
            && self.suspects.is_empty()
            && self.volumes.is_empty()
            && self.filesystems.is_empty()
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

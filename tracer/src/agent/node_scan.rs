//! The start of the agent's scan of the whole node: a summary, and what follows from it.

use std::collections::BTreeSet;

use tracer_model::{NamespaceInode, Subject};

use super::device_states::DeviceStates;
use super::faults::Faults;
use super::filesystem_states::FilesystemStates;
use super::record::Record;
use super::round::Round;
use crate::events::{EventReader, Host};

pub(super) struct NodeScan {
    /// All that deserves a closer look.
    pub round: Round,
    /// Whether the faults should be polled for soon.
    pub may_change_faults: bool,
    /// The namespace with the most mounts, and how many.
    pub largest: (NamespaceInode, u32),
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
        collector.forget_gone_mounts(&mut reader.history);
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
        let round = Round {
            unnamed: mounted.collect(),
            suspects: suspects.into_iter().collect(),
            volumes,
            filesystems: filesystems.into_iter().collect(),
            cost: reader.host.effort().saturating_sub(start),
            has_gaps: !complete,
            lacks_names: false,
        };
        Self {
            round,
            may_change_faults,
            largest: summary.largest,
        }
    }
}

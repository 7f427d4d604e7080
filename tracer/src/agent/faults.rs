//! The faults of volumes and multipath maps, and storms. No event tells of a fault, so they are
//! polled for.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tracer_model::report::FaultKind;
use tracer_model::state::FaultLabels;
use tracer_model::{BootTime, Detail, Printable, Snapshot, Subject, diagnose, printable};

use super::record::Record;
use super::status::Fault;
use crate::collect::BATCH;
use crate::collect::census::{FaultPrefilter, NodeSummary};
use crate::events::{EventReader, Host};

/// A map has no path for a moment as it is torn down, and a daemon is gone just before its mount.
const LASTS: Duration = Duration::from_secs(3);
/// The most series.
const MAX_FAULTS: usize = 1024;

#[derive(Default)]
pub(super) struct Faults {
    prefilter: FaultPrefilter,
    /// As the last scan of the node found them.
    storms: Vec<Fault>,
    known: BTreeMap<FaultLabels, Known>,
    /// Those that an earlier agent exported, until the first poll.
    earlier: BTreeSet<FaultLabels>,
    poll: Option<Poll>,
    pub exported: Arc<[Fault]>,
    /// How many more the last poll found.
    pub omitted: usize,
}

/// One that is under way.
struct Poll {
    suspects: VecDeque<Subject>,
    found: Vec<Fault>,
    is_blind: bool,
    cost: Duration,
}

struct Known {
    fault: Fault,
    since: BootTime,
    has_lasted: bool,
}

impl Faults {
    pub fn new(earlier: BTreeSet<FaultLabels>) -> Self {
        Self {
            earlier,
            ..Self::default()
        }
    }

    pub fn labels(&self) -> BTreeSet<FaultLabels> {
        let exported = self.exported.iter().map(|it| &it.labels);
        exported.chain(&self.earlier).cloned().collect()
    }

    /// Takes from a scan what there is to poll. Returns whether that should be done soon.
    pub fn scanned(&mut self, summary: &mut NodeSummary, reader: &EventReader<impl Host>) -> bool {
        let collector = &reader.collector;
        self.prefilter = std::mem::take(&mut summary.faults);
        self.prefilter.keep(|subject| match subject {
            Subject::Device(key) => summary
                .devices
                .get(&key)
                .is_some_and(|it| collector.is_volume_or_map(it)),
            _ => (summary.others.iter()).any(|it| {
                subject == Subject::Filesystem(it.id) && collector.is_volume(it, &reader.history)
            }),
        });
        let storms = summary.storms.iter().map(|storm| Fault {
            labels: FaultLabels {
                kind: FaultKind::MountStorm,
                device: Printable::default(),
                sysfs_name: Printable::default(),
                filesystem: printable(storm.number.to_string()),
                fs_type: storm.fs_type.clone(),
            },
            summary: "mounts are piling up on one path. `busymount check --all` names it"
                .to_owned(),
            volume: None,
            wwid: None,
        });
        self.storms = storms.collect();
        !self.known.is_empty() || !self.storms.is_empty()
    }

    /// Whether the node's mounts have changed since that scan.
    pub fn needs_scan(&self, reader: &EventReader<impl Host>) -> bool {
        self.prefilter.is_out_of_date(&reader.collector.kernel)
    }

    /// When a fault that has been seen once will have lasted.
    pub fn next_change(&self) -> Option<BootTime> {
        let new = self.known.values().filter(|it| !it.has_lasted);
        new.map(|it| it.since + LASTS).min()
    }

    /// Does one batch of a poll. After the last, returns what they have cost.
    pub fn poll(
        &mut self,
        reader: &mut EventReader<impl Host>,
        records: &mut Vec<Record>,
    ) -> Option<Duration> {
        let (start, clock) = (reader.host.effort(), reader.host.clock());
        let collector = &mut reader.collector;
        let poll = self.poll.get_or_insert_with(|| Poll {
            suspects: collector.fault_suspects(&self.prefilter).into(),
            found: self.storms.clone(),
            is_blind: false,
            cost: Duration::ZERO,
        });
        let batch: Vec<_> = poll
            .suspects
            .drain(..poll.suspects.len().min(BATCH))
            .collect();
        if !batch.is_empty() {
            let mut snapshot = collector.snapshot_of_faults(batch, &reader.history, clock);
            // One that is reloaded again and again can be caught suspended twice.
            let mut known = self.known.iter();
            if known.any(|(it, known)| it.kind == FaultKind::Suspended && !known.has_lasted) {
                collector.wait_out_reloads(&mut snapshot.census);
            }
            poll.is_blind |= snapshot.census.may_have_missed_trouble();
            let subjects = snapshot.subjects.iter();
            (poll.found).extend(subjects.flat_map(|&subject| of(&snapshot, subject)));
        }
        poll.cost += reader.host.effort().saturating_sub(start);
        let poll = self.poll.take_if(|it| it.suspects.is_empty())?;
        self.take_in(poll.found, poll.is_blind, clock.boot, records);
        Some(poll.cost)
    }

    fn take_in(
        &mut self,
        found: Vec<Fault>,
        is_blind: bool,
        now: BootTime,
        records: &mut Vec<Record>,
    ) {
        self.omitted = found.len().saturating_sub(MAX_FAULTS);
        let mut before = std::mem::take(&mut self.known);
        for fault in found.into_iter().take(MAX_FAULTS) {
            let labels = fault.labels.clone();
            if self.known.contains_key(&labels) {
                continue;
            }
            let first = (now, self.earlier.remove(&labels));
            let (since, was_exported) = before
                .remove(&labels)
                .map_or(first, |it| (it.since, it.has_lasted));
            let has_lasted = was_exported || now.since(since) >= LASTS;
            if has_lasted && !was_exported {
                records.push(Record::Fault(fault.clone().into()));
            }
            self.known.insert(
                labels,
                Known {
                    fault,
                    since,
                    has_lasted,
                },
            );
        }
        before.retain(|_, it| it.has_lasted);
        // What a census with gaps did not see may still be there.
        if is_blind {
            self.known.append(&mut before);
        } else {
            let ended = before.into_keys().chain(std::mem::take(&mut self.earlier));
            records.extend(ended.map(Record::FaultEnded));
        }
        let lasting = self.known.values().filter(|it| it.has_lasted);
        self.exported = lasting.map(|it| it.fault.clone()).collect();
    }
}

fn of(snapshot: &Snapshot, subject: Subject) -> Vec<Fault> {
    let Some(report) = diagnose(snapshot, subject, Detail::Grouped) else {
        return Vec::new();
    };
    let (census, device) = (&snapshot.census, report.device.as_ref());
    let on_device = || {
        subject
            .device()
            .and_then(|key| census.devices.get(&key)?.filesystems.first().copied())
    };
    let filesystem = subject
        .filesystem()
        .or_else(on_device)
        .and_then(|id| census.filesystems.get(&id));
    let faults = report
        .faults
        .iter()
        .filter(|it| it.kind != FaultKind::MountStorm);
    let faults = faults.map(|fault| Fault {
        labels: FaultLabels {
            kind: fault.kind,
            device: device.map(|it| it.name.clone()).unwrap_or_default(),
            sysfs_name: device.map(|it| it.sysfs_name.clone()).unwrap_or_default(),
            filesystem: filesystem
                .map(|it| printable(it.device.to_string()))
                .unwrap_or_default(),
            fs_type: filesystem.map(|it| it.fs_type.clone()).unwrap_or_default(),
        },
        summary: fault.summary.clone(),
        volume: report.volume.clone(),
        wwid: device.and_then(|it| it.wwid.clone()),
    });
    faults.collect()
}

//! Unmounts that met `EBUSY`, each explained once and never in a flood.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::time::Duration;

use rustc_hash::FxBuildHasher;
use tracer_model::diagnosis::summarise;
use tracer_model::history::Actor;
use tracer_model::{BootTime, Cause, Detail, Printable, Subject, diagnose};

use super::record::Record;
use crate::events::{EventReader, Host};
use crate::kernel::event::Mount;

const MAX_UNMOUNTS: usize = 1024;
/// A retry that meets the same holders within this time is only counted.
const SAME_UNMOUNT: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(super) struct FailedUnmounts {
    pending: Vec<(Mount, Actor)>,
    /// Hashes of what has been logged, oldest first.
    logged: VecDeque<(u64, BootTime)>,
    /// A retry loop must not keep the agent taking censuses.
    earliest: BootTime,
}

fn subject(mount: &Mount) -> Subject {
    Subject::Mount {
        filesystem: mount.filesystem,
        id: mount.id,
    }
}

impl FailedUnmounts {
    pub fn add(&mut self, mount: Mount, actor: Actor) {
        if self.pending.len() < MAX_UNMOUNTS
            && self
                .pending
                .iter()
                .all(|(known, _)| known.address != mount.address)
        {
            self.pending.push((mount, actor));
        }
    }

    pub fn due(&self) -> Option<BootTime> {
        (!self.pending.is_empty()).then_some(self.earliest)
    }

    /// Whether one that had failed by `time` is not yet explained.
    pub fn is_behind(&self, time: BootTime) -> bool {
        self.pending.iter().any(|(_, actor)| actor.time <= time)
    }

    pub fn explain(&mut self, reader: &mut EventReader<impl Host>, records: &mut Vec<Record>) {
        let clock = reader.host.clock();
        let collector = &mut reader.collector;
        // A btrfs mount does not say which devices it is on.
        let summary = collector.node_summary();
        let on_device = |(mount, actor): (Mount, Actor)| {
            let device = summary.devices.values().find(|device| {
                device
                    .mounts
                    .iter()
                    .any(|own| own.filesystem == mount.filesystem)
                    || mount.device == Some(device.info.key.number)
            })?;
            (!collector.is_excluded(&device.info)).then_some((&device.info, mount, actor))
        };
        let failures: Vec<_> = self.pending.drain(..).filter_map(on_device).collect();
        let subjects = failures
            .iter()
            .map(|(_, mount, _)| subject(mount))
            .collect();
        let snapshot = collector.snapshot(subjects, &reader.history, clock, Detail::Grouped);
        self.logged
            .retain(|&(_, time)| clock.boot.since(time) < SAME_UNMOUNT);
        for (info, mount, actor) in failures {
            // There is none if the mount has gone since.
            let report = diagnose(&snapshot, subject(&mount), Detail::Grouped);
            let (path, holders, mounts_below): (Printable, _, _) = report
                .map(|mut report| {
                    // The record has these apart.
                    report
                        .holders
                        .retain(|holder| holder.cause != Some(Cause::MountBelow));
                    (
                        report.name().clone(),
                        summarise(&report),
                        report.mounts_below,
                    )
                })
                .unwrap_or_default();
            let pids: Vec<_> = holders.iter().map(|holder| holder.pid).collect();
            let hash = FxBuildHasher.hash_one((info.key, mount.id, &path, pids, &mounts_below));
            if self.logged.iter().all(|&(known, _)| known != hash) {
                self.logged.push_back((hash, clock.boot));
                let (device, complete) = (info.name.clone(), snapshot.all_gaps().is_empty());
                records.push(Record::UnmountFailed {
                    device,
                    path,
                    holders,
                    mounts_below,
                    complete,
                    by: reader.named(&actor),
                });
            }
        }
        self.logged
            .drain(..self.logged.len().saturating_sub(MAX_UNMOUNTS));
        let now = reader.host.now();
        self.earliest = now + (now.since(clock.boot) * 10).min(Duration::from_secs(2));
    }
}

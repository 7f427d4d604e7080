//! Unmounts that met `EBUSY`: each goes into history, and is logged once and never in a flood.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::time::Duration;

use rustc_hash::FxBuildHasher;
use tracer_model::census::Census;
use tracer_model::diagnosis::{pids_in_the_way, summarise};
use tracer_model::history::{Actor, FailedUnmount};
use tracer_model::{BootTime, Cause, Detail, Printable, Report, State, Subject, diagnose};

use super::record::{Record, UnmountFailed};
use crate::collect::BATCH;
use crate::events::{EventReader, Host};
use crate::kernel::event::Mount;

const MAX_UNMOUNTS: usize = 1024;
/// How many batches are explained before a pause.
const BATCHES_AT_ONCE: usize = 4;
/// A retry that meets the same holders within this time is only counted.
const SAME_UNMOUNT: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(super) struct FailedUnmounts {
    pending: Vec<Pending>,
    /// Hashes of what has been logged, oldest first.
    logged: VecDeque<(u64, BootTime)>,
    /// A retry loop must not keep the agent taking censuses.
    earliest: BootTime,
    /// What each batch since the last pause has cost.
    unpaid: Vec<Duration>,
}

/// Those of one mount since the last census.
struct Pending {
    mount: Mount,
    on_device: bool,
    first: Actor,
    last: Actor,
    /// Zero once an unmount has succeeded.
    count: u32,
}

impl Pending {
    fn subject(&self) -> Subject {
        Subject::Mount {
            filesystem: self.mount.filesystem,
            id: self.mount.id,
        }
    }

    /// As a failure of the node's mount: this very one, or its peer on the same directory.
    fn on_node(&self, census: &Census, report: Option<&Report>) -> Option<FailedUnmount> {
        let Mount {
            filesystem,
            id,
            namespace,
            parent_group,
            ..
        } = self.mount;
        let asked = census.mount_by_id(filesystem, id)?;
        let mountpoint = census.mounts.get(asked)?.mountpoint;
        let mut own = census.node.mounts_of(filesystem).iter().copied();
        let mount = if census.is_on_node(asked) {
            asked
        } else if census.node.receives(namespace, parent_group) {
            own.find(|&it| {
                census
                    .mounts
                    .get(it)
                    .is_some_and(|it| it.mountpoint == mountpoint)
            })?
        } else {
            return None;
        };
        Some(FailedUnmount {
            filesystem,
            id: census.mounts.get(mount)?.id,
            path: census.mounts.path(mount).printable(),
            through: id,
            count: self.count,
            first: self.first.clone(),
            last: self.last.clone(),
            holders: report.map(pids_in_the_way).unwrap_or_default(),
            may_be_replaced: false,
            waiting: None,
        })
    }
}

impl FailedUnmounts {
    pub fn add(&mut self, mount: Mount, on_device: bool, actor: Actor) {
        let is_full = self.pending.len() >= MAX_UNMOUNTS;
        match self
            .pending
            .iter_mut()
            .find(|it| it.mount.address == mount.address && it.count > 0)
        {
            Some(known) => (known.count, known.last) = (known.count.saturating_add(1), actor),
            None if is_full => {}
            None => self.pending.push(Pending {
                mount,
                on_device,
                first: actor.clone(),
                last: actor,
                count: 1,
            }),
        }
    }

    /// The next mount often gets the same address and id.
    pub fn note_success(&mut self, mount: &Mount) {
        for pending in self
            .pending
            .iter_mut()
            .filter(|it| it.mount.address == mount.address)
        {
            pending.count = 0;
        }
        self.pending.retain(|it| it.count > 0 || it.on_device);
    }

    pub fn due(&self) -> Option<BootTime> {
        (!self.pending.is_empty()).then_some(self.earliest)
    }

    /// Whether one that had failed by `time` is not yet explained.
    pub fn is_behind(&self, time: BootTime) -> bool {
        self.pending.iter().any(|it| it.first.time <= time)
    }

    /// Whether more are waiting than the next batch takes.
    pub fn has_backlog(&self) -> bool {
        self.pending.len() > BATCH
    }

    /// Explains a batch. Returns whether any mount may now be blocked.
    pub fn explain(
        &mut self,
        reader: &mut EventReader<impl Host>,
        records: &mut Vec<Record>,
    ) -> bool {
        let clock = reader.host.clock();
        let collector = &mut reader.collector;
        // A btrfs mount does not say which devices it is on.
        let summary = self
            .pending
            .iter()
            .any(|it| it.on_device)
            .then(|| collector.node_summary());
        let with_device = |pending: Pending| {
            if !pending.on_device {
                return Some((None, pending));
            }
            let device = summary.as_ref()?.devices.values().find(|device| {
                device
                    .mounts
                    .iter()
                    .any(|own| own.filesystem == pending.mount.filesystem)
                    || pending.mount.device == Some(device.info.key.number)
            })?;
            (!collector.is_excluded(&device.info))
                .then(|| (Some(device.info.name.clone()), pending))
        };
        let batch = ..self.pending.len().min(BATCH);
        let failures: Vec<_> = self.pending.drain(batch).filter_map(with_device).collect();
        let subjects = failures.iter().map(|(_, it)| it.subject()).collect();
        let snapshot = collector.snapshot(subjects, &reader.history, clock, Detail::Grouped);

        self.logged
            .retain(|&(_, time)| clock.boot.since(time) < SAME_UNMOUNT);
        for (device, pending) in failures {
            // There is none if the mount has gone since.
            let report = diagnose(&snapshot, pending.subject(), Detail::Grouped);
            let is_busy = report
                .as_ref()
                .is_some_and(|it| it.state != State::Free || !it.complete);
            let mut waiting = None;
            if let Some(failure) = pending
                .on_node(&snapshot.census, report.as_ref())
                .filter(|_| is_busy && pending.count > 0)
            {
                waiting = reader.collector.name_owner(&failure.path.to_bytes());
                reader.history.unmount_failed(FailedUnmount {
                    waiting: waiting.clone(),
                    ..failure
                });
            }
            // A runtime retries the unmount of a container's root as a matter of course.
            if device.is_some()
                || report
                    .as_ref()
                    .is_some_and(|it| snapshot.is_on_volume_mount(it))
            {
                let failure = UnmountFailed {
                    waiting,
                    complete: snapshot.all_gaps().is_empty(),
                    ..describe(device, report, reader.named(&pending.first))
                };
                records.extend(
                    self.is_news(&pending.mount, &failure, clock.boot)
                        .then(|| Record::UnmountFailed(failure.into())),
                );
            }
        }
        self.logged
            .drain(..self.logged.len().saturating_sub(MAX_UNMOUNTS));
        let now = reader.host.now();
        self.unpaid.push(now.since(clock.boot));
        if self.pending.is_empty() || self.unpaid.len() == BATCHES_AT_ONCE {
            let cost: Duration = self.unpaid.drain(..).sum();
            self.earliest = now + (cost * 10).min(Duration::from_secs(2));
        }
        reader.history.repeated_unmounts().next().is_some()
    }

    fn is_news(&mut self, mount: &Mount, failure: &UnmountFailed, now: BootTime) -> bool {
        let UnmountFailed {
            device,
            path,
            holders,
            mounts_below,
            ..
        } = failure;
        let pids: Vec<_> = holders.iter().map(|holder| holder.pid).collect();
        let hash = FxBuildHasher.hash_one((device, mount.id, path, pids, mounts_below));
        let is_news = self.logged.iter().all(|&(known, _)| known != hash);
        self.logged.extend(is_news.then_some((hash, now)));
        is_news
    }
}

fn describe(
    device: Option<Printable>,
    report: Option<Report>,
    by: tracer_model::report::Actor,
) -> UnmountFailed {
    let (filesystem, path, holders, mounts_below) = report
        .map(|mut report| {
            // The record has these apart.
            report
                .holders
                .retain(|holder| holder.cause != Some(Cause::MountBelow));
            let filesystem = report.subject.filesystem().map(|it| it.filesystem.clone());
            (
                filesystem,
                report.name().clone(),
                summarise(&report),
                report.mounts_below,
            )
        })
        .unwrap_or_default();
    UnmountFailed {
        device,
        filesystem,
        path,
        holders,
        mounts_below,
        waiting: None,
        complete: true,
        by,
    }
}

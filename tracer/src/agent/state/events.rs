//! What the state machine does with the probes' events, and with the verdicts on removals.

use std::time::Duration;

use strum::VariantArray as _;
use tracer_model::episode::EpisodeKey;
use tracer_model::history::Loss;
use tracer_model::{BootTime, Detail, Subject, diagnose};

use super::Agent;
use crate::agent::record::Record;
use crate::collect::BATCH;
use crate::events::Host;
use crate::kernel::event::{Event, EventKind};
use crate::kernel::{Address, Probe};
use crate::removals::Verdicts;

/// In a storm, events are left to gather for this long: one wake-up serves thousands.
const GATHER: Duration = Duration::from_millis(25);

impl<H: Host> Agent<H> {
    /// Deals with all that the probes have seen.
    pub fn read_events(&mut self) {
        let (events, now) = (self.reader.events(), self.reader.host.now());
        if !events.is_empty() {
            self.gathering_until = now + GATHER;
        }
        let mut has_changed = false;
        for event in &events {
            has_changed |= self.note(event, now);
        }
        if has_changed {
            self.saving.note_events();
            self.scans.prompt(now);
        }
        let lost = self.reader.lost();
        if std::mem::replace(&mut self.status.counts.lost, lost) != lost {
            self.saving.note_events();
            self.scans.prompt(now);
            self.rechecks.prompt(now);
            if self.losses.allows(now) {
                self.records.push(Record::EventsLost(lost));
            }
        }
        let verdicts = self.reader.verdicts();
        self.count(&verdicts);
    }

    /// Ends its episode at once, since the next filesystem often gets its address and its number.
    fn note_end(&mut self, filesystem: Address, event: &Event) {
        let (clock, episodes) = (self.reader.host.clock(), &mut self.devices.episodes);
        if let Some(key) = self.filesystems.episode_of(filesystem) {
            let actor = self.reader.actor(event);
            episodes.note_release(key, &self.reader.named(&actor), clock);
        }
        self.records
            .extend(self.filesystems.remove(filesystem, episodes, clock));
    }

    /// Whether a mount may have been missed since the last tick.
    pub fn has_skipped_a_mount(&self) -> bool {
        self.reader.host.lacks(Probe::Mount)
            || self.reader.host.skipped(Probe::Mount)
                > self
                    .status
                    .counts
                    .skipped
                    .get(&Probe::Mount)
                    .copied()
                    .unwrap_or(0)
    }

    /// Most runs that the kernel skips would have made no event. So history is kept, and only no
    /// longer taken to have every mount.
    pub(super) fn count_skipped(&mut self, now: BootTime) {
        // The commands' probes stand in for one another, and a missed end is looked for anyway.
        for probe in Probe::VARIANTS
            .iter()
            .copied()
            .filter(|probe| !matches!(probe, Probe::FlushCommand | Probe::DmRemove))
        {
            let (skipped, known) = (
                self.reader.host.skipped(probe),
                self.status.counts.skipped.entry(probe).or_default(),
            );
            if skipped > *known {
                *known = skipped;
                self.scans.prompt(now);
                self.rechecks.prompt(now);
                if probe == Probe::Mount {
                    self.reader.history.lose(Loss::AnyMount, now);
                }
            }
        }
    }

    /// Returns whether the event may have changed what a scan of the node would find.
    fn note(&mut self, event: &Event, now: BootTime) -> bool {
        match event.kind {
            EventKind::Unmounted {
                mount,
                privileged,
                on_device,
                ..
            } => {
                self.status.counts.unmounts += u64::from(on_device);
                self.status.counts.unmount_failures += u64::from(on_device && mount.result != 0);
                // Any user can make unmounts fail in a namespace of their own.
                if mount.result == -libc::EBUSY && privileged {
                    self.failed_unmounts
                        .add(mount, on_device, self.reader.actor(event));
                } else if mount.result == 0 {
                    self.failed_unmounts.note_success(&mount);
                    if self.filesystems.episode_of(mount.filesystem).is_some() {
                        self.rechecks.prompt(now);
                    }
                }
            }
            EventKind::Mounted {
                mount,
                namespace_mounts: mounts,
            } if self.storms.mounted(mounts, now) => {
                let actor = self.reader.actor(event);
                let (limit, by) = (
                    self.storms.limit.unwrap_or_default(),
                    Some(self.reader.named(&actor)),
                );
                self.records.push(Record::MountStorm {
                    namespace: mount.namespace,
                    mounts,
                    limit,
                    by,
                });
            }
            EventKind::Created { filesystem, .. } => self.newest_filesystem = Some(filesystem),
            EventKind::Mounted { mount, .. }
                if self.newest_filesystem == Some(mount.filesystem) =>
            {
                self.newest_filesystem = None;
                if !self.reader.reaches_node(&mount) && self.maybe_trapped.len() < BATCH {
                    self.maybe_trapped.extend(mount.device);
                    self.rechecks.prompt(now);
                }
            }
            EventKind::NamespaceCopied(copy) => {
                self.status.counts.namespaces += u64::from(copy.result == 0);
            }
            EventKind::Released { filesystem, .. } => {
                self.devices.note_release(event, &mut self.reader);
                self.note_end(filesystem, event);
            }
            EventKind::DeviceGone(number) => self.devices.note_gone(number, now),
            EventKind::NamespaceEnded => self.rechecks.prompt(now),
            EventKind::Closed { .. } => {
                self.rechecks.prompt(now);
                return false;
            }
            EventKind::Mounted { .. } | EventKind::DeviceAdded(_) => {}
            _ => return false,
        }
        true
    }

    fn count(&mut self, Verdicts { verdicts, snapshot }: &Verdicts) {
        for verdict in verdicts {
            let (tool, failures) = (verdict.removal.intent.tool, verdict.failed.len() as u64);
            *self.status.counts.flushes.entry(tool).or_default() += failures.max(1);
            *self.status.counts.flush_failures.entry(tool).or_default() += failures;
            if let Some(gap) = verdict.gap {
                let by = self.reader.named(&verdict.removal.end());
                self.records.push(Record::FlushUnjudged { tool, by, gap });
            }
        }
        for device in snapshot
            .devices()
            .filter_map(|key| snapshot.census.devices.get(&key))
        {
            let key = device.info.key;
            let mut is_retry = self.devices.is_blocked(key);
            let report =
                self.devices
                    .update(snapshot, device, &self.reader.host, &mut self.records);
            let Some(report) = report.or_else(|| {
                diagnose(snapshot, Subject::Device(key), Detail::Grouped).map(Into::into)
            }) else {
                continue;
            };
            for verdict in verdicts
                .iter()
                .filter(|verdict| verdict.failed.contains(&key))
            {
                self.records.push(Record::FlushFailed {
                    report: report.clone(),
                    tool: verdict.removal.intent.tool,
                    by: self.reader.named(&verdict.removal.end()),
                    episode: self
                        .devices
                        .episodes
                        .get(EpisodeKey::Device(key))
                        .map(|open| open.id.clone()),
                    is_retry,
                });
                is_retry = self.devices.is_blocked(key);
            }
        }
        if !snapshot.subjects.is_empty() {
            self.saving.prompt(snapshot.clock.boot);
            self.retry_names(snapshot.lacks_names());
            self.await_graces();
        }
    }
}

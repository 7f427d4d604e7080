//! The one thread that reads the probes and takes every census.

use std::sync::Arc;
use std::time::Duration;

use super::incidents::{BusyUnmounts, Storms, Throttle};
use super::observer::{Observer, Verdicts};
use super::rounds::Round;
use super::schedule::{RECHECKS, ROUNDS, Schedule};
use super::socket::Inbox;
use super::watch::Watch;
use super::{Options, journal};
use crate::export::status::{SharedStatus, Status};
use crate::inspector::{self, BATCH};
use crate::kernel::event::{Event, What};
use crate::kernel::{self, Address, BootTime, DeviceNumber, Probe};

/// In a storm, events are left to gather for this long: one wake-up serves thousands.
const GATHER: Duration = Duration::from_millis(25);
/// How often it looks for what no event tells: device-mapper's module, and holders that have exited.
const TICK: Duration = Duration::from_secs(4);

pub(super) struct Worker {
    pub observer: Observer,
    pub watch: Watch,
    shared: Arc<SharedStatus>,
    pub status: Status,
    pub rounds: Schedule,
    pub round: Option<Round>,
    pub rechecks: Schedule,
    /// Until its first mount has been seen.
    newest_filesystem: Option<Address>,
    /// Devices whose filesystem was first mounted off the node. They do not wait for a round.
    pub maybe_trapped: Vec<DeviceNumber>,
    busy_unmounts: BusyUnmounts,
    pub storms: Storms,
    losses: Throttle,
    ticks: Throttle,
    gathering_until: BootTime,
}

impl Worker {
    /// Attaches the probes, and takes the first census.
    pub fn start(options: &Options, shared: Arc<SharedStatus>) -> Result<Self, inspector::Error> {
        let observer = Observer::attach(options.settings.clone(), kernel::Options::default())?;
        let mut worker = Self {
            observer,
            watch: Watch::new(options.grace),
            shared,
            status: Status::default(),
            rounds: Schedule::new(ROUNDS),
            round: None,
            rechecks: Schedule::new(RECHECKS),
            newest_filesystem: None,
            maybe_trapped: Vec::new(),
            busy_unmounts: BusyUnmounts::default(),
            storms: Storms::new(),
            losses: Throttle::new(Duration::from_mins(1)),
            ticks: Throttle::new(TICK),
            gathering_until: BootTime::default(),
        };
        worker.whole_round();
        worker.status.up = true;
        worker.publish();
        tracing::info!(
            event = "ready",
            version = crate::VERSION,
            "busymount is tracing"
        );
        Ok(worker)
    }

    pub fn run(mut self, inbox: &Inbox) -> ! {
        loop {
            self.wait(inbox);
            let questions = inbox.take();
            // Whoever asks is told of all that happened before they asked.
            self.catch_up(!questions.is_empty());
            for (request, reply) in questions {
                if !reply.is_closed() {
                    let answer = self.answer(request);
                    self.publish();
                    drop(reply.send(answer));
                }
            }
            self.do_what_is_due();
            self.publish();
        }
    }

    fn wait(&self, inbox: &Inbox) {
        let now = BootTime::now();
        let gathering = now < self.gathering_until;
        let times = [
            Some(if self.round.is_some() {
                now
            } else {
                self.rounds.due()
            }),
            self.has_rechecks().then(|| self.rechecks.due()),
            self.busy_unmounts.due(),
            gathering.then_some(self.gathering_until),
        ];
        self.observer.wait(
            Some(inbox.bell()),
            !gathering,
            times
                .into_iter()
                .flatten()
                .fold(self.ticks.next, BootTime::min),
        );
    }

    fn has_rechecks(&self) -> bool {
        !self.maybe_trapped.is_empty() || !self.watch.urgent().is_empty()
    }

    fn catch_up(&mut self, at_once: bool) {
        let (events, now) = (self.observer.events(), BootTime::now());
        if !events.is_empty() {
            self.gathering_until = now + GATHER;
        }
        if events
            .iter()
            .fold(false, |changed, event| self.note(event, now) | changed)
        {
            self.rounds.prompt(now);
        }
        let lost = self.observer.lost();
        if std::mem::replace(&mut self.status.counts.lost, lost) != lost {
            self.rounds.prompt(now);
            self.rechecks.prompt(now);
            if self.losses.allows(now) {
                journal::events_lost(lost);
            }
        }
        let verdicts = self.observer.judge(at_once);
        self.count(&verdicts);
        if self
            .busy_unmounts
            .due()
            .is_some_and(|due| at_once || due <= now)
        {
            self.busy_unmounts.explain(&mut self.observer.inspector);
        }
    }

    /// Returns whether the event may have changed what a census of the node would find.
    fn note(&mut self, event: &Event, now: BootTime) -> bool {
        match event.what {
            What::Unmounted {
                mount, privileged, ..
            } => {
                self.status.counts.unmounts += 1;
                self.status.counts.unmount_failures += u64::from(mount.result != 0);
                // Any user can make unmounts fail in a namespace of their own.
                if mount.result == -libc::EBUSY && privileged {
                    self.busy_unmounts.add(mount, self.observer.actor(event));
                }
            }
            What::Mounted {
                mount,
                namespace_mounts,
            } if self.storms.mounted(namespace_mounts, now) => {
                let actor = self.observer.actor(event);
                let (limit, by) = (
                    self.storms.limit.unwrap_or_default(),
                    self.observer.inspector.name(&actor),
                );
                journal::storm(mount.namespace, namespace_mounts, limit, Some(&by));
            }
            What::Created { filesystem, .. } => self.newest_filesystem = Some(filesystem),
            What::Mounted { mount, .. } if self.newest_filesystem == Some(mount.filesystem) => {
                self.newest_filesystem = None;
                if !self.observer.inspector.reaches_node(&mount) && self.maybe_trapped.len() < BATCH
                {
                    self.maybe_trapped.extend(mount.device);
                    self.rechecks.prompt(now);
                }
            }
            What::NamespaceCopied(copy) => {
                self.status.counts.namespaces += u64::from(copy.result == 0);
            }
            // The last sign of a stuck device's holder comes just before the device is closed.
            What::Released { .. } | What::DeviceGone(_) => {
                self.rechecks.by(now + RECHECKS.debounce);
            }
            What::NamespaceEnded => self.rechecks.prompt(now),
            What::Closed { .. } => {
                self.rechecks.prompt(now);
                return false;
            }
            What::Mounted { .. } | What::DeviceAdded(_) => {}
            _ => return false,
        }
        true
    }

    fn count(&mut self, Verdicts { verdicts, findings }: &Verdicts) {
        let was_blocked: Vec<_> = findings
            .iter()
            .map(|finding| self.watch.is_blocked(finding.info.key))
            .collect();
        self.take_in(findings);
        for verdict in verdicts {
            let (tool, failures) = (verdict.removal.intent.tool, verdict.failed.len() as u64);
            *self.status.counts.flushes.entry(tool).or_default() += failures.max(1);
            *self.status.counts.flush_failures.entry(tool).or_default() += failures;
        }
        for (finding, mut is_retry) in findings.iter().zip(was_blocked) {
            let (key, Some(report)) = (finding.info.key, &finding.report) else {
                continue;
            };
            for removal in verdicts
                .iter()
                .filter(|verdict| verdict.failed.contains(&key))
                .map(|verdict| &verdict.removal)
            {
                let by = self.observer.inspector.name(&removal.end());
                journal::flush_failed(
                    report,
                    removal.intent.tool,
                    &by,
                    self.watch.episodes.id(key),
                    is_retry,
                );
                is_retry = finding.standing.blocked;
            }
        }
    }

    fn do_what_is_due(&mut self) {
        let now = BootTime::now();
        if self.ticks.allows(now) {
            self.observer.probes.follow_dm();
            let sees_releases = self.status.probes.iter().all(|hook| {
                hook.problem.is_none() || !matches!(hook.probe, Probe::Release | Probe::Open)
            });
            if self.watch.has_lost_a_holder() || !sees_releases {
                self.rechecks.by(now);
            }
        }
        if self.rechecks.due() <= now && self.has_rechecks() {
            self.recheck();
        } else if self.round.is_some() {
            self.continue_round();
        } else if self.rounds.due() <= now {
            self.begin_round();
        }
    }

    fn publish(&mut self) {
        if *self.status.probes != *self.observer.probes.status() {
            let changed = self
                .observer
                .probes
                .status()
                .iter()
                .filter(|hook| !self.status.probes.contains(hook));
            journal::probes(&changed.cloned().collect::<Vec<_>>());
            self.status.probes = self.observer.probes.status().into();
        }
        self.status.devices = self.watch.picture();
        (self.status.largest_namespace, self.status.mount_limit) =
            (self.storms.largest, self.storms.limit);
        if *self.shared.read() != self.status {
            self.shared.post(self.status.clone());
        }
    }
}

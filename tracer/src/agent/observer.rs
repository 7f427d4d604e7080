//! Turns the probes' events into history, and finished removal commands into verdicts.

use std::os::fd::BorrowedFd;

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::census::{Census, Cgroups, DeviceKey, Scope, cgroups_of, directory_path};
use crate::diagnosis::Detail;
use crate::history::{Actor, Attempt, Opener, Removal, Removals};
use crate::inspector::{self, Finding, Inspector, RemovalTarget, Settings};
use crate::kernel::event::{Event, What};
use crate::kernel::{self, Address, BootTime, Pid, Probes};

/// A process that has only just opened a device gets this long to show that it is passing.
const BENEFIT_OF_THE_DOUBT: Duration = Duration::from_secs(1);
const JUST_OPENED: Duration = Duration::from_secs(5);
/// A `css_set` is freed, and its address reused, once its last task has gone.
const CGROUPS_GOOD_FOR: Duration = Duration::from_secs(1);

pub struct Observer {
    pub probes: Probes,
    pub inspector: Inspector,
    removals: Removals,
    /// Finished removals whose verdict waits for a young holder.
    postponed: Vec<Removal>,
    /// Recorded in history, and not yet handed on.
    unread: Vec<Event>,
    lost: u64,
    cgroups: FxHashMap<(Address, u32), Cgroups>,
    cgroups_expire: BootTime,
}

/// A finished removal command.
pub struct Verdict {
    pub removal: Removal,
    /// The held devices that it left in place.
    pub failed: Vec<DeviceKey>,
}

#[derive(Default)]
pub struct Verdicts {
    pub verdicts: Vec<Verdict>,
    /// One for each device that a removal failed on, with its report.
    pub findings: Vec<Finding>,
}

impl Observer {
    pub fn attach(settings: Settings, options: kernel::Options) -> Result<Self, inspector::Error> {
        let mut inspector = Inspector::open(settings)?;
        let probes = Probes::attach(&inspector.kernel.layout, options)?;
        inspector.since = Some(BootTime::now());
        kernel::trim_heap();
        Ok(Self {
            probes,
            inspector,
            removals: Removals::default(),
            postponed: Vec::new(),
            unread: Vec::new(),
            lost: 0,
            cgroups: FxHashMap::default(),
            cgroups_expire: BootTime::default(),
        })
    }

    /// Sleeps until there is something to do, or until `until`.
    pub fn wait(&self, other: Option<BorrowedFd>, for_activity: bool, until: BootTime) {
        let postponed = self
            .postponed
            .iter()
            .map(|removal| removal.ended + BENEFIT_OF_THE_DOUBT);
        let until = postponed
            .chain(self.removals.next_due())
            .fold(until, BootTime::min);
        if self.unread.is_empty() {
            self.probes
                .wait(other, for_activity, until.since(BootTime::now()));
        }
    }

    /// How many events the probes had dropped by the last [`Self::events`].
    pub fn lost(&self) -> u64 {
        self.lost
    }

    /// All that has happened since the last call. History has it already.
    pub fn events(&mut self) -> Vec<Event> {
        self.drain();
        std::mem::take(&mut self.unread)
    }

    pub fn actor(&mut self, event: &Event) -> Actor {
        if event.time > self.cgroups_expire {
            (self.cgroups, self.cgroups_expire) =
                (FxHashMap::default(), event.time + CGROUPS_GOOD_FOR);
        }
        let origin = event.origin;
        let read = || {
            cgroups_of(
                &self.inspector.kernel,
                origin.cgroups,
                Some(origin.cgroup_id),
            )
        };
        let cgroups = self
            .cgroups
            .entry((origin.cgroups, origin.cgroup_id))
            .or_insert_with(read)
            .clone();
        Actor {
            time: event.time,
            pid: origin.pid,
            command: origin.command,
            cgroups,
        }
    }

    fn drain(&mut self) {
        let mut events = self.probes.drain();
        let (mut new_devices, mut places) = (false, FxHashMap::default());
        for event in &events {
            let actor = self.actor(event);
            match &event.what {
                What::CommandStarted(command) => {
                    let directories = || {
                        [command.root, command.cwd]
                            .map(|at| directory_path(&self.inspector.kernel, at))
                    };
                    self.removals.started(actor, command, directories);
                }
                &What::CommandEnded { status } => {
                    self.removals.ended(actor.pid, actor.time, status)
                }
                What::Removal {
                    name,
                    refused,
                    deferred,
                } => self.removals.decided(actor, name, *refused && !*deferred),
                what => self.inspector.history.record(what, actor),
            }
            match &event.what {
                What::Place { path, .. } => drop(places.insert(event.origin.tid, path)),
                What::Mounted { mount, .. } if !places.is_empty() => {
                    if let Some(path) = places
                        .remove(&event.origin.tid)
                        .filter(|_| mount.result == 0)
                    {
                        self.inspector.learn_volume_at(mount, path);
                    }
                }
                _ => {}
            }
            new_devices |= matches!(event.what, What::DeviceAdded(_));
        }
        if new_devices {
            self.probes.follow_dm();
        }

        let lost = self.probes.lost();
        if std::mem::replace(&mut self.lost, lost) != lost {
            self.inspector.history.distrust();
            self.removals.keep_running(Pid::is_alive);
        }
        if self.unread.is_empty() {
            self.unread = events;
        } else {
            self.unread.append(&mut events);
        }
    }

    /// Judges the removals that have finished. With `at_once`, none is put off.
    pub fn judge(&mut self, at_once: bool) -> Verdicts {
        let now = BootTime::now();
        let is_due =
            |removal: &Removal| at_once || now.since(removal.ended) >= BENEFIT_OF_THE_DOUBT;
        let mut removals: Vec<_> = self
            .postponed
            .extract_if(.., |removal| is_due(removal))
            .collect();
        removals.extend(self.removals.take_finished(now));
        if removals.is_empty() {
            return Verdicts::default();
        }
        let targets = self.targets(&removals);
        let mut subjects: Vec<_> = targets
            .iter()
            .flatten()
            .map(|target| target.info.key)
            .collect();
        subjects.sort_unstable();
        subjects.dedup();
        let census = if subjects.is_empty() {
            Census::default()
        } else {
            self.inspector.census(&subjects, Scope::Holders)
        };
        // History must reach up to the census, or a map made since would pass for the old one.
        self.drain();

        let mut verdicts = Vec::new();
        for (removal, targets) in removals.into_iter().zip(targets) {
            let failures: Vec<_> = self.inspector.with_evidence(&census, |evidence| {
                let held = targets
                    .iter()
                    .filter_map(|target| Some((target, census.devices.get(&target.info.key)?)));
                held.filter_map(|(target, device)| {
                    Some((
                        target.info.key,
                        evidence.verdict(&removal, device, target.sweep)?,
                    ))
                })
                .collect()
            });
            if !is_due(&removal)
                && failures
                    .iter()
                    .any(|(key, attempt)| self.may_pass(*key, attempt))
            {
                self.postponed.push(removal);
                continue;
            }
            let failed = failures.iter().map(|&(key, _)| key).collect();
            for (key, attempt) in failures {
                self.inspector.history.device(key.number).failed(attempt);
            }
            verdicts.push(Verdict { removal, failed });
        }
        subjects.retain(|key| verdicts.iter().any(|verdict| verdict.failed.contains(key)));
        Verdicts {
            findings: self
                .inspector
                .findings(&census, &subjects, |_, _| Some(Detail::Grouped)),
            verdicts,
        }
    }

    fn targets(&mut self, removals: &[Removal]) -> Vec<Vec<RemovalTarget>> {
        self.inspector.refresh();
        let mut targets: Vec<_> = removals
            .iter()
            .map(|removal| self.inspector.targets(removal))
            .collect();
        // A sweep can fail only on a leaked device, so the others need no census.
        if targets.iter().flatten().any(|target| target.sweep) {
            let summary = self.inspector.summary();
            let orphans = self.inspector.orphans(&summary);
            for targets in &mut targets {
                targets.retain(|target| !target.sweep || orphans.contains(&target.info.key));
            }
        }
        targets
    }

    /// Whether all that was in the way had only just opened the device, as udev's helpers do.
    fn may_pass(&self, key: DeviceKey, attempt: &Attempt) -> bool {
        let opens = || {
            self.inspector
                .history
                .devices
                .get(&key.number)
                .into_iter()
                .flat_map(|past| &past.opens)
        };
        let is_young = |opener: &Opener| {
            opens().any(|open| {
                Opener::File(open.file) == *opener
                    && attempt.actor.time.since(open.actor.time) < JUST_OPENED
            })
        };
        !attempt.openers.is_empty() && attempt.openers.iter().all(is_young)
    }
}

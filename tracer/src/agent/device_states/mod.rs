//! The devices that are in trouble or may be, and which of that has outlasted the grace.

mod exports;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;
use tracer_model::census::Device;
use tracer_model::diagnosis::{Fix, assess, summarise};
use tracer_model::episode::{Ending, EpisodeKey, EpisodeLog};
use tracer_model::report::Kind;
use tracer_model::state::{Leak, Live};
use tracer_model::{
    BootTime, Clock, Detail, DeviceInfo, DeviceKey, DeviceNumber, Grace, ObjectId, Pid, Report,
    Snapshot, State, Subject, diagnose,
};

use super::episodes;
use super::record::Record;
use super::risks::Risks;
use super::status::{Devices, Stuck, cut_holders};
use crate::events::{EventReader, Host};
use crate::kernel::event::{Event, EventKind};

pub(super) struct DeviceStates {
    grace: Duration,
    /// Whether each device of the node is held.
    held: BTreeMap<DeviceKey, bool>,
    troubled: BTreeMap<DeviceKey, Troubled>,
    /// The troubled devices that an event may have freed, each with its time.
    changed: BTreeMap<DeviceKey, BootTime>,
    pub risks: Risks,
    pub episodes: EpisodeLog,
    /// What is exported, until something changes.
    exported: Option<Arc<Devices>>,
}

#[derive(Default)]
struct Troubled {
    leak: Option<Leak>,
    /// Set while only an inference calls it leaked.
    maybe_leaked: Option<Arc<DeviceInfo>>,
    blocked_until: Option<BootTime>,
    stuck: Option<Stuck>,
    /// Those on it and on the devices on top of it, each with its own number.
    filesystems: Vec<(ObjectId, DeviceNumber)>,
    /// Those of its holders that this process can watch.
    processes: Vec<Pid>,
    /// The devices on top of it.
    above: Vec<DeviceKey>,
    risky_namespaces: BTreeSet<u64>,
}

impl Troubled {
    /// Whether it is blocked or leaked, if only within the grace.
    fn is_urgent(&self) -> bool {
        self.stuck.is_some() || self.leak.is_some()
    }

    fn has_leaked_for(&self, grace: Duration, now: BootTime) -> bool {
        self.leak
            .as_ref()
            .is_some_and(|leak| now.since(leak.since) >= grace)
    }
}

impl DeviceStates {
    pub fn new(grace: Duration) -> Self {
        Self {
            grace,
            held: BTreeMap::new(),
            troubled: BTreeMap::new(),
            changed: BTreeMap::new(),
            risks: Risks::default(),
            episodes: EpisodeLog::default(),
            exported: None,
        }
    }

    /// Goes on from an earlier agent's state. That stands until a census can tell better.
    pub fn resume(&mut self, episodes: EpisodeLog, live: &Live, now: BootTime) {
        for (&key, leak) in &live.leaks {
            self.troubled.entry(key).or_default().leak = Some(leak.clone());
        }
        for (key, info, episode) in episodes.open() {
            let (EpisodeKey::Device(_), Some(info)) = (key, info) else {
                continue;
            };
            let troubled = self.troubled.entry(info.key).or_default();
            let past = live.history.devices.get(&info.key.number);
            let failures = past.map_or(0, |past| past.failures);
            troubled.stuck = Some(Stuck {
                info: info.clone(),
                blocked: episode.state == State::Blocked && failures > 0,
                leaked: troubled.has_leaked_for(self.grace, now),
                since: episode.started,
                at_least: episode.at_least,
                failures,
                parent: None,
                volume: episode.volume.clone(),
                holders: episode.holders.clone().into(),
                omitted_holders: 0,
                fixes: Arc::default(),
            });
        }
        self.risks.earlier.clone_from(&live.risks);
        self.episodes = episodes;
    }

    /// The devices that are leaked, if only within the grace.
    pub fn leaks(&self) -> BTreeMap<DeviceKey, Leak> {
        let all = self.troubled.iter();
        all.filter_map(|(&key, troubled)| Some((key, troubled.leak.clone()?)))
            .collect()
    }

    /// Takes a new list of all devices, with whether each is held.
    pub fn scanned(
        &mut self,
        held: BTreeMap<DeviceKey, bool>,
        clock: Clock,
        records: &mut Vec<Record>,
    ) {
        let gone: Vec<_> = self
            .troubled
            .keys()
            .filter(|key| !held.contains_key(key))
            .copied()
            .collect();
        for key in gone {
            records.extend(self.removed(key, clock));
        }
        self.held = held;
        self.exported = None;
    }

    pub fn removed(&mut self, key: DeviceKey, clock: Clock) -> Option<Record> {
        self.held.remove(&key);
        self.troubled.remove(&key);
        self.exported = None;
        let episode = self
            .episodes
            .end(EpisodeKey::Device(key), Ending::Removed, None, clock)?;
        Some(Record::Resolved(episode.into()))
    }

    /// If the event is the end of a filesystem, tells the episodes that it kept open.
    pub fn note_release(&mut self, event: &Event, reader: &mut EventReader<impl Host>) {
        let EventKind::Released { filesystem, device } = event.kind else {
            return;
        };
        for (&key, troubled) in &mut self.troubled {
            // The next filesystem often gets the same address.
            let ended = (troubled.filesystems).extract_if(.., |own| *own == (filesystem, device));
            if ended.count() == 0 {
                continue;
            }
            if troubled.is_urgent() {
                self.changed.entry(key).or_insert(event.time);
            }
            if troubled.stuck.is_some() {
                let actor = reader.actor(event);
                self.episodes.note_release(
                    EpisodeKey::Device(key),
                    &reader.named(&actor),
                    reader.host.clock(),
                );
            }
        }
    }

    /// A device has gone, which may be a troubled one or have been on top of one.
    pub fn note_gone(&mut self, number: DeviceNumber, now: BootTime) {
        for (&key, troubled) in self.troubled.iter().filter(|(_, it)| it.is_urgent()) {
            if troubled
                .above
                .iter()
                .chain([&key])
                .any(|it| it.number == number)
            {
                self.changed.entry(key).or_insert(now);
            }
        }
    }

    pub fn changed_since(&self) -> Option<BootTime> {
        self.changed.values().copied().min()
    }

    /// Some of the devices that an event may have freed.
    pub fn take_changed(&mut self, limit: usize) -> Vec<DeviceKey> {
        let all = std::iter::from_fn(|| self.changed.pop_first());
        all.take(limit).map(|(key, _)| key).collect()
    }

    /// Reads the events that came during a census, before that ends an episode: it may have seen a
    /// filesystem gone. Returns the [new filesystems](EventReader::drain).
    pub fn catch_up(&mut self, reader: &mut EventReader<impl Host>) -> Vec<ObjectId> {
        let new_filesystems = reader.drain();
        for event in reader.unread_releases() {
            self.note_release(&event, reader);
        }
        new_filesystems
    }

    pub fn grace(&self) -> Grace {
        let leaks = self
            .troubled
            .iter()
            .filter_map(|(&key, troubled)| Some((key, troubled.leak.as_ref()?.since)));
        Grace {
            length: self.grace,
            leaked_since: leaks.collect(),
        }
    }

    fn is_stuck(&self, key: DeviceKey) -> bool {
        self.troubled
            .get(&key)
            .is_some_and(|troubled| troubled.stuck.is_some())
    }

    pub fn is_blocked(&self, key: DeviceKey) -> bool {
        self.state(key) == State::Blocked
    }

    fn is_leaked(&self, key: DeviceKey) -> bool {
        self.troubled
            .get(&key)
            .is_some_and(|troubled| troubled.leak.is_some())
    }

    pub fn urgent(&self) -> Vec<DeviceKey> {
        let urgent = self.troubled.iter().filter(|(_, it)| it.is_urgent());
        urgent.map(|(&key, _)| key).collect()
    }

    pub fn has_urgent(&self) -> bool {
        self.troubled.values().any(Troubled::is_urgent)
    }

    /// The devices that are at risk, with the namespaces that have been so for the whole grace.
    pub fn at_risk(&self) -> BTreeMap<DeviceKey, BTreeSet<u64>> {
        let confirmed = |troubled: &Troubled| {
            let serials = troubled.risky_namespaces.iter().copied();
            (serials.filter(|&serial| self.risks.confirmed(serial).is_some())).collect()
        };
        let all = self.troubled.iter();
        all.map(|(&key, troubled)| (key, confirmed(troubled)))
            .collect()
    }

    pub fn all(&self) -> impl Iterator<Item = DeviceKey> {
        self.troubled.keys().copied()
    }

    /// Whether a process that is exported as a holder has exited.
    pub fn has_lost_a_holder(&self, host: &impl Host) -> bool {
        let all = self.troubled.values().flat_map(|it| &it.processes);
        // In a drain, the same few hold every device.
        (all.collect::<FxHashSet<_>>().into_iter()).any(|&pid| !host.is_alive(pid))
    }

    /// When the next leak's grace runs out, or a failed removal becomes too old to block.
    pub fn next_change(&self) -> Option<BootTime> {
        let expiries = self
            .troubled
            .values()
            .filter_map(|troubled| troubled.blocked_until);
        let waiting = self
            .troubled
            .values()
            .filter(|troubled| troubled.stuck.as_ref().is_none_or(|stuck| !stuck.leaked));
        waiting
            .filter_map(|troubled| Some(troubled.leak.as_ref()?.since + self.grace))
            .chain(expiries)
            .min()
    }

    /// When the next namespace's grace runs out.
    pub fn next_risk(&self) -> Option<BootTime> {
        Some(self.risks.oldest_unconfirmed()? + self.grace)
    }

    /// Takes in what a snapshot says of a device. Returns its report, if that was needed.
    pub fn update(
        &mut self,
        snapshot: &Snapshot,
        device: &Device,
        host: &impl Host,
        records: &mut Vec<Record>,
    ) -> Option<Arc<Report>> {
        let (key, clock) = (device.info.key, snapshot.clock);
        let assessment = assess(snapshot, device);
        // What a census with gaps did not see may still be there, so it ends nothing.
        // The open count is the kernel's own, though.
        let is_blind = assessment.held && !snapshot.census.gaps.is_empty();
        if is_blind
            && (self.is_leaked(key) && !assessment.leaked
                || self.is_blocked(key) && !assessment.blocked)
        {
            return None;
        }
        let needs_report = assessment.leaked || assessment.blocked || self.is_stuck(key);
        let report = needs_report
            .then(|| diagnose(snapshot, Subject::Device(key), Detail::Grouped))
            .flatten()
            .map(Arc::new);
        if assessment.trapped && !self.is_leaked(key) {
            records.extend(report.clone().map(Record::TrappedMount));
        }

        let mut troubled = self.troubled.remove(&key).unwrap_or_default();
        troubled.risky_namespaces.retain(|_| is_blind);
        troubled
            .risky_namespaces
            .extend(assessment.risky_copies.keys());
        self.risks.see(snapshot, &assessment, self.grace);
        let filesystems = snapshot.census.filesystem_ids_on_stack(device);
        let numbered = |&id| Some((id, snapshot.census.filesystems.get(&id)?.device));
        troubled.filesystems = filesystems.iter().filter_map(numbered).collect();
        let since = troubled.leak.take().map_or(clock.boot, |leak| leak.since);
        troubled.leak = assessment.leaked.then_some(Leak { since, filesystems });
        troubled.maybe_leaked = assessment.maybe_leaked.then(|| device.info.clone());
        troubled.blocked_until = assessment.blocked_until;
        troubled.processes.clear();

        let leaked = troubled.has_leaked_for(self.grace, clock.boot);
        if let Some(report) = report.as_ref().filter(|_| leaked || assessment.blocked) {
            let since = assessment.leaked.then_some(since);
            records.extend(episodes::go_on(
                &mut self.episodes,
                EpisodeKey::Device(key),
                Some(device.info.clone()),
                report,
                since,
                clock,
            ));
            let episode = self.episodes.get(EpisodeKey::Device(key));
            let mut stuck = Stuck {
                blocked: assessment.blocked,
                leaked,
                since: episode.map_or(report.time, |episode| episode.started),
                at_least: episode.is_some_and(|episode| episode.at_least),
                ..describe(&device.info, report)
            };
            // What is the same as before, or as for the device before, is kept and compared once.
            let before = self.troubled.range(..key).next_back().map(|(_, it)| it);
            for other in before
                .into_iter()
                .chain([&troubled])
                .flat_map(|it| &it.stuck)
            {
                stuck.share_with(other);
            }
            troubled.above = above(report);
            let pids = stuck.holders.iter().filter_map(|holder| holder.pid);
            troubled
                .processes
                .extend(pids.filter(|&pid| host.is_alive(pid)));
            troubled.stuck = Some(stuck);
        } else {
            troubled.stuck = None;
            // A leak that is within its grace here is another than the episode's, which was freed.
            let is_in_use =
                assessment.held && !assessment.leaked && !is_only_partitioned(report.as_deref());
            let ending = if is_in_use {
                Ending::InUse
            } else {
                Ending::Freed
            };
            let ended =
                self.episodes
                    .end(EpisodeKey::Device(key), ending, report.as_deref(), clock);
            records.extend(ended.map(|episode| Record::Resolved(episode.into())));
        }
        if troubled.stuck.is_some()
            || assessment.leaked
            || assessment.maybe_leaked
            || !troubled.risky_namespaces.is_empty()
        {
            self.troubled.insert(key, troubled);
        }
        self.held.insert(key, assessment.held);
        self.exported = None;
        report
    }
}

fn describe(info: &Arc<DeviceInfo>, report: &Report) -> Stuck {
    let mut holders = summarise(report);
    let omitted_holders = report.omitted_holders() + cut_holders(&mut holders);
    Stuck {
        omitted_holders,
        info: info.clone(),
        failures: report.failures,
        volume: report.volume.clone(),
        holders: holders.into(),
        fixes: Arc::new(Fix::all_in(report).map(Into::into).collect()),
        ..Stuck::default()
    }
}

fn above(report: &Report) -> Vec<DeviceKey> {
    let uppers = report
        .all_holders()
        .filter_map(|holder| match &holder.kind {
            Kind::Device(upper) => Some(upper.info.key),
            _ => None,
        });
    uppers.collect()
}

/// Idle partitions count as opens, and are in no flush's way.
fn is_only_partitioned(report: Option<&Report>) -> bool {
    report.is_some_and(|report| {
        report
            .all_holders()
            .all(|holder| matches!(&holder.kind, Kind::Device(upper) if upper.info.is_partition()))
    })
}

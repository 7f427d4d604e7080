//! The devices that are in trouble or may be, and which of that has outlasted the grace.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tracer_model::census::Device;
use tracer_model::diagnosis::{Assessment, assess, namespace_holder, summarise};
use tracer_model::episode::Ending;
use tracer_model::report::Kind;
use tracer_model::{
    BootTime, Clock, Detail, DeviceInfo, DeviceKey, Grace, Pid, Report, Snapshot, State, Subject,
    diagnose,
};

use super::episodes::Episodes;
use super::record::Record;
use super::status::{Devices, HolderLabels, Stuck};
use crate::events::Host;

/// The most series for one device's holders, and for the node's workloads at risk.
const MAX_HOLDERS: usize = 50;
const MAX_WORKLOADS: usize = 256;

pub(super) struct DeviceStates {
    grace: Duration,
    /// Whether each device of the node is held.
    held: BTreeMap<DeviceKey, bool>,
    troubled: BTreeMap<DeviceKey, Troubled>,
    /// By namespace serial. A namespace has one grace for all its copies.
    namespaces: FxHashMap<u64, Risk>,
    pub episodes: Episodes,
    /// What is exported, until something changes.
    exported: Option<Arc<Devices>>,
}

#[derive(Default)]
struct Troubled {
    leaked_since: Option<BootTime>,
    blocked_until: Option<BootTime>,
    stuck: Option<Stuck>,
    /// Those of its holders that this process can watch.
    processes: Vec<Pid>,
    /// The devices on top of it.
    above: Vec<DeviceKey>,
    risky_namespaces: BTreeSet<u64>,
}

struct Risk {
    labels: HolderLabels,
    since: BootTime,
    last_seen: BootTime,
    /// Whether a census has found it again after the grace.
    confirmed: bool,
}

impl DeviceStates {
    pub fn new(grace: Duration) -> Self {
        Self {
            grace,
            held: BTreeMap::new(),
            troubled: BTreeMap::new(),
            namespaces: FxHashMap::default(),
            episodes: Episodes::default(),
            exported: None,
        }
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
        self.episodes.end(key, Ending::Removed, None, clock)
    }

    pub fn grace(&self) -> Grace {
        let leaks = self
            .troubled
            .iter()
            .filter_map(|(&key, troubled)| Some((key, troubled.leaked_since?)));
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
            .is_some_and(|troubled| troubled.leaked_since.is_some())
    }

    /// The devices that are blocked or leaked, if only within the grace.
    pub fn urgent(&self) -> Vec<DeviceKey> {
        self.troubled
            .keys()
            .copied()
            .filter(|&key| self.is_stuck(key) || self.is_leaked(key))
            .collect()
    }

    pub fn all(&self) -> impl Iterator<Item = DeviceKey> {
        self.troubled.keys().copied()
    }

    /// Whether a process that is exported as a holder has exited.
    pub fn has_lost_a_holder(&self, host: &impl Host) -> bool {
        self.troubled
            .values()
            .flat_map(|troubled| &troubled.processes)
            .any(|&pid| !host.is_alive(pid))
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
            .filter_map(|troubled| Some(troubled.leaked_since? + self.grace))
            .chain(expiries)
            .min()
    }

    /// When the next namespace's grace runs out.
    pub fn next_risk(&self) -> Option<BootTime> {
        self.namespaces
            .values()
            .filter(|risk| !risk.confirmed)
            .map(|risk| risk.since + self.grace)
            .min()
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
        self.see_risks(snapshot, &assessment);
        troubled.leaked_since = assessment
            .leaked
            .then(|| troubled.leaked_since.unwrap_or(clock.boot));
        troubled.blocked_until = assessment.blocked_until;
        troubled.processes.clear();

        let leaked = troubled
            .leaked_since
            .is_some_and(|since| clock.boot.since(since) >= self.grace);
        if let Some(report) = report.as_ref().filter(|_| leaked || assessment.blocked) {
            let began = troubled.stuck.as_ref().map(|stuck| stuck.since);
            let since =
                began.unwrap_or_else(|| clock.at(troubled.leaked_since.unwrap_or(clock.boot)));
            let stuck = Stuck {
                blocked: assessment.blocked,
                leaked,
                since,
                ..describe(&device.info, report)
            };
            records.extend(self.episodes.go_on(&stuck, report, clock));
            troubled.above = above(report);
            let pids = stuck.holders.iter().filter_map(|holder| holder.pid);
            troubled
                .processes
                .extend(pids.filter(|&pid| host.is_alive(pid)));
            troubled.stuck = Some(stuck);
        } else {
            troubled.stuck = None;
            let is_in_use = assessment.held && !is_only_partitioned(report.as_deref());
            let ending = if is_in_use {
                Ending::InUse
            } else {
                Ending::Freed
            };
            records.extend(self.episodes.end(key, ending, report.as_deref(), clock));
        }
        if troubled.stuck.is_some() || assessment.leaked || !troubled.risky_namespaces.is_empty() {
            self.troubled.insert(key, troubled);
        }
        self.held.insert(key, assessment.held);
        self.exported = None;
        report
    }

    fn see_risks(&mut self, snapshot: &Snapshot, assessment: &Assessment) {
        let now = snapshot.clock.boot;
        for (&serial, &copy) in &assessment.risky_copies {
            let known = self.namespaces.get(&serial);
            // A namespace has a copy of many volumes, and is named once for them all.
            if known.is_some_and(|known| known.last_seen == now) {
                continue;
            }
            let since = known.map_or(now, |known| known.since);
            let labels = (&namespace_holder(snapshot, copy).unwrap_or_default()).into();
            self.namespaces.insert(
                serial,
                Risk {
                    labels,
                    since,
                    last_seen: now,
                    confirmed: now.since(since) >= self.grace,
                },
            );
        }
    }

    /// What is exported.
    pub fn exported(&mut self) -> Arc<Devices> {
        if self.exported.is_none() {
            let in_use: BTreeSet<_> = self
                .troubled
                .values()
                .flat_map(|troubled| &troubled.risky_namespaces)
                .collect();
            self.namespaces.retain(|serial, _| in_use.contains(serial));
            self.exported = Some(Arc::new(self.count()));
        }
        self.exported.clone().unwrap_or_default()
    }

    fn confirmed<'a>(&'a self, troubled: &'a Troubled) -> impl Iterator<Item = &'a HolderLabels> {
        let risks = troubled
            .risky_namespaces
            .iter()
            .filter_map(|serial| self.namespaces.get(serial));
        risks.filter(|risk| risk.confirmed).map(|risk| &risk.labels)
    }

    /// The state that metrics show.
    fn state(&self, key: DeviceKey) -> State {
        let troubled = self.troubled.get(&key);
        let stuck = troubled.and_then(|troubled| troubled.stuck.as_ref());
        stuck.map_or_else(
            || {
                State::worst([
                    (State::InUse, self.held.get(&key) == Some(&true)),
                    (
                        State::AtRisk,
                        troubled.is_some_and(|troubled| self.confirmed(troubled).next().is_some()),
                    ),
                ])
            },
            Stuck::state,
        )
    }

    fn count(&self) -> Devices {
        let mut by_state = BTreeMap::new();
        for &key in self.held.keys() {
            *by_state.entry(self.state(key)).or_default() += 1;
        }
        let mut workloads: BTreeMap<&HolderLabels, usize> = BTreeMap::new();
        for troubled in self.troubled.values() {
            for labels in self.confirmed(troubled).collect::<BTreeSet<_>>() {
                *workloads.entry(labels).or_default() += 1;
            }
        }
        let mut at_risk: Vec<_> = workloads.into_iter().collect();
        at_risk.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let at_risk = at_risk
            .into_iter()
            .take(MAX_WORKLOADS)
            .map(|(labels, count)| (labels.clone(), count))
            .collect();
        Devices {
            by_state,
            stuck: self.stuck(),
            at_risk,
        }
    }

    /// Of the stuck devices in one stack, the lowest of the worst is the parent of the others.
    fn stuck(&self) -> Vec<Stuck> {
        let mut all: BTreeMap<_, _> = self
            .troubled
            .iter()
            .filter_map(|(&key, found)| Some((key, found.stuck.clone()?)))
            .collect();
        for troubled in self.troubled.values() {
            let Some(lower) = &troubled.stuck else {
                continue;
            };
            let uppers = troubled
                .above
                .iter()
                .filter_map(|key| self.troubled.get(key)?.stuck.as_ref());
            for upper in uppers {
                let (parent, child) = if upper.blocked && !lower.blocked {
                    (upper, lower)
                } else {
                    (lower, upper)
                };
                all.entry(child.info.key)
                    .and_modify(|found| found.parent = Some(parent.info.name.clone()));
            }
        }
        all.into_values().collect()
    }
}

fn describe(info: &Arc<DeviceInfo>, report: &Report) -> Stuck {
    let mut holders = summarise(report);
    holders.truncate(MAX_HOLDERS);
    Stuck {
        info: info.clone(),
        failures: report.failures,
        volume: report.volume.clone(),
        holders,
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

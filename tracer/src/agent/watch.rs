//! The devices that are in trouble or may be, and which of that has outlasted the grace.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::episodes::Episodes;
use crate::census::{DeviceInfo, DeviceKey};
use crate::diagnosis::report::Kind;
use crate::diagnosis::{Clock, Report, RiskyNamespace, State, culprits};
use crate::export::episode::Outcome;
use crate::export::status::{Devices, HolderLabels, Stuck};
use crate::inspector::Finding;
use crate::kernel::{BootTime, Pid};

/// The most series for one device's holders, and for the node's workloads at risk.
const MAX_HOLDERS: usize = 50;
const MAX_PARTIES: usize = 256;

pub(super) struct Watch {
    grace: Duration,
    /// Whether each device of the node is held.
    held: BTreeMap<DeviceKey, bool>,
    troubled: BTreeMap<DeviceKey, Troubled>,
    /// By namespace serial. A namespace has one grace for all its copies.
    endangerers: FxHashMap<u64, Suspect>,
    pub episodes: Episodes,
    /// The picture, until something changes.
    picture: Option<Arc<Devices>>,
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
    endangered_by: Vec<u64>,
}

struct Suspect {
    labels: HolderLabels,
    since: BootTime,
    /// Whether a census has found it again after the grace.
    confirmed: bool,
}

impl Watch {
    pub fn new(grace: Duration) -> Self {
        Self {
            grace,
            held: BTreeMap::new(),
            troubled: BTreeMap::new(),
            endangerers: FxHashMap::default(),
            episodes: Episodes::default(),
            picture: None,
        }
    }

    /// Takes a new list of all devices, with whether each is held.
    pub fn surveyed(&mut self, held: BTreeMap<DeviceKey, bool>, clock: Clock) {
        let gone: Vec<_> = self
            .troubled
            .keys()
            .filter(|key| !held.contains_key(key))
            .copied()
            .collect();
        for key in gone {
            self.removed(key, clock);
        }
        self.held = held;
        self.picture = None;
    }

    pub fn removed(&mut self, key: DeviceKey, clock: Clock) {
        self.held.remove(&key);
        self.troubled.remove(&key);
        self.episodes.end(key, Outcome::Removed, None, clock);
        self.picture = None;
    }

    /// Whether an update of this device needs its report, also if it is in no trouble now.
    pub fn is_stuck(&self, key: DeviceKey) -> bool {
        self.troubled
            .get(&key)
            .is_some_and(|troubled| troubled.stuck.is_some())
    }

    pub fn is_blocked(&self, key: DeviceKey) -> bool {
        self.state(key) == State::Blocked
    }

    pub fn is_leaked(&self, key: DeviceKey) -> bool {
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
    pub fn has_lost_a_holder(&self) -> bool {
        self.troubled
            .values()
            .flat_map(|troubled| &troubled.processes)
            .any(|pid| !pid.is_alive())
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
        self.endangerers
            .values()
            .filter(|suspect| !suspect.confirmed)
            .map(|suspect| suspect.since + self.grace)
            .min()
    }

    pub fn is_confirmed(&self, endangerer: &RiskyNamespace) -> bool {
        self.endangerers
            .get(&endangerer.serial)
            .is_some_and(|suspect| suspect.confirmed)
    }

    /// A finding that is blocked or leaked, or was, must have its report.
    pub fn update(&mut self, finding: &Finding, clock: Clock) {
        let Finding {
            info,
            standing,
            report,
            ..
        } = finding;
        let mut troubled = self.troubled.remove(&info.key).unwrap_or_default();
        let has_outlasted = |since| clock.boot.since(since) >= self.grace;
        for endangerer in &finding.endangerers {
            let since = self
                .endangerers
                .get(&endangerer.serial)
                .map_or(clock.boot, |known| known.since);
            let suspect = Suspect {
                labels: (&endangerer.culprit).into(),
                since,
                confirmed: has_outlasted(since),
            };
            self.endangerers.insert(endangerer.serial, suspect);
        }
        troubled.endangered_by = finding
            .endangerers
            .iter()
            .map(|endangerer| endangerer.serial)
            .collect();
        troubled.leaked_since = standing
            .leaked
            .then(|| troubled.leaked_since.unwrap_or(clock.boot));

        troubled.blocked_until = standing.blocked_until;
        troubled.processes.clear();

        let leaked = troubled.leaked_since.is_some_and(has_outlasted);
        if let Some(report) = report.as_ref().filter(|_| leaked || standing.blocked) {
            let began = troubled.stuck.as_ref().map(|stuck| stuck.since);
            let since =
                began.unwrap_or_else(|| clock.at(troubled.leaked_since.unwrap_or(clock.boot)));
            let stuck = Stuck {
                blocked: standing.blocked,
                leaked,
                since,
                ..describe(info, report)
            };
            self.episodes.go_on(&stuck, report, clock);
            troubled.above = above(report);
            troubled.processes.extend(
                stuck
                    .holders
                    .iter()
                    .filter_map(|holder| holder.pid)
                    .filter(|pid| pid.is_alive()),
            );
            troubled.stuck = Some(stuck);
        } else {
            troubled.stuck = None;
            let outcome = if standing.held && !is_only_partitioned(report.as_ref()) {
                Outcome::InUse
            } else {
                Outcome::Freed
            };
            self.episodes.end(info.key, outcome, report.as_ref(), clock);
        }
        if troubled.stuck.is_some() || standing.leaked || !troubled.endangered_by.is_empty() {
            self.troubled.insert(info.key, troubled);
        }
        self.held.insert(info.key, standing.held);
        self.picture = None;
    }

    /// What is exported.
    pub fn picture(&mut self) -> Arc<Devices> {
        if self.picture.is_none() {
            let in_use: BTreeSet<_> = self
                .troubled
                .values()
                .flat_map(|troubled| &troubled.endangered_by)
                .collect();
            self.endangerers.retain(|serial, _| in_use.contains(serial));
            self.picture = Some(Arc::new(self.draw()));
        }
        self.picture.clone().unwrap_or_default()
    }

    fn confirmed<'a>(&'a self, troubled: &'a Troubled) -> impl Iterator<Item = &'a HolderLabels> {
        let suspects = troubled
            .endangered_by
            .iter()
            .filter_map(|serial| self.endangerers.get(serial));
        suspects
            .filter(|suspect| suspect.confirmed)
            .map(|suspect| &suspect.labels)
    }

    /// The state that metrics and `check` show.
    pub fn state(&self, key: DeviceKey) -> State {
        match self.troubled.get(&key) {
            Some(Troubled {
                stuck: Some(Stuck { blocked: true, .. }),
                ..
            }) => State::Blocked,
            Some(Troubled { stuck: Some(_), .. }) => State::Leaked,
            Some(troubled) if self.confirmed(troubled).next().is_some() => State::AtRisk,
            _ if self.held.get(&key) == Some(&true) => State::InUse,
            _ => State::Free,
        }
    }

    fn draw(&self) -> Devices {
        let mut by_state = BTreeMap::new();
        for &key in self.held.keys() {
            *by_state.entry(self.state(key)).or_default() += 1;
        }
        let mut parties: BTreeMap<&HolderLabels, usize> = BTreeMap::new();
        for troubled in self.troubled.values() {
            for labels in self.confirmed(troubled).collect::<BTreeSet<_>>() {
                *parties.entry(labels).or_default() += 1;
            }
        }
        let mut at_risk: Vec<_> = parties.into_iter().collect();
        at_risk.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let at_risk = at_risk
            .into_iter()
            .take(MAX_PARTIES)
            .map(|(labels, count)| (labels.clone(), count))
            .collect();
        Devices {
            by_state,
            stuck: self.stuck(),
            at_risk,
        }
    }

    /// Of the stuck devices in one stack, the lowest of the worst speaks for all.
    fn stuck(&self) -> Vec<Stuck> {
        let mut all: BTreeMap<_, _> = self
            .troubled
            .iter()
            .filter_map(|(&key, found)| Some((key, found.stuck.clone()?)))
            .collect();
        for lower in self.troubled.values() {
            let uppers = lower
                .above
                .iter()
                .filter_map(|key| self.troubled.get(key)?.stuck.as_ref());
            for (lower, upper) in lower.stuck.iter().cycle().zip(uppers) {
                let (speaker, silent) = if upper.blocked && !lower.blocked {
                    (upper, lower)
                } else {
                    (lower, upper)
                };
                all.entry(silent.info.key)
                    .and_modify(|found| found.parent = Some(speaker.info.name.clone()));
            }
        }
        all.into_values().collect()
    }
}

fn describe(info: &Arc<DeviceInfo>, report: &Report) -> Stuck {
    let mut holders = culprits(report);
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

//! `--release.automatic`: which copies at risk the agent removes, and when.
//!
//! This decides, on the worker's thread, and waits for nothing. `releaser` does the unmounts.

mod policy;
pub(super) mod releaser;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use tracer_model::plan::{self, Reason, Step};
use tracer_model::{BootTime, DeviceKey, NamespaceInode, Printable, Snapshot};

use self::policy::Listing;
pub use self::policy::Policy;
use super::pacing::{Backoff, Throttle};
use super::record::Record;
use crate::collect::BATCH;

/// How long a copy that was busy may wait for its next try.
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
/// A census that meets a pod as it starts or ends has a gap, and the next has none. So for this many
/// tries, a gap makes the pause no longer.
const TRIES_WITH_GAP: usize = 20;
/// How many reasons for leaving copies are remembered as logged.
const MAX_LOGGED: usize = 1024;

/// For each device, the serials of the namespaces that have put it at risk for the whole grace.
pub(super) type AtRisk = BTreeMap<DeviceKey, BTreeSet<u64>>;
/// Unmounts, each with its device's name.
pub(super) type Job = Vec<(Printable, Step)>;

pub(super) struct Automatic {
    policy: Policy,
    waiting: BTreeMap<DeviceKey, Waiting>,
    /// The namespaces of listed workloads.
    excluded: BTreeSet<u64>,
    minute: Throttle,
    /// How many copies this minute still allows.
    allowance: usize,
    logged: HashSet<(Option<NamespaceInode>, &'static str)>,
    /// Whether a job is under way. No plan is made meanwhile, so that none waits and goes stale.
    pub is_busy: bool,
}

struct Waiting {
    namespaces: BTreeSet<u64>,
    tries: Backoff,
    tries_with_gap: usize,
    due: BootTime,
}

impl Waiting {
    fn at_once() -> Self {
        Self {
            namespaces: BTreeSet::new(),
            tries: Backoff::up_to(LONGEST_PAUSE),
            tries_with_gap: 0,
            due: BootTime::default(),
        }
    }

    fn put_off(&mut self, now: BootTime, has_gap: bool) {
        self.due = if has_gap && self.tries_with_gap < TRIES_WITH_GAP {
            self.tries_with_gap += 1;
            now + Backoff::FIRST
        } else {
            self.tries.next_try(now)
        };
    }
}

impl Automatic {
    pub fn new(policy: Policy) -> Self {
        Self {
            allowance: policy.limit,
            policy,
            waiting: BTreeMap::new(),
            excluded: BTreeSet::new(),
            minute: Throttle::new(Duration::from_mins(1)),
            logged: HashSet::new(),
            is_busy: false,
        }
    }

    /// Takes in what the scans have found. A device with a further namespace is due at once.
    pub fn update(&mut self, at_risk: AtRisk) {
        let all: BTreeSet<_> = at_risk.values().flatten().collect();
        self.excluded.retain(|serial| all.contains(serial));
        if all.is_empty() || self.logged.len() >= MAX_LOGGED {
            self.logged.clear();
        }
        let mut before = std::mem::take(&mut self.waiting);
        for (key, namespaces) in at_risk {
            let namespaces = &namespaces - &self.excluded;
            let known = before.remove(&key);
            let known = known.filter(|known| namespaces.is_subset(&known.namespaces));
            if !namespaces.is_empty() {
                let known = known.unwrap_or_else(Waiting::at_once);
                self.waiting.insert(
                    key,
                    Waiting {
                        namespaces,
                        ..known
                    },
                );
            }
        }
    }

    pub fn due(&self) -> Option<BootTime> {
        let due = self.waiting.values().map(|waiting| waiting.due).min();
        let due = due.filter(|_| !self.is_busy)?;
        Some(match self.allowance {
            0 => due.max(self.minute.next),
            _ => due,
        })
    }

    /// The devices to take a snapshot of now, those that have waited longest first.
    pub fn batch(&self, now: BootTime) -> Vec<DeviceKey> {
        if self.due().is_none_or(|due| due > now) {
            return Vec::new();
        }
        let due = self.waiting.iter().filter(|(_, it)| it.due <= now);
        let mut due: Vec<_> = due.map(|(&key, waiting)| (waiting.due, key)).collect();
        due.sort_unstable();
        due.into_iter().take(BATCH).map(|(_, key)| key).collect()
    }

    /// What may be done about the snapshot's devices. `now` is after it was taken.
    pub fn plan(&mut self, snapshot: &Snapshot, now: BootTime, records: &mut Vec<Record>) -> Job {
        if self.minute.allows(now) {
            self.allowance = self.policy.limit;
        }
        let (mut job, has_gap) = (Job::new(), !snapshot.all_gaps().is_empty());
        for key in snapshot.devices() {
            let Some(waiting) = self.waiting.get_mut(&key) else {
                continue;
            };
            waiting.put_off(now, has_gap);
            let serials = waiting.namespaces.clone();
            let Some(device) = snapshot.census.devices.get(&key) else {
                continue;
            };
            let (name, mut skips) = (&device.info.name, Vec::new());
            let allowed = self.allowed(snapshot, &serials, &mut skips);
            let mut plan = plan::automatic(snapshot, device, |serial| allowed.contains(&serial));
            // A volume that the node has unmounted is leaked, and the log has that.
            plan.refusals
                .retain(|it| it.reason != Reason::NodeUnmounted);
            let refusals = plan.refusals.into_iter();
            skips.extend(refusals.map(|it| (it.namespace, it.reason.into(), it.summary)));
            if plan.steps.len() > self.allowance {
                let summary = format!("--release.limit allows {} in a minute", self.policy.limit);
                skips.push((None, "rate_limited", summary));
                plan.steps.truncate(self.allowance);
            }
            self.allowance -= plan.steps.len();
            job.extend(plan.steps.into_iter().map(|step| (name.clone(), step)));
            for (namespace, reason, summary) in skips {
                if self.logged.insert((namespace, reason)) {
                    let device = name.clone();
                    records.push(Record::ReleaseSkipped {
                        device,
                        namespace,
                        reason,
                        summary,
                    });
                }
            }
        }
        self.is_busy = !job.is_empty();
        job
    }

    /// Those of the namespaces that are known not to be a listed workload's.
    fn allowed(
        &mut self,
        snapshot: &Snapshot,
        serials: &BTreeSet<u64>,
        skips: &mut Vec<(Option<NamespaceInode>, &'static str, String)>,
    ) -> BTreeSet<u64> {
        let mut allowed = BTreeSet::new();
        let namespaces = snapshot.census.namespaces.iter();
        for (&id, namespace) in namespaces.filter(|(_, it)| serials.contains(&it.serial)) {
            let (reason, summary) = match self.policy.listing(snapshot, id) {
                Listing::No => {
                    allowed.insert(namespace.serial);
                    continue;
                }
                Listing::Yes(name) => {
                    self.excluded.insert(namespace.serial);
                    ("excluded", format!("--release.exclude lists {name}"))
                }
                Listing::Unknown => (
                    "unnamed",
                    "its workload has no name, and may be one that --release.exclude lists"
                        .to_owned(),
                ),
            };
            skips.push((Some(namespace.inode), reason, summary));
        }
        allowed
    }
}

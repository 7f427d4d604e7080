//! The namespaces that put volumes at risk. Each has one grace for all its copies.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tracer_model::diagnosis::{Assessment, Fix, namespace_holder};
use tracer_model::{BootTime, Snapshot};

use super::status::{FixLabels, HolderLabels};

/// By each namespace's serial.
#[derive(Default)]
pub(super) struct Risks {
    known: BTreeMap<u64, Risk>,
    /// Since when an earlier agent had seen each. The first scan finds out which still are.
    pub earlier: BTreeMap<u64, BootTime>,
}

struct Risk {
    labels: HolderLabels,
    fix: Option<FixLabels>,
    since: BootTime,
    last_seen: BootTime,
    /// Whether a census has found it again after the grace.
    confirmed: bool,
}

impl Risks {
    pub fn see(&mut self, snapshot: &Snapshot, assessment: &Assessment, grace: Duration) {
        let now = snapshot.clock.boot;
        for (&serial, &copy) in &assessment.risky_copies {
            let known = self.known.get(&serial);
            // A namespace has a copy of many volumes, and is named once for them all.
            if known.is_some_and(|known| known.last_seen == now) {
                continue;
            }
            let since = known.map(|known| known.since);
            let since = since.or(self.earlier.remove(&serial)).unwrap_or(now);
            let risk = Risk {
                labels: (&namespace_holder(snapshot, copy).unwrap_or_default()).into(),
                fix: Fix::of_risky_copy(snapshot, copy).map(Into::into),
                since,
                last_seen: now,
                confirmed: now.since(since) >= grace,
            };
            self.known.insert(serial, risk);
        }
    }

    pub fn keep(&mut self, serials: &BTreeSet<&u64>) {
        self.known.retain(|serial, _| serials.contains(serial));
    }

    /// Who it is, once it has outlasted the grace.
    pub fn confirmed(&self, serial: u64) -> Option<&HolderLabels> {
        let risk = self.known.get(&serial).filter(|risk| risk.confirmed);
        risk.map(|risk| &risk.labels)
    }

    /// From each volume's namespaces: each confirmed workload with how many volumes it puts at
    /// risk, the worst first; and what to fix.
    pub fn workloads<'a>(
        &self,
        volumes: impl Iterator<Item = &'a BTreeSet<u64>>,
    ) -> (Vec<(HolderLabels, usize)>, BTreeSet<FixLabels>) {
        let mut counts: BTreeMap<&HolderLabels, usize> = BTreeMap::new();
        for serials in volumes {
            let confirmed = serials.iter().filter_map(|&serial| self.confirmed(serial));
            for labels in confirmed.collect::<BTreeSet<_>>() {
                *counts.entry(labels).or_default() += 1;
            }
        }
        let mut counts: Vec<_> = counts
            .into_iter()
            .map(|(labels, count)| (labels.clone(), count))
            .collect();
        counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let confirmed = self.known.values().filter(|risk| risk.confirmed);
        (
            counts,
            confirmed.filter_map(|risk| risk.fix.clone()).collect(),
        )
    }

    /// The start of the oldest that is still within the grace.
    pub fn oldest_unconfirmed(&self) -> Option<BootTime> {
        let waiting = self.known.values().filter(|risk| !risk.confirmed);
        waiting.map(|risk| risk.since).min()
    }

    pub fn starts(&self) -> BTreeMap<u64, BootTime> {
        let known = self
            .known
            .iter()
            .map(|(&serial, risk)| (serial, risk.since));
        self.earlier.clone().into_iter().chain(known).collect()
    }
}

//! The returns that kretprobes miss.
//!
//! The kernel follows only a few calls of a function at once, about two for each processor, and
//! tells a program nothing of the rest. Each of those leaves the record of its start behind. See
//! `pre_handler_kretprobe` in <https://github.com/torvalds/linux/blob/v6.12/kernel/kprobes.c>.

use std::collections::BTreeMap;
use std::time::Duration;

use aya::maps::{HashMap, MapData};
use rustc_hash::FxHashSet;
use tracer_ebpf::hook::{BEGAN, CallKey, Calls, HookId};
use tracer_model::BootTime;

/// A call that has gone on for this long may as well have ended unseen.
const PATIENCE: Duration = Duration::from_secs(2);
/// After this long its record is given up.
const LIFE: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(super) struct MissedReturns {
    /// The calls that are in the map and have been counted, each with its start.
    counted: FxHashSet<(CallKey, u64)>,
    by_hook: BTreeMap<u32, u64>,
}

impl MissedReturns {
    pub fn of(&self, hook: HookId) -> u64 {
        self.by_hook.get(&(hook as u32)).copied().unwrap_or(0)
    }

    pub fn sweep(&mut self, map: &mut HashMap<MapData, CallKey, Calls>, now: BootTime) {
        // An entry that goes during the listing was of a call that has returned.
        let entries: Vec<_> = map.iter().flatten().collect();
        for key in self.count(&entries, now) {
            let _ = map.remove(&key);
        }
    }

    /// Returns the entries that can go.
    fn count(&mut self, entries: &[(CallKey, Calls)], now: BootTime) -> Vec<CallKey> {
        let age = |began| now.since(BootTime(began));
        let calls = entries
            .iter()
            .flat_map(|(key, calls)| calls.map(|call| (*key, call[BEGAN])));
        let overdue: FxHashSet<_> = calls
            .filter(|&(_, began)| began != 0 && age(began) >= PATIENCE)
            .collect();
        for ([hook, _], _) in overdue.difference(&self.counted) {
            *self.by_hook.entry(*hook).or_default() += 1;
        }
        self.counted = overdue;
        let expired = entries
            .iter()
            .filter(|(_, [last, _])| age(last[BEGAN]) > LIFE);
        expired.map(|&(key, _)| key).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_counts_once_when_it_is_overdue_and_is_dropped_in_the_end() {
        let (key, start) = ([HookId::Released as u32, 70], BootTime(1));
        let entries = [(key, [[0, 0, start.0], [0; 3]])];
        let mut missed = MissedReturns::default();
        let mut after = |time| {
            let expired = missed.count(&entries, start + time);
            (missed.of(HookId::Released), expired)
        };
        assert_eq!(after(PATIENCE / 2), (0, vec![]));
        assert_eq!(after(PATIENCE), (1, vec![]));
        assert_eq!(after(LIFE * 2), (1, vec![key]));
    }
}

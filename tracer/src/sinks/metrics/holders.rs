//! Which holders get a series. In a drain there is one for each volume times each pod.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use tracer_model::diagnosis::HolderSummary;

use crate::agent::status::HolderLabels;

/// The most series for the holders of all devices, and for those of all filesystems. Past
/// that, each stuck one still has its first holder, and as many workloads again are still named.
const MAX_SERIES: usize = 1000;

/// For each list of holders, those that are exported: the first, then any of a workload that would
/// else go unnamed, and then one more from each list in turn.
pub(super) fn chosen<'a>(lists: &[&'a [HolderSummary]]) -> Vec<Vec<&'a HolderSummary>> {
    let longest = lists.iter().map(|it| it.len()).max().unwrap_or(0);
    let in_turns = || {
        let turn = |rank| {
            (0..lists.len()).filter_map(move |list| Some((list, rank, lists[list].get(rank)?)))
        };
        (0..longest).flat_map(turn)
    };
    let (mut places, mut seen, mut named) =
        (BTreeSet::new(), FxHashSet::default(), BTreeSet::new());
    for (list, rank, holder) in in_turns() {
        // Labels are costly to make, and most holders are those of the last list again.
        let is_unnamed = seen.insert((holder.pid, holder.mount_namespace, &holder.device)) && {
            let labels = HolderLabels::from(holder);
            named.insert((labels.workload, labels.container))
        };
        if rank == 0 || is_unnamed && places.len() < MAX_SERIES + lists.len() {
            places.insert((list, rank));
        }
    }
    for (list, rank, _) in in_turns() {
        if places.len() >= MAX_SERIES {
            break;
        }
        places.insert((list, rank));
    }
    let mut chosen = vec![Vec::new(); lists.len()];
    for (list, rank) in places {
        chosen[list].push(&lists[list][rank]);
    }
    chosen
}

#[cfg(test)]
mod tests {
    use tracer_model::{Pid, printable};

    use super::*;

    fn holders(pids: std::ops::Range<u32>) -> Vec<HolderSummary> {
        let holder = |pid| HolderSummary {
            pid: Some(Pid(pid)),
            command: Some(printable(format!("agent{pid}"))),
            ..HolderSummary::default()
        };
        pids.map(holder).collect()
    }

    #[test]
    fn a_few_holders_all_get_their_series() {
        let all = holders(0..50);
        assert_eq!(chosen(&[&all[..]; 20]), vec![Vec::from_iter(&all); 20]);
    }

    #[test]
    fn in_a_crowd_each_volume_and_each_workload_keeps_a_series() {
        let (usual, odd) = (holders(0..50), holders(30..80));
        for volumes in [250, 5000] {
            let mut lists = vec![&usual[..]; volumes];
            lists.push(&odd);
            let chosen = chosen(&lists);
            let pids: BTreeSet<_> = chosen.iter().flatten().map(|it| it.pid).collect();
            assert_eq!(pids.len(), 80);
            assert!(chosen.iter().all(|it| !it.is_empty()));
            assert!(chosen.concat().len() <= MAX_SERIES.max(volumes + 80));
        }
    }
}

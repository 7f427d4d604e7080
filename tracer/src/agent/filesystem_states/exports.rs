//! The filesystems' states as the metrics show them.

use std::collections::BTreeSet;
use std::sync::Arc;

use tracer_model::diagnosis::{Fix, summarise};
use tracer_model::episode::Episode;
use tracer_model::{Report, State, Volume};

use super::FilesystemStates;
use crate::agent::status::{Filesystems, MAX_HOLDERS, StuckFilesystem, cut_holders};

impl FilesystemStates {
    pub fn exported(&mut self) -> Arc<Filesystems> {
        let count = || {
            let namespaces = self.troubled.values().map(|it| &it.risky_namespaces);
            self.risks.keep(&namespaces.clone().flatten().collect());
            let (at_risk, fixes) = self.risks.workloads(namespaces);
            let mut stuck: Vec<_> = self
                .troubled
                .values()
                .filter_map(|it| it.stuck.clone())
                .collect();
            stuck.sort_by_key(|it| it.since);
            Arc::new(Filesystems {
                stuck,
                at_risk,
                fixes,
            })
        };
        self.exported.get_or_insert_with(count).clone()
    }
}

/// From an episode that an earlier agent left open.
pub(super) fn as_it_was(episode: &Episode) -> Option<StuckFilesystem> {
    Some(StuckFilesystem {
        name: episode.filesystem.clone()?,
        state: episode.state,
        since: episode.started,
        at_least: episode.at_least,
        failures: episode.attempts,
        volume: episode.volume.clone(),
        wwid: episode.device.as_ref().and_then(|it| it.wwid.clone()),
        holders: episode.holders.clone(),
        omitted_holders: 0,
        waiting: episode.waiting.clone(),
        fixes: BTreeSet::new(),
    })
}

/// `reports` are on its blocked mounts, or there is one on its leak.
pub(super) fn as_it_is(episode: &Episode, reports: &[Arc<Report>]) -> Option<StuckFilesystem> {
    let unmounts = || reports.iter().flat_map(|it| &it.failed_unmounts);
    let leaks = reports.iter().filter(|it| it.state == State::Leaked);
    let mut holders: Vec<_> = unmounts().flat_map(|it| it.holders.clone()).collect();
    holders.extend(leaks.clone().flat_map(|it| summarise(it)));
    let unlisted: usize = leaks.clone().map(|it| it.omitted_holders()).sum();
    let omitted_holders = unlisted + cut_holders(&mut holders);
    let volumes: Vec<_> = reports.iter().filter_map(|it| it.volume.as_ref()).collect();
    Some(StuckFilesystem {
        state: reports.iter().map(|it| it.state).max()?,
        failures: unmounts().map(|it| it.count).fold(0, u32::saturating_add),
        volume: Volume::common_to(volumes).or_else(|| episode.volume.clone()),
        holders,
        omitted_holders,
        waiting: unmounts()
            .filter_map(|it| it.waiting.clone())
            .take(MAX_HOLDERS)
            .collect(),
        fixes: leaks
            .flat_map(|it| Fix::all_in(it))
            .map(Into::into)
            .collect(),
        ..as_it_was(episode)?
    })
}

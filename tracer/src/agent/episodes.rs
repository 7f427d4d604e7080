//! Evidence for the next morning: each spell of a device being stuck, logged as it starts and ends.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use super::journal;
use crate::census::{DeviceInfo, DeviceKey};
use crate::diagnosis::report::HistoryKind;
use crate::diagnosis::{Clock, Report, State};
use crate::export::episode::{Episode, Outcome};
use crate::export::status::Stuck;
use crate::inspector::DeviceQuery;

const MAX_ENDED: usize = 256;
const MAX_HOLDERS: usize = 20;

#[derive(Default)]
pub(super) struct Episodes {
    open: BTreeMap<DeviceKey, (Arc<DeviceInfo>, Episode)>,
    ended: VecDeque<(Arc<DeviceInfo>, Episode)>,
}

fn lasting_until(episode: Episode, clock: Clock) -> Episode {
    let lasted = clock.at(clock.boot).duration_since(episode.started);
    Episode {
        duration_seconds: lasted.as_secs_f64().max(0.0),
        ..episode
    }
}

impl Episodes {
    pub fn id(&self, key: DeviceKey) -> Option<&str> {
        self.open.get(&key).map(|(_, episode)| episode.id.as_str())
    }

    /// Starts the device's episode, or brings it up to date.
    pub fn go_on(&mut self, stuck: &Stuck, report: &Report, clock: Clock) {
        let is_new = !self.open.contains_key(&stuck.info.key);
        let new = || Episode {
            id: format!("{:012x}", RandomState::new().hash_one(clock.wall) >> 16),
            device: report.device.clone(),
            volume: None,
            state: State::Leaked,
            started: stuck.since,
            ended: None,
            outcome: None,
            duration_seconds: 0.0,
            attempts: 0,
            holders: Vec::new(),
            released: None,
        };
        let (info, episode) = self
            .open
            .entry(stuck.info.key)
            .or_insert_with(|| (stuck.info.clone(), new()));
        // A map can be renamed.
        (*info, episode.device) = (stuck.info.clone(), report.device.clone());
        episode.volume = stuck.volume.clone().or(episode.volume.take());
        episode.state = if stuck.blocked {
            State::Blocked
        } else {
            episode.state
        };
        episode.attempts = episode.attempts.max(stuck.failures);
        for holder in &stuck.holders {
            if episode.holders.len() < MAX_HOLDERS && !episode.holders.contains(holder) {
                episode.holders.push(holder.clone());
            }
        }
        if is_new {
            journal::stuck(&lasting_until(episode.clone(), clock), report);
        }
    }

    pub fn end(&mut self, key: DeviceKey, outcome: Outcome, report: Option<&Report>, clock: Clock) {
        let Some((info, episode)) = self.open.remove(&key) else {
            return;
        };
        let mut entries = report.into_iter().flat_map(|report| &report.history);
        let released = entries.rfind(|found| {
            found.event == HistoryKind::Released && found.actor.time >= episode.started
        });
        let episode = Episode {
            ended: Some(clock.at(clock.boot)),
            outcome: Some(outcome),
            released: released.map(|found| found.actor.clone()),
            ..lasting_until(episode, clock)
        };
        journal::resolved(&episode);
        if self.ended.len() == MAX_ENDED {
            self.ended.pop_front();
        }
        self.ended.push_back((info, episode));
    }

    /// Oldest first.
    pub fn list(&self, device: Option<&DeviceQuery>, clock: Clock) -> Vec<Episode> {
        let open = self
            .open
            .values()
            .map(|(info, episode)| (info.clone(), lasting_until(episode.clone(), clock)));
        let all = self.ended.iter().cloned().chain(open);
        let wanted = all.filter(|(info, episode)| {
            device.is_none_or(|device| device.fits(info, episode.volume.as_ref()))
        });
        let mut episodes: Vec<_> = wanted.map(|(_, episode)| episode).collect();
        episodes.sort_by_key(|episode| episode.started);
        episodes
    }
}

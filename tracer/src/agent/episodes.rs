//! Episodes: each spell of a device being stuck, logged as it starts and ends.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use tracer_model::episode::{Ending, Episode};
use tracer_model::report::HistoryKind;
use tracer_model::{
    Clock, DeviceInfo, DeviceKey, DeviceQuery, Printable, Report, State, printable,
};

use super::record::Record;
use super::status::Stuck;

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
    pub fn id(&self, key: DeviceKey) -> Option<Printable> {
        self.open.get(&key).map(|(_, episode)| episode.id.clone())
    }

    /// Starts the device's episode, or brings it up to date.
    pub fn go_on(&mut self, stuck: &Stuck, report: &Arc<Report>, clock: Clock) -> Option<Record> {
        let device = report.device.as_ref()?;
        let is_new = !self.open.contains_key(&stuck.info.key);
        let new = || Episode {
            id: printable(format!(
                "{:012x}",
                RandomState::new().hash_one(clock.wall) >> 16
            )),
            device: device.clone(),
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
        *info = stuck.info.clone();
        episode.device = device.clone();
        episode.volume = stuck.volume.clone().or(episode.volume.take());
        episode.state = episode.state.max(stuck.state());
        episode.attempts = episode.attempts.max(stuck.failures);
        for holder in &stuck.holders {
            if episode.holders.len() < MAX_HOLDERS && !episode.holders.contains(holder) {
                episode.holders.push(holder.clone());
            }
        }
        is_new.then(|| Record::Stuck(lasting_until(episode.clone(), clock).into(), report.clone()))
    }

    pub fn end(
        &mut self,
        key: DeviceKey,
        outcome: Ending,
        report: Option<&Report>,
        clock: Clock,
    ) -> Option<Record> {
        let (info, episode) = self.open.remove(&key)?;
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

        if self.ended.len() == MAX_ENDED {
            self.ended.pop_front();
        }
        self.ended.push_back((info, episode.clone()));
        Some(Record::Resolved(episode.into()))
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

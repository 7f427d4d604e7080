//! The open episodes and the latest that have ended. Durations come from the boot clock alone.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Ending, Episode, Happened};
use crate::report::{Actor, FilesystemName, HistoryKind};
use crate::snapshot::stored::entries;
use crate::{BootTime, Clock, DeviceInfo, DeviceKey, DeviceNumber, Query, Report};

const MAX_ENDED: usize = 256;
const RELEASED: Happened = Happened::ToFilesystem(HistoryKind::Released);

/// What an episode is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum EpisodeKey {
    Device(DeviceKey),
    Filesystem(DeviceNumber),
}

/// The device that an episode is of, or that its filesystem is on.
type Info = Option<Arc<DeviceInfo>>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EpisodeLog {
    #[serde(with = "entries")]
    open: BTreeMap<EpisodeKey, Open>,
    ended: VecDeque<(Info, Episode)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Open {
    info: Info,
    episode: Episode,
    began: BootTime,
    /// When an earlier agent last knew of it, until this one has seen it too.
    last_known: Option<BootTime>,
}

impl Open {
    /// Moves its times along if the wall clock has been set.
    fn follow(&mut self, clock: Clock) {
        let episode = &mut self.episode;
        let step = clock.at(self.began).duration_since(episode.started);
        if step.abs() >= Clock::LEAST_STEP {
            let moments = episode.timeline.iter_mut().map(|it| &mut it.actor.time);
            for time in moments.chain([&mut episode.started]) {
                *time = time.checked_add(step).unwrap_or(*time);
            }
        }
    }

    fn so_far(mut self, clock: Clock) -> (Info, Episode) {
        self.follow(clock);
        let lasted = self.last_known.unwrap_or(clock.boot).since(self.began);
        let episode = Episode {
            duration_seconds: (lasted.as_secs_f64() * 1000.0).round() / 1000.0,
            at_least: self.episode.at_least || self.last_known.is_some(),
            ..self.episode
        };
        (self.info, episode)
    }
}

impl EpisodeLog {
    /// The open ones. Their durations are not kept up.
    pub fn open(&self) -> impl Iterator<Item = (EpisodeKey, &Info, &Episode)> {
        self.open
            .iter()
            .map(|(&key, open)| (key, &open.info, &open.episode))
    }

    pub fn get(&self, key: EpisodeKey) -> Option<&Episode> {
        self.open.get(&key).map(|open| &open.episode)
    }

    /// The open episode, with its duration.
    pub fn so_far(&self, key: EpisodeKey, clock: Clock) -> Option<Episode> {
        Some(self.open.get(&key)?.clone().so_far(clock).1)
    }

    pub fn start(&mut self, key: EpisodeKey, episode: Episode, began: BootTime, clock: Clock) {
        let open = Open {
            info: None,
            episode: Episode {
                started: clock.at(began),
                ..episode
            },
            began,
            last_known: None,
        };
        self.open.insert(key, open);
    }

    /// Takes in a report on what is still stuck.
    pub fn go_on(&mut self, key: EpisodeKey, info: Info, report: &Report, clock: Clock) {
        if let Some(open) = self.open.get_mut(&key) {
            (open.info, open.last_known) = (info, None);
            open.follow(clock);
            open.episode.go_on(report);
        }
    }

    /// For an episode that began before the event of its start had been read.
    pub fn note_start_seen(&mut self, key: EpisodeKey) {
        if let Some(open) = self.open.get_mut(&key) {
            open.episode.at_least = false;
        }
    }

    /// Notes who has ended a filesystem on a stuck device. By the next census, the device and its
    /// history may be gone.
    pub fn note_release(&mut self, key: EpisodeKey, actor: &Actor, clock: Clock) {
        if let Some(open) = self.open.get_mut(&key) {
            open.follow(clock);
            open.episode.note(RELEASED, actor);
        }
    }

    pub fn end(
        &mut self,
        key: EpisodeKey,
        outcome: Ending,
        report: Option<&Report>,
        clock: Clock,
    ) -> Option<Episode> {
        let (info, mut episode) = self.open.remove(&key)?.so_far(clock);
        let noted = episode.timeline.iter().map(|it| (it.event, &it.actor));
        let entries = report.into_iter().flat_map(|report| &report.history);
        let released = noted
            .chain(entries.map(|it| (Happened::ToFilesystem(it.event), &it.actor)))
            .filter(|&(event, actor)| event == RELEASED && actor.time >= episode.started)
            .max_by_key(|(_, actor)| actor.time)
            .map(|(_, actor)| actor.clone());
        if let Some(actor) = &released {
            episode.note(RELEASED, actor);
        }
        episode.released = released;
        (episode.ended, episode.outcome) = (Some(clock.at(clock.boot)), Some(outcome));
        self.ended.push_back((info, episode.clone()));
        self.keep_latest(MAX_ENDED);
        Some(episode)
    }

    /// For a log that was read from a file, which was written at `saved`. After a reboot its open
    /// episodes are over; they are returned.
    pub fn resume(&mut self, saved: Clock, is_same_boot: bool) -> Vec<Episode> {
        for open in self.open.values_mut() {
            open.last_known.get_or_insert(saved.boot);
        }
        let over: Vec<_> = self
            .open
            .keys()
            .copied()
            .filter(|_| !is_same_boot)
            .collect();
        let end = |key| self.end(key, Ending::Rebooted, None, saved);
        over.into_iter().filter_map(end).collect()
    }

    /// Puts the episodes of an earlier log before this one's. It is too late to go on with those that
    /// were open; they are returned.
    pub fn add_earlier(&mut self, mut earlier: Self, clock: Clock) -> Vec<Episode> {
        let open: Vec<_> = earlier.open.keys().copied().collect();
        let end = |key| earlier.end(key, Ending::Unknown, None, clock);
        let given_up = open.into_iter().filter_map(end).collect();
        let is_known = |episode: &Episode| self.ended.iter().any(|(_, own)| own.id == episode.id);
        earlier.ended.retain(|(_, episode)| !is_known(episode));
        earlier.ended.append(&mut self.ended);
        self.ended = earlier.ended;
        self.keep_latest(MAX_ENDED);
        given_up
    }

    /// Drops the older half of the ended episodes. Returns whether there were any.
    pub(crate) fn shed(&mut self) -> bool {
        let count = self.ended.len();
        self.keep_latest(count / 2);
        count > 0
    }

    fn keep_latest(&mut self, count: usize) {
        self.ended.drain(..self.ended.len().saturating_sub(count));
    }

    /// Oldest first. `devices` are those that the query stands for now.
    pub fn list(&self, query: Option<&Query>, devices: &[DeviceKey], clock: Clock) -> Vec<Episode> {
        let open = self.open.values().map(|open| open.clone().so_far(clock));
        let all = self.ended.iter().cloned().chain(open);
        let wanted = all.filter(|(info, episode)| {
            query.is_none_or(|query| {
                let is_its_device = |info: &Arc<DeviceInfo>| {
                    let mut formerly = episode.former_names.iter().map(|name| DeviceInfo {
                        name: name.clone(),
                        ..(**info).clone()
                    });
                    devices.contains(&info.key)
                        || query.fits(info, None)
                        || formerly.any(|info| query.fits(&info, None))
                };
                let is_its_filesystem = |it: &FilesystemName| {
                    it.filesystem == query.text || query.is_source(&it.source)
                };
                info.as_ref().is_some_and(is_its_device)
                    || episode.filesystem.as_ref().is_some_and(is_its_filesystem)
                    || (episode.volume.as_ref()).is_some_and(|it| query.fits_volume(it))
                    || (episode.mount_path.as_ref()).is_some_and(|path| query.leads_to(path))
            })
        });
        let mut episodes: Vec<_> = wanted.map(|(_, episode)| episode).collect();
        episodes.sort_by_key(|episode| episode.started);
        episodes
    }
}

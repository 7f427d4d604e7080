//! When an episode starts, and whether that start was seen.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use tracer_model::episode::{Episode, EpisodeKey, EpisodeLog};
use tracer_model::report::HistoryKind;
use tracer_model::{BootTime, Clock, DeviceInfo, Report, printable};

use super::record::Record;

/// A census can see a mount or unmount while its system call, which sends the event, is under way.
const UNDER_WAY: SignedDuration = SignedDuration::from_secs(5);

/// Starts the episode, or brings it up to date. `leaked_since` is when a census first
/// found it leaked.
pub(super) fn go_on(
    log: &mut EpisodeLog,
    key: EpisodeKey,
    info: Option<Arc<DeviceInfo>>,
    report: &Arc<Report>,
    leaked_since: Option<BootTime>,
    clock: Clock,
) -> Option<Record> {
    let is_new = log.get(key).is_none();
    if is_new {
        let id = printable(format!(
            "{:012x}",
            RandomState::new().hash_one(clock.wall) >> 16
        ));
        let at_least = leaked_since.is_some() && start_of_leak(report).is_none();
        let began = leaked_since.unwrap_or(clock.boot);
        log.start(key, Episode::new(id, report, at_least), began, clock);
    }
    log.go_on(key, info, report, clock);
    if let Some((episode, time)) = log.get(key).zip(start_of_leak(report))
        && time.duration_since(episode.started).abs() <= UNDER_WAY
    {
        log.note_start_seen(key);
    }
    let episode = is_new.then(|| log.so_far(key, clock)).flatten()?;
    Some(Record::Stuck(episode.into(), report.clone()))
}

/// A leak begins with the node's last unmount, or with a mount that the node never saw.
fn start_of_leak(report: &Report) -> Option<Timestamp> {
    let last = |kind| report.history.iter().rfind(|entry| entry.event == kind);
    let entry = last(HistoryKind::Unmounted)
        .or_else(|| last(HistoryKind::Mounted).filter(|_| report.is_trapped()))?;
    Some(entry.actor.time)
}

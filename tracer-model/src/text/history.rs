//! What `busymount history` prints.

use jiff::Timestamp;

use super::report::{advice, device, labelled};
use super::{clock_time, counted, roughly};
use crate::episode::{Ending, Episode, Happened};

const MAX_HOLDERS: usize = 5;

/// `since` is when the history begins, if that is known.
pub fn history(episodes: &[Episode], since: Option<Timestamp>, now: Timestamp) -> String {
    if episodes.is_empty() {
        let since = since.map(|time| format!(" since {}", clock_time(time, now)));
        return format!("no episode{}\n", since.unwrap_or_default());
    }
    let each: Vec<_> = episodes.iter().map(|one| episode(one, now)).collect();
    each.join("\n")
}

/// `at least 12 minutes`
pub fn lasted(episode: &Episode) -> String {
    let bound = if episode.at_least { "at least " } else { "" };
    format!("{bound}{}", roughly(episode.duration()))
}

fn episode(episode: &Episode, now: Timestamp) -> String {
    let (state, lasted) = (episode.state.into_str(), lasted(episode));
    let story = match episode.outcome {
        None => format!("has been {state} for {lasted}"),
        Some(Ending::Freed) => format!("was {state} for {lasted}, until it was freed"),
        Some(Ending::Removed) => format!("was {state} for {lasted}, until it was removed"),
        Some(Ending::InUse) => format!("was {state} for {lasted}, and then in ordinary use"),
        Some(Ending::Rebooted) => format!("was {state} for {lasted}, before the node rebooted"),
        Some(Ending::Unknown) => {
            format!("was {state} for {lasted}, until an agent lost track of it")
        }
    };
    let holders = episode.holders.iter().map(|holder| {
        let cause = holder.cause.map_or("", |cause| cause.into_str());
        format!("{holder}: {cause}")
    });
    let more = episode.holders.len().saturating_sub(MAX_HOLDERS);
    let more = (more > 0).then(|| format!("and {more} more"));
    let (one, many) = match episode.filesystem {
        Some(_) => ("failed unmount", "failed unmounts"),
        None => ("failed removal", "failed removals"),
    };
    let attempts = counted(episode.attempts as usize, one, many);
    let lines = [
        labelled("Volume", &episode.volume),
        labelled("WWID", episode.device.iter().flat_map(|it| &it.wwid)),
        labelled("Path", &episode.mount_path),
        labelled("Waiting", &episode.waiting),
        labelled("Held by", holders.take(MAX_HOLDERS).chain(more)),
        labelled(
            "Attempts",
            (episode.filesystem.is_none() || episode.attempts > 0).then_some(attempts),
        ),
        labelled("Timeline", timeline(episode, now)),
        advice(&episode.advice),
        labelled("Episode", [&episode.id]),
    ];
    let head = format!(
        "{}  {} {story}",
        clock_time(episode.started, now),
        subject(episode)
    );
    format!("{head}\n{}\n", lines.concat().join("\n"))
}

fn subject(episode: &Episode) -> String {
    match (&episode.filesystem, &episode.device) {
        (Some(it), Some(on)) => format!("the {} filesystem on {}", it.fs_type, device(on)),
        (Some(it), None) => format!("{} ({}, {})", it.source, it.filesystem, it.fs_type),
        (None, on) => on.as_ref().map(device).unwrap_or_default(),
    }
}

fn timeline(episode: &Episode, now: Timestamp) -> Vec<String> {
    let moments = episode.timeline.iter().map(|moment| {
        let what = match moment.event {
            Happened::RemovalFailed => "first failed removal",
            Happened::RemovalFailedAgain => "last failed removal",
            Happened::UnmountFailed => "first failed unmount",
            Happened::UnmountFailedAgain => "last failed unmount",
            Happened::ToFilesystem(event) => event.words(),
        };
        (moment.actor.time, format!("{what} by {}", moment.actor))
    });
    let end = episode.ended.zip(episode.outcome).map(|(time, ending)| {
        let what = match ending {
            Ending::Freed => "found free",
            Ending::Removed => "found removed",
            Ending::InUse => "found in ordinary use",
            Ending::Rebooted => "last recorded before the reboot",
            Ending::Unknown => "the state file could be read again",
        };
        (time, what.to_owned())
    });
    let mut all: Vec<_> = moments.collect();
    all.push((episode.started, "found stuck".to_owned()));
    all.extend(end);
    all.sort_by_key(|&(time, _)| time);
    let line = |(time, what)| format!("{}  {what}", clock_time(time, now));
    all.into_iter().map(line).collect()
}

//! What `busymount history` prints.

use jiff::Timestamp;

use super::report::device;
use super::{clock_time, counted, roughly, some_of};
use crate::episode::{Ending, Episode};

pub fn history(episodes: &[Episode], since: Timestamp, now: Timestamp) -> String {
    if episodes.is_empty() {
        return format!(
            "no episode since the agent started, at {}\n",
            clock_time(since, now)
        );
    }
    episodes
        .iter()
        .map(|one| episode(one, now))
        .collect::<Vec<_>>()
        .join("\n")
}

fn episode(episode: &Episode, now: Timestamp) -> String {
    let (state, lasted) = (episode.state.into_str(), roughly(episode.duration()));
    let story = match episode.outcome {
        None => format!("has been {state} for {lasted}"),
        Some(Ending::Freed) => format!("was {state} for {lasted}, until it was freed"),
        Some(Ending::Removed) => format!("was {state} for {lasted}, until it was removed"),
        Some(Ending::InUse) => format!("was {state} for {lasted}, and then in ordinary use"),
    };
    let holders = episode.holders.iter().map(|holder| {
        format!(
            "{holder}: {}",
            holder.cause.map_or("", |cause| cause.into_str())
        )
    });
    let facts = [
        ("Volume", episode.volume.as_ref().map(ToString::to_string)),
        (
            "WWID",
            episode.device.wwid.as_ref().map(ToString::to_string),
        ),
        ("Held by", Some(some_of(holders, 5))),
        (
            "Attempts",
            Some(counted(
                episode.attempts as usize,
                "failed removal",
                "failed removals",
            )),
        ),
        (
            "Released",
            episode
                .released
                .as_ref()
                .map(|actor| format!("at {} by {}", clock_time(actor.time, now), actor)),
        ),
        ("Episode", Some(episode.id.to_string())),
    ];
    let facts = facts
        .into_iter()
        .filter_map(|(label, fact)| Some(format!("  {label:<9} {}\n", fact?)));
    format!(
        "{}  {} {story}\n{}",
        clock_time(episode.started, now),
        device(&episode.device),
        facts.collect::<String>()
    )
}

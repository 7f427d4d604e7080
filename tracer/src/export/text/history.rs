//! What `busymount history` prints.

use std::time::Duration;

use jiff::Timestamp;

use super::report::device;
use super::{doer, some_of};
use crate::export::episode::{Episode, Outcome};
use crate::text::{clock_time, counted, roughly};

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
    let (state, lasted) = (
        episode.state.word(),
        roughly(Duration::from_secs_f64(episode.duration_seconds)),
    );
    let story = match episode.outcome {
        None => format!("has been {state} for {lasted}"),
        Some(Outcome::Freed) => format!("was {state} for {lasted}, until it was freed"),
        Some(Outcome::Removed) => format!("was {state} for {lasted}, until it was removed"),
        Some(Outcome::InUse) => format!("was {state} for {lasted}, and then in ordinary use"),
    };
    let holders = episode.holders.iter().map(|holder| {
        format!(
            "{holder}: {}",
            holder.cause.map_or("", |cause| cause.word())
        )
    });
    let facts = [
        ("Volume", episode.volume.as_ref().map(ToString::to_string)),
        ("WWID", episode.device.wwid.clone()),
        ("Held by", Some(some_of(holders, 5))),
        (
            "Attempts",
            Some(counted(episode.attempts as usize, "failed removal")),
        ),
        (
            "Released",
            episode
                .released
                .as_ref()
                .map(|actor| format!("at {} by {}", clock_time(actor.time, now), doer(actor))),
        ),
        ("Episode", Some(episode.id.clone())),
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

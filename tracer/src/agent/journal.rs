//! The agent's log records. Scripts read `event` and the other fields, so they keep their names.

use std::time::Duration;

use tracing::{info, warn};

use crate::diagnosis::report::{Actor, Topic};
use crate::diagnosis::{BusyMount, HolderSummary, Report, culprits};
use crate::export::episode::Episode;
use crate::export::json_line;
use crate::export::text::{doer, some_of};
use crate::history::Tool;
use crate::identity::Volume;
use crate::kernel::{NamespaceInode, ProbeStatus};
use crate::text::{counted, roughly};

const MAX_HOLDERS: usize = 20;

fn named(holders: &[HolderSummary]) -> String {
    let each = holders.iter().map(|holder| {
        let namespace = holder
            .mount_namespace
            .filter(|_| holder.pid.is_some())
            .map(|inode| format!(" in mount namespace {inode}"));
        let cause = holder.cause.map(|cause| format!(" [{}]", cause.word()));
        format!(
            "{holder}{}{}",
            namespace.unwrap_or_default(),
            cause.unwrap_or_default()
        )
    });
    if holders.is_empty() {
        "something that has gone".to_owned()
    } else {
        some_of(each, 5)
    }
}

fn listed(holders: &[HolderSummary]) -> String {
    json_line(&&holders[..holders.len().min(MAX_HOLDERS)])
}

fn name(volume: Option<&Volume>) -> Option<&str> {
    volume?.names().next()
}

pub(super) fn probes(status: &[ProbeStatus]) {
    for hooks in status.chunk_by(|a, b| a.probe == b.probe) {
        if let Some((hook, problem)) = hooks
            .iter()
            .find_map(|hook| Some((hook, hook.problem.as_ref()?)))
        {
            let (probe, purpose) = (hook.probe.name(), hook.probe.purpose());
            warn!(
                event = "probe_missing",
                probe,
                symbol = hook.symbol,
                "the probe {probe} is not attached: {problem}. Unseen without it: {purpose}"
            );
        }
    }
}

/// `is_retry` if the episode has had a failure already, with the same report.
pub(super) fn flush_failed(
    report: &Report,
    tool: Tool,
    by: &Actor,
    episode: Option<&str>,
    is_retry: bool,
) {
    let (device, sysfs_name, attempts) = (
        &report.device.name,
        &report.device.sysfs_name,
        report.failures.max(1),
    );
    let (tool, state, pid) = (tool.name(), report.state.word(), by.pid.0);
    if is_retry {
        return info!(
            event = "flush_failed",
            device,
            sysfs_name,
            tool,
            pid,
            state,
            attempts,
            episode,
            "{tool} failed again to remove {device}"
        );
    }
    let holders = culprits(report);
    warn!(
        event = "flush_failed",
        device,
        sysfs_name,
        wwid = report.device.wwid,
        volume = name(report.volume.as_ref()),
        tool,
        pid,
        state,
        attempts,
        episode,
        complete = report.complete,
        json.by = json_line(by),
        json.holders = listed(&holders),
        "{} could not remove {device}: held by {}",
        doer(by),
        named(&holders),
    );
}

/// Logs a record about an episode, with the fields that its first and last have in common.
macro_rules! about {
    ($log:ident, $event:literal, $episode:ident, $($rest:tt)*) => {{
        let volume = $episode.volume.clone().unwrap_or_default();
        $log!(
            event = $event, episode = $episode.id, device = $episode.device.name, sysfs_name = $episode.device.sysfs_name,
            wwid = $episode.device.wwid, volume = name(Some(&volume)), driver = volume.driver,
            volume_handle = volume.volume_handle, persistentvolume = volume.persistentvolume,
            state = $episode.state.word(), attempts = $episode.attempts, duration_seconds = $episode.duration_seconds,
            json.holders = listed(&$episode.holders), $($rest)*
        )
    }};
}

pub(super) fn stuck(episode: &Episode, report: &Report) {
    let (device, state) = (&episode.device.name, episode.state.word());
    about!(
        warn,
        "stuck",
        episode,
        json.history = json_line(&report.history),
        json.advice = json_line(&report.advice),
        "{device} is {state}: held by {}",
        named(&episode.holders)
    );
}

pub(super) fn resolved(episode: &Episode) {
    let (device, state) = (&episode.device.name, episode.state.word());
    let lasted = roughly(Duration::from_secs_f64(episode.duration_seconds));
    let released = episode
        .released
        .as_ref()
        .map(|actor| format!("; released by {}", doer(actor)))
        .unwrap_or_default();
    about!(
        info,
        "resolved",
        episode,
        outcome = episode.outcome.map(<&str>::from),
        json.released = json_line(&episode.released),
        "{device} is no longer {state}, after {lasted}; it was held by {}{released}",
        named(&episode.holders)
    );
}

pub(super) fn trapped(report: &Report) {
    let (device, holders) = (&report.device.name, culprits(report));
    let cure = report
        .advice
        .iter()
        .find(|advice| advice.topic == Topic::ForGood)
        .map(|advice| &advice.summary);
    warn!(
        event = "trapped_mount",
        device,
        sysfs_name = report.device.sysfs_name,
        volume = name(report.volume.as_ref()),
        advice = cure,
        json.holders = listed(&holders),
        "{device} was mounted where the node cannot see it, by {}",
        named(&holders),
    );
}

pub(super) fn unmount_failed(device: &str, busy: &BusyMount, by: &Actor) {
    let BusyMount {
        path,
        holders,
        mounts_below,
    } = busy;
    let below =
        (!mounts_below.is_empty()).then(|| format!("mounts below it: {}", mounts_below.join(", ")));
    let users =
        (!holders.is_empty() || below.is_none()).then(|| format!("held by {}", named(holders)));
    warn!(
        event = "unmount_failed",
        device,
        path,
        pid = by.pid.0,
        json.by = json_line(by),
        json.holders = listed(holders),
        json.mounts_below = json_line(mounts_below),
        "{} could not unmount {path}: {}",
        doer(by),
        users
            .into_iter()
            .chain(below)
            .collect::<Vec<_>>()
            .join("; "),
    );
}

pub(super) fn storm(namespace: NamespaceInode, mounts: u32, limit: u32, by: Option<&Actor>) {
    let maker = by.map_or("who made them is unknown".to_owned(), |by| {
        format!("the latest was made by {}", doer(by))
    });
    warn!(
        event = "mount_storm",
        mount_namespace = namespace.0,
        mounts,
        limit,
        json.by = json_line(&by),
        "mount namespace {namespace} has {} of the {limit} allowed; {maker}",
        counted(mounts as usize, "mount"),
    );
}

pub(super) fn events_lost(lost: u64) {
    warn!(
        event = "events_lost",
        lost, "the probes have dropped events, so some history is missing; taking a new census"
    );
}

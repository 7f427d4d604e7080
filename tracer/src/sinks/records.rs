//! The agent's log records. Scripts read `event` and the other fields, so they keep their names.

use tracer_model::diagnosis::{HolderSummary, summarise};
use tracer_model::episode::{Ending, Episode};
use tracer_model::history::Tool;
use tracer_model::report::{Actor, Topic};
use tracer_model::text::{counted, lasted, some_of};
use tracer_model::{NamespaceInode, Report, Volume};
use tracing::{info, warn};

use crate::agent::status::Fault;
use crate::agent::{Record, UnmountFailed};
use crate::json::line as json_line;
use crate::release::Act;
use tracer_model::state::FaultLabels;

const MAX_HOLDERS: usize = 20;

pub fn write(record: Record) {
    match record {
        Record::Ready => info!(
            event = "ready",
            version = crate::VERSION,
            "busymount is tracing"
        ),
        Record::ProbeMissing(hook) => {
            let (probe, cost) = (hook.probe.into_str(), hook.probe.cost());
            let problem = hook.problem().map(ToString::to_string).unwrap_or_default();
            warn!(
                event = "probe_missing",
                probe,
                symbol = hook.symbol,
                "the probe {probe} is not attached: {problem}. {cost}"
            );
        }
        Record::EventsLost(lost) => warn!(
            event = "events_lost",
            lost, "the probes have dropped events, so some history is missing; taking a new census"
        ),
        Record::StateFailed(problem) => warn!(
            event = "state_failed",
            "{problem}. Tracing goes on, and a restart will lose history"
        ),
        Record::StateSaved => info!(event = "state_saved", "the state is being saved again"),
        Record::FlushFailed {
            report,
            tool,
            by,
            episode,
            is_retry,
        } => flush_failed(&report, tool, &by, episode.as_deref(), is_retry),
        Record::FlushUnjudged { tool, by, gap } => warn!(
            event = "flush_unjudged",
            tool = tool.into_str(),
            pid = by.pid.0,
            json.by = json_line(&by),
            "cannot tell whether {by} failed to remove a device: {gap}"
        ),
        Record::Stuck(episode, report) => stuck(&episode, &report),
        Record::Resolved(episode) => resolved(&episode),
        Record::TrappedMount(report) => trapped(&report),
        Record::UnmountFailed(failure) => unmount_failed(&failure),
        Record::Fault(found) => fault(&found),
        Record::FaultEnded(labels) => fault_ended(&labels),
        Record::MountStorm {
            namespace,
            mounts,
            limit,
            by,
        } => storm(namespace, mounts, limit, by.as_ref()),
        Record::Release(act) => release(&act),
        Record::ReleaseSkipped {
            device,
            namespace,
            reason,
            summary,
        } => {
            let place = namespace.map(|inode| format!(" in mount namespace {inode}"));
            info!(
                event = "release_skipped",
                device = device.as_str(),
                mount_namespace = namespace.map(|inode| inode.0),
                reason,
                "the copies of {device}{} stay for now: {summary}",
                place.unwrap_or_default()
            );
        }
    }
}

fn release(act: &Act) {
    info!(
        event = "release",
        device = act.device.as_str(),
        automatic = act.automatic,
        result = act.result.map(<&str>::from),
        mount_namespace = act.namespace.map(|inode| inode.0),
        json.path = json_line(&act.path),
        json.workload = json_line(&act.workload),
        "{}",
        act.message
    );
}

fn named(holders: &[HolderSummary]) -> String {
    let each = holders.iter().map(|holder| {
        let namespace = holder
            .mount_namespace
            .filter(|_| holder.pid.is_some())
            .map(|inode| format!(" in mount namespace {inode}"));
        let cause = holder.cause.map(|cause| format!(" [{}]", cause.into_str()));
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

fn sysfs_name(report: &Report) -> Option<&str> {
    Some(&report.device.as_ref()?.sysfs_name)
}

fn flush_failed(report: &Report, tool: Tool, by: &Actor, episode: Option<&str>, is_retry: bool) {
    let (device, sysfs_name) = (report.name().as_str(), sysfs_name(report));
    let attempts = report.failures.max(1);
    let (tool, state, pid) = (tool.into_str(), report.state.into_str(), by.pid.0);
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
    let holders = summarise(report);
    warn!(
        event = "flush_failed",
        device,
        sysfs_name,
        wwid = report
            .device
            .as_ref()
            .and_then(|device| device.wwid.as_deref()),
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
        by,
        named(&holders),
    );
}

/// Logs a record about an episode, with the fields that its first and last have in common.
macro_rules! about {
    ($log:ident, $event:literal, $episode:ident, $($rest:tt)*) => {{
        let volume = $episode.volume.clone().unwrap_or_default();
        let (device, filesystem) = ($episode.device.as_ref(), $episode.filesystem.as_ref());
        $log!(
            // Those who read `stuck` and `resolved` count on a device.
            event = if filesystem.is_some() { concat!("filesystem_", $event) } else { $event },
            episode = $episode.id.as_str(), device = device.map(|it| it.name.as_str()),
            sysfs_name = device.map(|it| it.sysfs_name.as_str()), wwid = device.and_then(|it| it.wwid.as_deref()),
            filesystem = filesystem.map(|it| it.filesystem.as_str()), fstype = filesystem.map(|it| it.fs_type.as_str()),
            path = filesystem.and($episode.mount_path.as_deref()),
            json.waiting = filesystem.map(|_| json_line(&$episode.waiting)),
volume = name(Some(&volume)), driver = volume.driver.as_deref(),
            volume_handle = volume.volume_handle.as_deref(), persistentvolume = volume.persistentvolume.as_deref(),
            state = $episode.state.into_str(), attempts = $episode.attempts, duration_seconds = $episode.duration_seconds,
            at_least = $episode.at_least, json.holders = listed(&$episode.holders), $($rest)*
        )
    }};
}

fn subject(episode: &Episode) -> String {
    match (&episode.filesystem, &episode.mount_path) {
        (Some(_), Some(path)) => format!("{path} ({})", episode.name()),
        _ => episode.name().to_owned(),
    }
}

fn stuck(episode: &Episode, report: &Report) {
    let (device, state) = (subject(episode), episode.state.into_str());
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

fn resolved(episode: &Episode) {
    let (device, state) = (subject(episode), episode.state.into_str());
    let lasted = lasted(episode);
    let released = episode
        .released
        .as_ref()
        .map(|actor| format!("; released by {actor}"))
        .unwrap_or_default();
    about!(
        info,
        "resolved",
        episode,
        outcome = episode.outcome.map(|ending: Ending| ending.into_str()),
        json.released = json_line(&episode.released),
        "{device} is no longer {state}, after {lasted}; it was held by {}{released}",
        named(&episode.holders)
    );
}

fn trapped(report: &Report) {
    let (device, holders) = (report.name().as_str(), summarise(report));
    let cure = report
        .advice
        .iter()
        .find(|advice| advice.topic == Topic::ForGood)
        .map(|advice| &advice.summary);
    warn!(
        event = "trapped_mount",
        device = report.device.as_ref().map(|_| device),
        filesystem = report.device.is_none().then_some(device),
        sysfs_name = sysfs_name(report),
        volume = name(report.volume.as_ref()),
        advice = cure,
        json.holders = listed(&holders),
        "{device} was mounted where the node cannot see it, by {}",
        named(&holders),
    );
}

fn unmount_failed(failure: &UnmountFailed) {
    let UnmountFailed {
        path,
        holders,
        mounts_below,
        by,
        ..
    } = failure;
    let below = (!mounts_below.is_empty())
        .then(|| format!("mounts below it: {}", some_of(mounts_below, usize::MAX)));
    let users =
        (!holders.is_empty() || below.is_none()).then(|| format!("held by {}", named(holders)));
    warn!(
        event = "unmount_failed",
        device = failure.device.as_deref(),
        filesystem = failure.filesystem.as_deref(),
        path = path.as_str(),
        complete = failure.complete,
        json.waiting = failure.waiting.as_ref().map(json_line),
        pid = by.pid.0,
        json.by = json_line(by),
        json.holders = listed(holders),
        json.mounts_below = json_line(&mounts_below),
        "{} could not unmount {path}: {}",
        by,
        users
            .into_iter()
            .chain(below)
            .collect::<Vec<_>>()
            .join("; "),
    );
}

/// Logs a record about a fault, with the labels that it has.
macro_rules! about_fault {
    ($log:ident, $event:literal, $labels:expr, $($rest:tt)*) => {{
        let FaultLabels { kind, device, sysfs_name, filesystem, fs_type } = $labels;
        let [device, sysfs_name, filesystem, fstype] =
            [device, sysfs_name, filesystem, fs_type].map(|it| Some(it.as_str()).filter(|it| !it.is_empty()));
        $log!(event = $event, fault = kind.into_str(), device, sysfs_name, filesystem, fstype, $($rest)*)
    }};
}

fn fault(fault: &Fault) {
    about_fault!(
        warn,
        "fault",
        &fault.labels,
        volume = name(fault.volume.as_ref()),
        "{}",
        fault.summary
    );
}

fn fault_ended(labels: &FaultLabels) {
    let name = if labels.device.is_empty() {
        &labels.filesystem
    } else {
        &labels.device
    };
    about_fault!(
        info,
        "fault_ended",
        labels,
        "{name} no longer has the fault {}",
        labels.kind
    );
}

fn storm(namespace: NamespaceInode, mounts: u32, limit: u32, by: Option<&Actor>) {
    let maker = by.map_or("who made them is unknown".to_owned(), |by| {
        format!("the latest was made by {by}")
    });
    warn!(
        event = "mount_storm",
        mount_namespace = namespace.0,
        mounts,
        limit,
        json.by = json_line(&by),
        "mount namespace {namespace} has {} of the {limit} allowed; {maker}",
        counted(mounts as usize, "mount", "mounts"),
    );
}

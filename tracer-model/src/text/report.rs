//! One report.

use super::{clock_time, counted, failed_unmounts, holders, roughly};
use crate::report::{Advice, Device, HistoryKind, Io, Subject, Topic};
use crate::{Basis, DeviceKind, Report, State};

const MAX_ATTEMPTS: usize = 3;

pub fn report(report: &Report) -> String {
    let history = history(report);
    if history.is_empty() {
        present(report)
    } else {
        format!("{}\n{}\n", present(report), history.join("\n"))
    }
}

/// The report without its history.
pub(super) fn present(report: &Report) -> String {
    let device = report.device.as_ref();
    let mut head = vec![headline(report)];
    head.extend(failed_unmounts::lines(report));
    head.extend(
        report
            .volume
            .as_ref()
            .map(|volume| format!("volume {volume}")),
    );
    head.extend(
        device
            .and_then(|device| device.wwid.as_ref())
            .map(|wwid| format!("WWID {wwid}")),
    );
    head.extend(
        report
            .faults
            .iter()
            .map(|fault| format!("Fault: {}.", fault.summary)),
    );
    head.extend(basis(report).map(str::to_owned));
    head.extend(
        report
            .gaps
            .iter()
            .map(|gap| format!("This report is incomplete: {gap}.")),
    );
    let paragraphs = [
        head,
        failed_unmounts::trees(report).unwrap_or_else(|| holders::tree(report)),
        advice(&report.advice),
        holders::afterwards(report),
    ];
    let paragraphs = paragraphs
        .iter()
        .filter(|lines| !lines.is_empty())
        .map(|lines| lines.join("\n") + "\n");
    paragraphs.collect::<Vec<_>>().join("\n")
}

/// It is left out where it goes without saying: a mount on the node, or a flush that was seen to fail.
fn basis(report: &Report) -> Option<&'static str> {
    Some(match (report.basis, report.state) {
        _ if report.cannot_tell() => return None,
        (Basis::Inferred, State::Leaked) => {
            "This is inferred: not all of its history was seen, and the mount may be the workload's own."
        }
        (Basis::Inferred, _) => {
            "This is inferred: not all of its history was seen, and the mount may have been left behind."
        }
        (Basis::Observed, State::Leaked) => "The agent observed this.",
        (Basis::Proven, State::Leaked) => "The kernel's present state proves this.",
        _ => return None,
    })
}

/// `mpatha (dm-3, multipath)`
pub(super) fn device(device: &Device) -> String {
    let kind = match device.kind {
        DeviceKind::Multipath => "multipath",
        DeviceKind::MappedPartition | DeviceKind::Partition => "partition",
        DeviceKind::Lvm => "logical volume",
        DeviceKind::Crypt => "dm-crypt",
        DeviceKind::Dm => "device-mapper",
        DeviceKind::Raid => "RAID",
        DeviceKind::Bcache => "bcache",
        DeviceKind::Loop => "loop device",
        DeviceKind::Disk => "disk",
    };
    let io = match device.io {
        Io::Usable | Io::Unknown => "",
        Io::Queued | Io::Failing => ", no usable path",
        Io::Suspended => ", suspended",
        Io::Detached => ", detached",
    };
    let Device {
        name, sysfs_name, ..
    } = device;
    if name == sysfs_name {
        format!("{name} ({kind}{io})")
    } else {
        format!("{name} ({sysfs_name}, {kind}{io})")
    }
}

fn headline(report: &Report) -> String {
    let (is_free, is_broken) = (report.state == State::Free, !report.faults.is_empty());
    let but = if is_broken { ", but it is broken" } else { "" };
    match &report.subject {
        _ if report.cannot_tell() => format!("cannot tell whether {} is in use", report.name()),
        Subject::Mount { of, .. } => {
            let source = report
                .device
                .as_ref()
                .map_or(&of.source, |device| &device.name);
            let verdict = if is_free {
                format!("has nothing in the way of its unmount{but}")
            } else if let Some(unmount) = report.failed_unmounts.first() {
                format!(
                    "cannot be unmounted: {}",
                    failed_unmounts::count(unmount, report)
                )
            } else {
                "cannot be unmounted".to_owned()
            };
            format!("{} ({source}, {}) {verdict}", report.name(), of.fs_type)
        }
        Subject::Directory { path, .. } if is_free => {
            format!("{path} has no mount at or below it that is in the way")
        }
        Subject::Directory { path, .. } => format!("{path} has mounts at or below it"),
        Subject::File { path } if is_free => format!("{path} is not in use"),
        Subject::File { path } => format!("{path} is in use"),
        Subject::Device { .. } | Subject::Filesystem(_) => state(report),
    }
}

/// Of a device or a filesystem.
fn state(report: &Report) -> String {
    let found = report.device.as_ref();
    let failures = || {
        let (noun, nouns) = if found.is_some_and(|device| device.kind == DeviceKind::Multipath) {
            ("flush", "flushes")
        } else {
            ("removal", "removals")
        };
        let span = report
            .time
            .duration_since(report.failing_since.unwrap_or(report.time))
            .unsigned_abs();
        match report.failures {
            ..=1 => format!("a {noun} failed {} ago", roughly(span)),
            count => format!(
                "{} failed in the last {}",
                counted(count as usize, noun, nouns),
                roughly(span)
            ),
        }
    };
    let verdict = match report.state {
        State::Free if report.faults.is_empty() => "is free".to_owned(),
        State::Free => "cannot be used, though nothing holds it".to_owned(),
        State::InUse if let Some(upper) = &report.leaked_above => {
            format!("is in use by {upper}, which is leaked")
        }
        State::InUse if report.failures > 0 => format!("is in use: {}", failures()),
        State::InUse => "is in use".to_owned(),
        State::AtRisk => {
            "is at risk: a copy of its mount will outlive the node's unmount".to_owned()
        }
        State::Leaked if found.is_some_and(|device| device.io == Io::Detached) => {
            "is leaked: the device has gone, and its filesystem lives on".to_owned()
        }
        State::Leaked if report.is_trapped() => {
            "is leaked: it is mounted where the node cannot see it".to_owned()
        }
        State::Leaked => {
            "is leaked: the node has no mount of it, and its filesystem lives on".to_owned()
        }
        State::Blocked if found.is_none() => "is blocked".to_owned(),
        State::Blocked => format!("is blocked: {}", failures()),
    };
    match (found, &report.subject) {
        (Some(found), _) => format!("{} {verdict}", device(found)),
        (None, Subject::Filesystem(it)) => {
            format!(
                "{} ({}, {}) {verdict}",
                it.source, it.filesystem, it.fs_type
            )
        }
        (None, _) => format!("{} {verdict}", report.name()),
    }
}

/// Each topic's label once, and each command on a line of its own, ready to paste.
pub fn advice(advice: &[Advice]) -> Vec<String> {
    let mut lines = Vec::new();
    let mut last = None;
    for entry in advice {
        let label = match entry.topic {
            topic if last.replace(topic) == Some(topic) => "",
            Topic::Why => "Why",
            Topic::Retry => "Retry",
            Topic::First => "First",
            Topic::Now => "Now",
            Topic::Later => "Later",
            Topic::ForGood => "For good",
        };
        lines.push(format!(
            "{label:<9} {}{}",
            entry.summary,
            if entry.commands.is_empty() { "" } else { ":" }
        ));
        lines.extend(
            entry
                .commands
                .iter()
                .map(|command| format!("{:12}{command}", "")),
        );
    }
    lines
}

fn history(report: &Report) -> Vec<String> {
    if report.device.is_none() && report.history.is_empty()
        || matches!(report.subject, Subject::Mount { .. })
    {
        return Vec::new();
    }
    if report.history_since.is_none() && report.history.is_empty() && report.attempts.is_empty() {
        return vec![
            "No agent answered, so history is missing: failed flushes, and who did what when."
                .to_owned(),
        ];
    }
    let entries = report
        .history
        .iter()
        .map(|entry| (entry.event.words(), &entry.actor));
    let latest = &report.attempts[report.attempts.len().saturating_sub(MAX_ATTEMPTS)..];
    let mut entries: Vec<_> = entries
        .chain(
            latest
                .iter()
                .map(|attempt| ("failed removal", &attempt.actor)),
        )
        .collect();
    entries.sort_by_key(|(_, actor)| actor.time);
    let time = |time| clock_time(time, report.time);
    let mut lines: Vec<_> = entries
        .iter()
        .map(|(what, actor)| format!("{}  {what} by {}", time(actor.time), actor))
        .collect();
    if let Some(since) = report.history_since
        && report.state != State::Free
        && report
            .history
            .iter()
            .all(|entry| entry.event != HistoryKind::Mounted)
    {
        lines.insert(
            0,
            format!(
                "{}  history begins; what happened before is unknown",
                time(since)
            ),
        );
    }
    if report.history_since.is_none() {
        lines.push("No agent answered; this is from the state file of the last.".to_owned());
    }
    labelled("History", lines)
}

/// The lines, with the label before the first.
pub fn labelled(label: &str, lines: impl IntoIterator<Item: std::fmt::Display>) -> Vec<String> {
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    labels
        .zip(lines)
        .map(|(label, line)| format!("{label:<9} {line}"))
        .collect()
}

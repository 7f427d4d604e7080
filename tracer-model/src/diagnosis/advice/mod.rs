//! What to tell an operator: why it is held, whether to retry, what to do now, and for good.

pub(super) mod cures;
mod fixes;
mod in_kernel;
mod lasting;
mod paths;
mod processes;
mod reasons;
mod removals;
mod steps;

pub(super) use self::in_kernel::describe as describe_kernel_user;
pub(super) use self::paths::{Unmount, on_directory, on_file, on_mount};
pub(super) use self::processes::is_daemon;
pub(super) use self::reasons::{for_good, grounds, why};
use super::faults::Faults;
use super::summarise;
use crate::plan::{DiskFormat, writes_as_it_ends};
use crate::report::{Advice, Holder, Kind, Report, Topic};
use crate::text::{self, clock_time};
use crate::{Cause, DeviceInfo, DeviceKind, Printable, State};

/// The most sentences on one topic. Many holders repeat a few stories.
const MAX_PER_TOPIC: usize = 4;

impl Advice {
    fn new(topic: Topic, summary: impl Into<String>) -> Self {
        Self {
            topic,
            summary: summary.into(),
            commands: Vec::new(),
        }
    }

    fn now(summary: impl Into<String>, commands: impl IntoIterator<Item = String>) -> Self {
        Self {
            commands: commands.into_iter().collect(),
            ..Self::new(Topic::Now, summary)
        }
    }
}

/// A device or a filesystem, and what `release` can do for it.
pub(super) struct Remedy<'a> {
    /// What `release` takes for it.
    pub name: Printable,
    pub device: Option<&'a DeviceInfo>,
    /// Whether `release` would remove every mount of it.
    pub releasable: bool,
    /// Whether it is only inferred whose its mounts are.
    pub is_doubtful: bool,
    /// Whether to say why each holder holds, and what prevents that.
    pub explains: bool,
}

pub(super) fn of(report: &Report, remedy: &Remedy, faults: &Faults) -> Vec<Advice> {
    let mut advice = passing(report);
    if report.state == State::Free {
        advice.extend_from_slice(&faults.cures);
        return advice;
    }
    if let Some(on_pool) = removals::on_pool(report).filter(|_| faults.found.is_empty()) {
        return on_pool;
    }
    if faults.is_sick && faults.come_first {
        advice.push(Advice::new(Topic::Why, NO_IO));
    }
    if remedy.explains {
        advice.extend(for_each_holder(report, Topic::Why, why));
    }
    let is_used = |it: &Holder| it.cause == Some(Cause::NodeMount) && !it.held_by.is_empty();
    // A volume that is only at risk is in use, and nothing is stuck yet.
    let is_stuck = report.state != State::AtRisk
        || report.all_holders().any(is_used)
        || !faults.found.is_empty();
    if is_stuck {
        advice
            .extend((remedy.device).map(|it| Advice::new(Topic::Retry, retry(report, it, faults))));
        advice.extend((remedy.device).and_then(|device| warning(report, device, faults)));
        advice.extend(after_cures(faults, || steps::of(report, remedy)));
    }
    if report.state == State::AtRisk {
        let topic = if is_stuck { Topic::Later } else { Topic::Now };
        advice.push(Advice::new(topic, before_a_drain(&remedy.name)));
    }
    if remedy.explains {
        advice.extend(fixes::of(report));
    }
    advice
}

pub const OTHER_NODE_WARNING: &str = "make sure that no other node has mounted this volume";
const NO_IO: &str = "I/O does not get through, so ending its holders will not help";

fn before_a_drain(name: &Printable) -> String {
    let name = name.shell_word();
    format!(
        "before a drain, remove the copies while that is safe: busymount release --at-risk {name}"
    )
}

fn after_cures(faults: &Faults, steps: impl FnOnce() -> Vec<Advice>) -> Vec<Advice> {
    let steps = if faults.come_first {
        Vec::new()
    } else {
        steps()
    };
    [faults.cures.clone(), steps].concat()
}

fn for_each_holder(
    report: &Report,
    topic: Topic,
    sentence: fn(&Holder) -> Option<String>,
) -> Vec<Advice> {
    let is_news =
        |holder: &&Holder| report.state != State::AtRisk || holder.cause != Some(Cause::NodeMount);
    let mut found = Vec::new();
    for text in report.all_holders().filter(is_news).filter_map(sentence) {
        let entry = Advice::new(topic, text);
        if found.len() < MAX_PER_TOPIC && !found.contains(&entry) {
            found.push(entry);
        }
    }
    found
}

/// For one holder, such as a copy at risk.
pub(super) fn on_risk(copy: &Holder) -> Vec<Advice> {
    let sentences = [(Topic::Why, why(copy)), (Topic::ForGood, for_good(copy))];
    sentences
        .into_iter()
        .filter_map(|(topic, sentence)| Some(Advice::new(topic, sentence?)))
        .collect()
}

/// The last removal failed, and whoever was in its way has gone.
fn passing(report: &Report) -> Vec<Advice> {
    let last = report
        .attempts
        .last()
        .filter(|last| last.cause == Some(Cause::Transient));
    let Some(last) = last.filter(|_| report.state == State::Free) else {
        return Vec::new();
    };
    let retry = if last.tool.defers() {
        "is not needed"
    } else {
        "will help"
    };
    let names: Vec<_> = summarise(report).iter().map(ToString::to_string).collect();
    let who = if names.is_empty() {
        "something".to_owned()
    } else {
        names.join(" and ")
    };
    vec![
        Advice::new(
            Topic::Why,
            format!("{who} had it open for a moment, and has gone"),
        ),
        Advice::new(Topic::Retry, retry),
    ]
}

fn retry(report: &Report, device: &DeviceInfo, faults: &Faults) -> &'static str {
    let is_ending = |holder: &Holder| holder.cause == Some(Cause::StuckUnmount);
    let is_idle_partition = |holder: &Holder| {
        let is_partition = matches!(&holder.kind, Kind::Device(upper) if upper.info.kind == DeviceKind::MappedPartition);
        is_partition && holder.held_by.is_empty() && device.kind == DeviceKind::Multipath
    };
    if faults.is_sick && !faults.is_cut_off {
        "will not help while I/O cannot get through"
    } else if let Some(words) = removals::retry(report) {
        words
    } else if report.holders.iter().all(is_ending) {
        "will help once the unmount has finished"
    } else if report.holders.iter().all(is_idle_partition) {
        "will help: multipath -f removes idle partitions itself"
    } else {
        "will not help"
    }
}

/// Ending a read-write filesystem writes its journal, over whatever another node has written since.
fn warning(report: &Report, device: &DeviceInfo, faults: &Faults) -> Option<Advice> {
    if faults.is_cut_off {
        return None;
    }
    let (holder, left) = report.all_holders().find_map(|holder| match &holder.kind {
        Kind::Filesystem(found)
            if !found.on_node
                && writes_as_it_ends(&found.fs_type, found.read_only, found.became_read_only) =>
        {
            Some((holder, found))
        }
        _ => None,
    })?;
    let since = left
        .unmounted
        .as_ref()
        .map_or("in the meantime".to_owned(), |actor| {
            format!("since {}", clock_time(actor.time, report.time))
        });
    let summary = format!("{OTHER_NODE_WARNING} {since}: freeing it writes to the disk");
    let can_be_read = DiskFormat::of(&left.fs_type).is_some()
        && !faults.is_sick
        && holder.cause != Some(Cause::StuckUnmount);
    let check = can_be_read.then(|| format!("busymount check-disk {}", device.name.shell_word()));
    Some(Advice {
        commands: check.into_iter().collect(),
        ..Advice::new(Topic::First, summary)
    })
}

impl Report {
    /// For a process that lacks the capabilities to apply the release that is advised.
    pub fn note_missing_privileges(&mut self, missing: &str) {
        let is_release = |text: &String| text.contains("busymount release ");
        let advises_it =
            |it: &Advice| is_release(&it.summary) || it.commands.iter().any(is_release);
        if !self.advice.iter().any(advises_it) {
            return;
        }
        let is_step = |entry: &Advice| matches!(entry.topic, Topic::First | Topic::Now);
        let first = self.advice.iter().position(is_step).unwrap_or(0);
        let note = Advice::new(Topic::First, text::release::missing_privileges(missing));
        self.advice.insert(first, note);
    }
}

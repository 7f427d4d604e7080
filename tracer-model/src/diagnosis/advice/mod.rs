//! What to tell an operator: why it is held, whether to retry, what to do now, and for good.

mod lasting;
mod reasons;
mod steps;

pub(super) use self::steps::{in_doubt, is_daemon, of as steps};
use super::summarise;
use crate::census::Health;
use crate::plan::{DiskFormat, writes_as_it_ends};
use crate::report::{Advice, Holder, Kind, Report, Topic};
use crate::text::{self, clock_time};
use crate::{Cause, DeviceInfo, DeviceKind, State};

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

/// `steps` would free the device, if I/O got through to it.
pub(super) fn of(
    report: &Report,
    device: &DeviceInfo,
    health: &Health,
    steps: Vec<Advice>,
) -> Vec<Advice> {
    let mut advice = passing(report);
    if report.state == State::Free {
        return advice;
    }
    advice.extend(sickness(health));
    advice.extend(for_each_holder(report, Topic::Why, reasons::why));
    if report.state == State::AtRisk {
        // It is in use, and nothing is stuck yet, so there is nothing to run at once.
        let name = device.name.shell_word();
        let summary = format!(
            "before a drain, remove the copies while that is safe: busymount release --at-risk {name}"
        );
        advice.push(Advice::now(summary, []));
    } else {
        advice.push(Advice::new(Topic::Retry, retry(report, device, health)));
        advice.extend(warning(report, device, health));
        advice.extend(if health.is_sick() {
            cures(health)
        } else {
            steps
        });
    }
    advice.extend(for_each_holder(report, Topic::ForGood, reasons::for_good));
    advice
}

/// For a subject that is no device: why each holder is there, and what prevents it.
pub(super) fn on_causes(report: &Report) -> Vec<Advice> {
    let mut advice = for_each_holder(report, Topic::Why, reasons::why);
    advice.extend(for_each_holder(report, Topic::ForGood, reasons::for_good));
    advice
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

/// For one copy at risk.
pub(super) fn on_risk(copy: &Holder) -> Vec<Advice> {
    let sentences = [
        (Topic::Why, reasons::why(copy)),
        (Topic::ForGood, reasons::for_good(copy)),
    ];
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
    if last.is_none() || report.state != State::Free {
        return Vec::new();
    }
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
        Advice::new(Topic::Retry, "will help"),
    ]
}

fn retry(report: &Report, device: &DeviceInfo, health: &Health) -> &'static str {
    let is_ending = |holder: &Holder| holder.cause == Some(Cause::StuckUnmount);
    let is_idle_partition = |holder: &Holder| {
        let is_partition = matches!(&holder.kind, Kind::Device(upper) if upper.info.kind == DeviceKind::MappedPartition);
        is_partition && holder.held_by.is_empty() && device.kind == DeviceKind::Multipath
    };
    if health.is_sick() {
        "will not help while I/O cannot get through"
    } else if report.holders.iter().all(is_ending) {
        "will help once the unmount has finished"
    } else if report.holders.iter().all(is_idle_partition) {
        "will help: multipath -f removes idle partitions itself"
    } else {
        "will not help"
    }
}

/// Ending a read-write filesystem writes its journal, over whatever another node has written since.
fn warning(report: &Report, device: &DeviceInfo, health: &Health) -> Option<Advice> {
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
    let summary = format!(
        "make sure that no other node has mounted this volume {since}: freeing it writes to the disk"
    );
    let can_be_read = DiskFormat::of(&left.fs_type).is_some()
        && !health.is_sick()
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

fn sickness(health: &Health) -> Option<Advice> {
    let summary = match health {
        Health::NoPaths { device, .. } if device.is_detached() => {
            format!("{} was detached from under its filesystem", device.name)
        }
        Health::NoPaths {
            device,
            queueing: true,
        } => {
            format!(
                "{} has no usable path and queues all I/O, so killing its holders will not help",
                device.name
            )
        }
        Health::NoPaths {
            device,
            queueing: false,
        } => format!(
            "{} has no usable path, or has been given an error table, and its I/O fails",
            device.name
        ),
        Health::Suspended(device) => {
            format!(
                "{} is suspended and holds back all I/O, so killing its holders will not help",
                device.name
            )
        }
        Health::Usable | Health::Unknown(_) => return None,
    };
    Some(Advice::new(Topic::Why, summary))
}

fn cures(health: &Health) -> Vec<Advice> {
    // A path that comes back lets this node's old writes through.
    const RESTORE: &str =
        "unless another node has had the volume, restore a path to the storage, then ask again";
    match health {
        Health::Suspended(device) => vec![Advice::now(
            "find out who suspended it; if they have gone, resume it and ask again",
            [format!("dmsetup resume {}", device.name.shell_word())],
        )],
        Health::NoPaths {
            device,
            queueing: true,
        } if device.kind == DeviceKind::Multipath => vec![
            Advice::now(RESTORE, []),
            Advice::now(
                "if one has, or the storage is gone for good, stop queueing, which loses unwritten data",
                [format!(
                    "dmsetup message {} 0 fail_if_no_path",
                    device.name.shell_word()
                )],
            ),
        ],
        Health::NoPaths { queueing: true, .. } => vec![Advice::now(RESTORE, [])],
        _ => vec![Advice::now(
            format!(
                "{RESTORE}. If one has, or the storage is gone for good, unwritten data is lost, and the holders above can be unmounted or ended"
            ),
            [],
        )],
    }
}

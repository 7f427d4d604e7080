//! What to do now. It advises nothing for a volume that the volume's own report does not.

use super::{Context, Entry, distinct, fitting, grouped, short_name};
use crate::diagnosis::OTHER_NODE_WARNING;
use crate::report::{Advice, Subject, Topic};
use crate::text::report::advice;
use crate::text::{counted, some_of};
use crate::{Report, State};

const MAX_LINES: usize = 24;
const MAX_NAMES: usize = 3;
/// A longer list of targets is not repeated with `--apply`: the plan ends with that command.
const SHORT_TARGETS: usize = 200;

pub(super) fn steps(entries: &[Entry], context: &Context) -> Vec<Vec<String>> {
    let reports = entries.iter().map(|entry| entry.report);
    let is_stuck = |it: &Report| it.state != State::AtRisk || !it.faults.is_empty();
    let stuck = reports.filter(|it| is_stuck(it));
    let (releasable, others): (Vec<_>, Vec<_>) = stuck.partition(|it| is_releasable(it));
    let is_all = !context.has_unreported
        && others
            .iter()
            .all(|it| it.state < State::Leaked || !is_device(it))
        && (entries
            .iter()
            .filter(|it| is_stuck(it.report) && is_releasable(it.report)))
        .all(is_taken_by_all);
    let mut paragraphs = own_steps(&others);
    let is_alone = paragraphs.is_empty();
    let release = release(&releasable, is_all, is_alone, context);
    let topic = if is_alone && release.is_empty() {
        Topic::Now
    } else {
        Topic::Later
    };
    // Last, where a terminal still shows it.
    let title = (!is_alone && !release.is_empty()).then(|| title(&releasable));
    let steps = advice(&[release, before_a_drain(entries, topic, context)].concat());
    paragraphs.push(title.into_iter().chain(steps).collect());
    paragraphs
}

fn title(reports: &[&Report]) -> String {
    let names = distinct(reports.iter().map(|it| short_name(it)));
    format!("For {}:", some_of(names, MAX_NAMES))
}

fn step(
    topic: Topic,
    summary: impl Into<String>,
    commands: impl IntoIterator<Item = String>,
) -> Advice {
    Advice {
        topic,
        summary: summary.into(),
        commands: commands.into_iter().collect(),
    }
}

/// Whether its report's first step is to release it.
fn is_releasable(report: &Report) -> bool {
    let apply = format!("busymount release {} --apply", report.name().shell_word());
    let first = report.advice.iter().find(|it| it.topic == Topic::Now);
    first.is_some_and(|it| it.commands.iter().any(|it| it.starts_with(&apply)))
}

fn is_device(report: &Report) -> bool {
    matches!(report.subject, Subject::Device { .. })
}

/// `release --all` takes devices, and outside a volume's directory it may ask for a name.
fn is_taken_by_all(entry: &Entry) -> bool {
    is_device(entry.report) && !entry.blame.has_other_paths
}

fn targets(reports: &[&Report]) -> String {
    let words = reports
        .iter()
        .map(|it| format!(" {}", it.name().shell_word()));
    distinct(words).concat()
}

fn release(reports: &[&Report], is_all: bool, is_alone: bool, context: &Context) -> Vec<Advice> {
    if reports.is_empty() {
        return Vec::new();
    }
    let first = reports
        .iter()
        .flat_map(|it| &it.advice)
        .filter(|it| it.topic == Topic::First);
    let (warnings, notes): (Vec<_>, Vec<_>) =
        first.partition(|it| it.summary.starts_with(OTHER_NODE_WARNING));
    let notes = distinct(notes.iter().map(|it| &it.summary));
    let mut steps: Vec<_> = notes
        .into_iter()
        .map(|it| step(Topic::First, it, []))
        .collect();
    if reports.len() == 1 {
        steps.extend(warnings.into_iter().cloned());
    } else if !warnings.is_empty() {
        let summary = "make sure that no other node has mounted these volumes since this one did: \
                       freeing them writes to their disks. The plan says which disks it can check";
        steps.push(step(Topic::First, summary, []));
    }
    // A disk that is held through a leaked partition or volume is freed with that.
    let is_listed = |name| reports.iter().any(|it| it.name() == name);
    let mut named = reports.to_vec();
    named.retain(|it| !it.leaked_above.as_ref().is_some_and(is_listed));
    let targets = if is_all && named.len() > MAX_NAMES {
        " --all".to_owned()
    } else {
        targets(&named)
    };
    let which = match reports {
        [only] => short_name(only).to_string(),
        _ if is_alone => format!("all {} volumes", reports.len()),
        _ => format!("these {} volumes", reports.len()),
    };
    let command = |flag| format!("busymount release{targets}{flag}{}", context.settings);
    steps.push(if targets.len() <= SHORT_TARGETS {
        let summary = format!("to free {which}, read the plan, then unmount just the copies");
        step(Topic::Now, summary, ["", " --apply"].map(command))
    } else {
        let summary =
            format!("to free {which}, read the plan, then add --apply to unmount just the copies");
        step(Topic::Now, summary, [command("")])
    });
    let has_more = |report: &&&Report| {
        let now = report.advice.iter().filter(|it| it.topic == Topic::Now);
        now.skip(1).any(|it| !it.commands.is_empty())
    };
    let stacked: Vec<_> = reports
        .iter()
        .filter(has_more)
        .map(|it| it.name())
        .collect();
    steps.extend(stacked.first().map(|first| {
        let (disks, first) = (some_of(&stacked, MAX_NAMES), first.shell_word());
        let summary =
            format!("then take down what is built on {disks}, as busymount why {first} shows");
        step(Topic::Now, summary, [])
    }));
    steps
}

fn before_a_drain(entries: &[Entry], topic: Topic, context: &Context) -> Vec<Advice> {
    let at_risk = entries
        .iter()
        .filter(|entry| entry.culprits.iter().any(|(it, _)| it.is_at_risk));
    let (sound, broken): (Vec<_>, Vec<_>) = at_risk
        .map(|it| it.report)
        .partition(|it| it.faults.is_empty());
    if sound.is_empty() {
        return Vec::new();
    }
    let is_all = broken.is_empty() && sound.iter().all(|it| is_device(it));
    let targets = if is_all {
        String::new()
    } else {
        targets(&sound)
    };
    let command = format!("busymount release --at-risk{targets}{}", context.settings);
    let summary = "before a drain, read the plan for removing the copies while that is safe";
    vec![step(topic, summary, [command])]
}

/// A report's steps are shown whole or not at all: the first may be what makes the last safe.
fn own_steps(reports: &[&Report]) -> Vec<Vec<String>> {
    let steps = reports.iter().map(|&report| {
        let mut steps = report.advice.clone();
        steps.retain(|it| matches!(it.topic, Topic::First | Topic::Now));
        (advice(&steps), report)
    });
    let mut groups = grouped(steps.filter(|(lines, _)| !lines.is_empty()));
    groups.sort_by_key(|(_, reports)| std::cmp::Reverse(reports.len()));
    let paragraphs = groups
        .iter()
        .map(|(lines, reports)| [&[title(reports)][..], lines].concat());
    let mut paragraphs: Vec<_> = paragraphs.collect();
    paragraphs.truncate(fitting(&paragraphs, MAX_LINES));
    let rest = groups[paragraphs.len()..].iter().flat_map(|(_, all)| all);
    if let rest @ [first, ..] = &rest.collect::<Vec<_>>()[..] {
        paragraphs.push(vec![format!(
            "{} other steps: {}. Ask for each, as in `busymount why {}`.",
            counted(rest.len(), "more volume needs", "more volumes need"),
            some_of(rest.iter().map(|it| short_name(it)), MAX_NAMES),
            first.name().shell_word()
        )]);
    }
    paragraphs
}

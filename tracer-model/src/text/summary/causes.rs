//! One paragraph for each cause and lasting fix, with the workloads that it is for.

use std::cmp::Reverse;

use super::{Entry, distinct, fitting, grouped, short_name};
use crate::diagnosis::Culprit;
use crate::text::report::labelled;
use crate::text::{counted, some_of};
use crate::{Cause, Report};

const MAX_LINES: usize = 44;
const MAX_FAULT_LINES: usize = 12;
const MAX_NAMES: usize = 3;
/// How many holders all groups list together, and each at least.
const MAX_HOLDERS: usize = 10;
const MIN_HOLDERS: usize = 3;

/// A volume, one that holds it, and that holder in words.
type Hold<'a> = (&'a Report, &'a Culprit, &'a str);

/// A mount's own users have no cause in a report. This is theirs in an alert.
pub(super) fn name(cause: Option<Cause>) -> &'static str {
    cause.unwrap_or(Cause::NodeMount).into_str()
}

pub(super) fn groups(entries: &[Entry]) -> Vec<Vec<String>> {
    let all = entries.iter().flat_map(|entry| {
        entry.culprits.iter().map(|&(it, who)| {
            (
                (it.is_at_risk, it.holder.cause, &it.fix),
                (entry.report, it, who),
            )
        })
    });
    let mut groups: Vec<_> = grouped(all).into_iter().map(|(_, all)| all).collect();
    // The largest of each cause comes first, so that many fixes for one cause hide no other cause.
    groups.sort_by_cached_key(|all| (all[0].1.is_at_risk, Reverse(volumes(all).len())));
    let mut causes = Vec::new();
    let (first, others): (Vec<_>, Vec<_>) = groups.into_iter().partition(|all| {
        let cause = (all[0].1.is_at_risk, all[0].1.holder.cause);
        let is_new = !causes.contains(&cause);
        causes.extend(is_new.then_some(cause));
        is_new
    });
    let groups = [first, others].concat();
    let listed = (MAX_HOLDERS / groups.len().max(1)).max(MIN_HOLDERS);
    let is_cut = entries.iter().any(|it| it.blame.is_cut);
    let mut paragraphs: Vec<_> = groups
        .iter()
        .map(|all| group(all, listed, entries.len(), is_cut))
        .collect();
    paragraphs.truncate(fitting(&paragraphs, MAX_LINES));
    let rest = groups[paragraphs.len()..].concat();
    let rest = distinct(rest.iter().map(|&(.., who)| who));
    if !rest.is_empty() {
        let count = counted(rest.len(), "more holder has", "more holders have");
        let or_more = if is_cut { "At least " } else { "" };
        paragraphs.push(vec![format!(
            "{or_more}{count} other causes or fixes: {}.",
            some_of(rest, MAX_NAMES)
        )]);
    }
    [faults(entries), paragraphs].concat()
}

/// The volumes, each once.
fn volumes<'a>(all: &[Hold<'a>]) -> Vec<&'a Report> {
    let mut reports: Vec<_> = all.iter().map(|&(report, ..)| report).collect();
    reports.dedup_by(|a, b| std::ptr::eq(*a, *b));
    reports
}

fn names(reports: &[&Report]) -> String {
    some_of(reports.iter().map(|it| short_name(it)), MAX_NAMES)
}

/// `total` is how many volumes there are in all groups. `is_cut` if any report leaves holders out.
fn group(all: &[Hold], listed: usize, total: usize, is_cut: bool) -> Vec<String> {
    let (first, reports) = (all[0].1, volumes(all));
    let which = if reports.len() == total && total > MAX_NAMES {
        format!("all {total} volumes")
    } else {
        names(&reports)
    };
    let cause = name(first.holder.cause);
    let head = match first.holder.cause {
        _ if first.is_at_risk => format!("{cause} puts {which} at risk"),
        Some(_) => format!("{cause} holds {which}"),
        None => format!("processes are using {which}"),
    };
    let mut holders = grouped(all.iter().map(|&it| (it.2, it)));
    holders.sort_by_cached_key(|(_, all)| Reverse(volumes(all).len()));
    let more = Some(holders.len().saturating_sub(listed)).filter(|&more| more > 0);
    let or_more = if is_cut { "at least " } else { "" };
    let more = more.map(|more| {
        format!(
            "and {or_more}{}",
            counted(more, "more holder", "more holders")
        )
    });
    let lines = holders.iter().take(listed).map(|(who, all)| {
        let own = volumes(all);
        let count = counted(own.len(), "volume", "volumes");
        match (&all[0].1.user, &own[..]) {
            _ if first.is_at_risk => format!("{who} can block a drain, with copies of {count}"),
            (Some(user), [_]) if reports.len() == 1 => user.clone(),
            (Some(user), [only]) => {
                format!("{user} ({})", short_name(only))
            }
            _ if reports.len() == own.len() => (*who).to_owned(),
            (_, [only]) => format!("{who}: {}", short_name(only)),
            _ => format!("{who}: {count}"),
        }
    });
    let is_alike = all.iter().all(|(_, it, _)| it.why == first.why);
    let example = if is_alike {
        String::new()
    } else {
        format!("for {}, ", short_name(all[0].0))
    };
    let failed = reports.iter().flat_map(|it| &it.failed_unmounts);
    let waiting = distinct(failed.filter_map(|it| it.waiting.as_ref()));
    let is_waited_for = !first.is_at_risk && !waiting.is_empty();
    [
        labelled("Cause", [head]),
        labelled(
            "Waiting",
            is_waited_for.then(|| some_of(waiting, MAX_NAMES)),
        ),
        labelled("Held by", lines.chain(more)),
        labelled("Why", first.why.iter().map(|why| format!("{example}{why}"))),
        labelled("For good", &first.fix),
    ]
    .concat()
}

/// One paragraph, in which each kind has a sentence.
fn faults(entries: &[Entry]) -> Vec<Vec<String>> {
    let all = entries.iter().flat_map(|entry| {
        let faults = entry.report.faults.iter();
        faults.map(|fault| (fault.kind, (entry.report, fault)))
    });
    let kinds = grouped(all);
    let each = (MAX_FAULT_LINES / 2 / kinds.len().max(1)).max(1);
    let lines = kinds.iter().flat_map(|(kind, all)| {
        let mut faults = grouped(all.iter().map(|&(report, fault)| (&fault.summary, report)));
        let rest = faults.split_off(each.min(faults.len()));
        let rest: Vec<_> = rest.into_iter().flat_map(|(_, reports)| reports).collect();
        let more =
            (!rest.is_empty()).then(|| format!("also {}: {}", kind.into_str(), names(&rest)));
        faults
            .into_iter()
            .map(|(summary, _)| summary.clone())
            .chain(more)
    });
    vec![labelled("Fault", lines)]
}

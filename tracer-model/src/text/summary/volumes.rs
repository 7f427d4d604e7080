//! The table of the volumes.

use std::collections::BTreeSet;

use super::{Entry, device_name, distinct, grouped};
use crate::report::Subject;
use crate::text::counted;
use crate::{Report, State};

const MAX_ROWS: usize = 20;

pub(super) fn table(entries: &[Entry]) -> Vec<String> {
    if entries.is_empty() {
        return Vec::new();
    }
    // One of each kind comes before a second of any, so that no crowd hides the odd one out.
    let kinds = entries.iter().enumerate();
    let kinds = grouped(kinds.map(|(index, it)| ((state(it.report), cause(it)), index)));
    let turns =
        (0..MAX_ROWS).flat_map(|turn| kinds.iter().filter_map(move |(_, all)| all.get(turn)));
    let shown: BTreeSet<_> = turns.take(MAX_ROWS).collect();
    let rows = shown.iter().map(|&&index| {
        let entry @ Entry { report, .. } = &entries[index];
        let (name, state) = (device_name(report), state(report));
        format!(
            "{}\t{name}\t{state}\t{}\t{}",
            volume(report),
            cause(entry),
            holders(entry)
        )
    });
    let more = Some(entries.len() - shown.len()).filter(|&more| more > 0);
    let more = more.map(|more| format!("and {}", counted(more, "more volume", "more volumes")));
    let heading = "VOLUME\tDEVICE\tSTATE\tCAUSE\tHOLDERS".to_owned();
    [heading].into_iter().chain(rows).chain(more).collect()
}

/// Its name, or else where it is or was mounted, or from what.
fn volume(report: &Report) -> &str {
    let name = report.volume.as_ref().and_then(|it| it.names().next());
    let known = report.mount_path.as_deref();
    name.unwrap_or_else(|| match &report.subject {
        Subject::Device { .. } => known.unwrap_or("-"),
        Subject::Filesystem(it) => known.unwrap_or(&it.source),
        other => other.name(),
    })
}

fn state(report: &Report) -> &'static str {
    if report.state < State::AtRisk && !report.faults.is_empty() {
        "broken"
    } else {
        report.state.into_str()
    }
}

fn cause(entry: &Entry) -> String {
    let faults = entry.report.faults.iter().map(|it| it.kind.into_str());
    let is_stuck = entry.culprits.iter().any(|(it, _)| !it.is_at_risk);
    let culprits = entry
        .culprits
        .iter()
        .filter(|(it, _)| it.is_at_risk != is_stuck);
    let causes = culprits.map(|(it, _)| super::causes::name(it.holder.cause));
    match &distinct(faults.chain(causes))[..] {
        [] => "-".to_owned(),
        [only] => (*only).to_owned(),
        [first, others @ ..] => format!("{first} +{}", others.len()),
    }
}

fn holders(entry: &Entry) -> String {
    match distinct(entry.culprits.iter().map(|&(_, who)| who)).len() {
        0 => "-".to_owned(),
        count if entry.blame.is_cut => format!("{count}+"),
        count => count.to_string(),
    }
}

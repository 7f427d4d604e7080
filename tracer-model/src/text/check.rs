//! What `busymount check` prints: a verdict, and a summary or the full reports.

use std::collections::{BTreeMap, BTreeSet};

use super::summary::{Context, short_name, summary};
use super::{counted, report, shortened, some_of};
use crate::check::Finding;
use crate::plan::Goal;
use crate::{Check, NamespaceInode, Report, State};

/// As much of a message as node-problem-detector keeps.
const FIRST_LINE: usize = 80;
const MAX_VOLUMES: usize = 10;
const NO_HISTORY: &str =
    "No agent answered, so history is missing: failed flushes are not known.\n";

/// The summary. `settings` are the flags that an advised release repeats, each after a space.
pub fn check(check: &Check, settings: &str) -> String {
    let (reports, mut parts) = start(check);
    let context = Context {
        has_unreported: !(check.pending.is_empty()
            && check.maybe_leaked.is_empty()
            && check.gaps.is_empty()),
        passing: passing_namespaces(check),
        settings,
    };
    let blamed: Vec<_> = worst_first(check)
        .map(|it| (&it.report, &it.blame))
        .collect();
    parts.extend(summary(&blamed, &check.culprits, &context));
    let mut notes = Vec::from_iter((!check.has_history).then_some(NO_HISTORY));
    notes.extend((!reports.is_empty()).then_some("Add --full for each volume's whole report.\n"));
    parts.extend((!notes.is_empty()).then(|| notes.concat()));
    parts.join("\n")
}

fn worst_first(check: &Check) -> impl Iterator<Item = &Finding> {
    let mut findings: Vec<_> = check.findings.iter().collect();
    findings.sort_by_key(|it| std::cmp::Reverse(it.report.state));
    findings.into_iter()
}

/// The reports with the worst first, and the first paragraph.
fn start(check: &Check) -> (Vec<&Report>, Vec<String>) {
    let reports: Vec<_> = worst_first(check).map(|it| &it.report).collect();
    let head = [vec![verdict(check, &reports)], caveats(check)].concat();
    (reports, vec![head.join("\n") + "\n"])
}

/// Those that only the second of two looks found to put a volume at risk.
fn passing_namespaces(check: &Check) -> BTreeSet<NamespaceInode> {
    let lasting: BTreeSet<_> = check
        .findings
        .iter()
        .flat_map(|it| &it.namespaces)
        .collect();
    let passing = check
        .namespaces
        .iter()
        .filter(|(serial, _)| !lasting.contains(serial));
    passing
        .filter_map(|(_, it)| it.holder.mount_namespace)
        .collect()
}

/// Every report, and every workload that can block a drain.
pub fn full_check(check: &Check) -> String {
    let (reports, mut parts) = start(check);
    let is_told = |it: &&&Report| it.state != State::AtRisk || !it.faults.is_empty();
    parts.extend(reports.iter().filter(is_told).map(|found| report(found)));
    if !check.has_history && parts.len() == 1 {
        parts.push(NO_HISTORY.to_owned());
    }
    if check.at_risk {
        parts.extend(workloads(check));
        if !check.devices_for(Goal::AtRisk).is_empty() {
            parts.push(
                "To remove these copies while that is safe: busymount release --at-risk\n"
                    .to_owned(),
            );
        }
    }
    parts.join("\n")
}

/// What the reports alone do not say: what is pending or in doubt, and what could not be seen.
pub fn caveats(check: &Check) -> Vec<String> {
    let pending = check
        .pending
        .iter()
        .map(|(name, state)| format!("{name} ({state})"));
    let pending = (!check.pending.is_empty()).then(|| {
        format!(
            "Pending, as too new to count: {}. `busymount why` has the report.",
            some_of(pending, MAX_VOLUMES)
        )
    });
    let maybe = (!check.maybe_leaked.is_empty()).then(|| {
        format!(
            "Not counted, as a workload may have mounted it for itself: {}. `busymount why` has the report.",
            some_of(&check.maybe_leaked, MAX_VOLUMES)
        )
    });
    let gaps = check
        .gaps
        .iter()
        .map(|gap| format!("There may be more: {gap}."));
    pending
        .into_iter()
        .chain(maybe)
        .chain(more(check))
        .chain(gaps)
        .collect()
}

fn more(check: &Check) -> Option<String> {
    let count = |states: &[State]| check.more.iter().filter(|it| states.contains(it)).count();
    let kinds = [
        (
            count(&[State::Blocked]),
            "failed unmount",
            "failed unmounts",
        ),
        (count(&[State::Leaked]), "leak", "leaks"),
        (count(&[State::AtRisk]), "volume at risk", "volumes at risk"),
        (count(&[State::InUse, State::Free]), "fault", "faults"),
    ];
    let kinds = kinds
        .into_iter()
        .filter(|it| it.0 > 0)
        .map(|(count, one, many)| counted(count, one, many));
    let (total, kinds) = (check.more.len(), some_of(kinds, usize::MAX));
    (total > 0).then(|| format!("`busymount check --all` shows {total} more: {kinds}."))
}

fn verdict(check: &Check, reports: &[&Report]) -> String {
    let states = [
        (State::Blocked, "blocked"),
        (State::Leaked, "leaked"),
        (State::AtRisk, "at risk"),
    ];
    let counts = states.into_iter().filter_map(|(state, words)| {
        let count = reports
            .iter()
            .filter(|report| report.state == state)
            .count();
        (count > 0).then(|| format!("{count} {words}"))
    });
    let broken = reports.iter().filter(|it| it.state < State::AtRisk).count();
    let broken = (broken > 0).then(|| format!("{broken} broken"));
    let counts = counts.chain(broken).collect::<Vec<_>>().join(", ");
    let states = if check.at_risk {
        "blocked, leaked or at risk"
    } else {
        "blocked or leaked"
    };
    match check.found_trouble() {
        Err(_) => format!("cannot tell whether a device is {states}"),
        Ok(false) if !check.maybe_leaked.is_empty() => {
            format!(
                "no device is known to be {states}: {} may be leaked",
                check.maybe_leaked.len()
            )
        }
        Ok(false) if check.pending.is_empty() && check.all => {
            "nothing is blocked, leaked, at risk or broken".to_owned()
        }
        Ok(false) if check.pending.is_empty() => format!("no device is {states}"),
        Ok(false) => format!("no device is {states} yet: {} pending", check.pending.len()),
        Ok(true) => {
            let names = some_of(reports.iter().map(|it| short_name(it)), 3);
            shortened(&format!("{counts}: {names}"), FIRST_LINE)
        }
    }
}

fn workloads(check: &Check) -> Vec<String> {
    let mut by_namespace = BTreeMap::new();
    for finding in &check.findings {
        for (serial, namespace) in finding
            .namespaces
            .iter()
            .filter_map(|serial| check.namespaces.get_key_value(serial))
        {
            let (_, reports) = by_namespace
                .entry(serial)
                .or_insert((namespace, Vec::new()));
            reports.push(&finding.report);
        }
    }
    let mut worst_first: Vec<_> = by_namespace.into_values().collect();
    worst_first.sort_by_key(|(_, reports)| std::cmp::Reverse(reports.len()));
    let entries = worst_first.into_iter().map(|(namespace, reports)| {
        let volumes = reports.iter().map(|report| {
            match report
                .volume
                .as_ref()
                .and_then(|volume| volume.names().next())
            {
                Some(name) => format!("{name} ({})", report.name()),
                None => report.name().to_string(),
            }
        });
        let mut lines = vec![
            format!(
                "{} can block a drain, with copies of {}",
                namespace.holder,
                counted(reports.len(), "volume", "volumes")
            ),
            format!("{:<9} {}", "Volumes", some_of(volumes, MAX_VOLUMES)),
        ];
        lines.extend(report::advice(&namespace.advice));
        lines.join("\n") + "\n"
    });
    entries.collect()
}

//! What `busymount check` prints: a verdict, the stuck devices, and who can block a drain.

use std::collections::BTreeMap;

use super::{counted, report, shortened, some_of};
use crate::plan::Goal;
use crate::{Check, Report, State};

/// As much of a message as node-problem-detector keeps.
const FIRST_LINE: usize = 80;
const MAX_VOLUMES: usize = 10;

pub fn check(check: &Check) -> String {
    let mut reports: Vec<_> = check.reports().collect();
    reports.sort_by_key(|report| std::cmp::Reverse(report.state));
    let head = [vec![verdict(check, &reports)], caveats(check)].concat();
    let mut parts = vec![head.join("\n") + "\n"];
    let stuck = reports.iter().filter(|found| found.state > State::AtRisk);
    parts.extend(stuck.map(|found| report(found)));
    if !check.has_history && parts.len() == 1 {
        parts.push(
            "No agent answered, so history is missing: failed flushes are not known.\n".to_owned(),
        );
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
    let more = (check.more > 0).then(|| {
        format!("`busymount check --all` shows {} more: volumes at risk, failed unmounts, leaked filesystems or faults.", check.more)
    });
    pending
        .into_iter()
        .chain(maybe)
        .chain(more)
        .chain(gaps)
        .collect()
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
    let counts = counts.collect::<Vec<_>>().join(", ");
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
        Ok(false) if check.pending.is_empty() => format!("no device is {states}"),
        Ok(false) => format!("no device is {states} yet: {} pending", check.pending.len()),
        Ok(true) => {
            let names = some_of(reports.iter().map(|report| report.name()), 3);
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

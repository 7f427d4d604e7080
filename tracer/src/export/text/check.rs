//! What `busymount check` prints: a verdict, the stuck devices, and who can block a drain.

use std::collections::BTreeMap;

use super::{report, some_of};
use crate::diagnosis::{Report, State};
use crate::inspector::Finding;
use crate::text::{counted, shortened};

/// As much of a message as node-problem-detector keeps.
const FIRST_LINE: usize = 80;
const MAX_VOLUMES: usize = 10;

/// Each finding has its report.
pub fn check(findings: &[Finding], with_risks: bool, has_history: bool) -> String {
    let mut reports: Vec<_> = findings
        .iter()
        .filter_map(|finding| finding.report.as_ref())
        .collect();
    reports.sort_by_key(|report| std::cmp::Reverse(report.state));
    let mut parts = vec![verdict(&reports, with_risks) + "\n"];
    parts.extend(
        reports
            .iter()
            .filter(|found| found.state > State::AtRisk)
            .map(|found| report(found)),
    );
    if !has_history && parts.len() == 1 {
        parts.push(
            "No agent answered, so history is missing: failed flushes are not known.\n".to_owned(),
        );
    }
    parts.extend(if with_risks {
        workloads(findings)
    } else {
        Vec::new()
    });
    parts.join("\n")
}

fn verdict(reports: &[&Report], with_risks: bool) -> String {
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
    match (reports.is_empty(), with_risks) {
        (true, false) => "no device is blocked or leaked".to_owned(),
        (true, true) => "no device is blocked, leaked or at risk".to_owned(),
        _ => shortened(
            &format!(
                "{counts}: {}",
                some_of(reports.iter().map(|report| &report.device.name), 3)
            ),
            FIRST_LINE,
        ),
    }
}

fn workloads(findings: &[Finding]) -> Vec<String> {
    let mut by_namespace = BTreeMap::new();
    for finding in findings {
        let Some(report) = finding.report.as_ref() else {
            continue;
        };
        for endangerer in &finding.endangerers {
            by_namespace
                .entry(endangerer.serial)
                .or_insert((endangerer, Vec::new()))
                .1
                .push(report);
        }
    }
    let mut worst_first: Vec<_> = by_namespace.into_values().collect();
    worst_first.sort_by_key(|(_, reports)| std::cmp::Reverse(reports.len()));
    let entries = worst_first.into_iter().map(|(endangerer, reports)| {
        let volumes = reports.iter().map(|report| {
            match report
                .volume
                .as_ref()
                .and_then(|volume| volume.names().next())
            {
                Some(name) => format!("{name} ({})", report.device.name),
                None => report.device.name.clone(),
            }
        });
        let mut lines = vec![
            format!(
                "{} can block a drain, with copies of {}",
                endangerer.culprit,
                counted(reports.len(), "volume")
            ),
            format!("{:<9} {}", "Volumes", some_of(volumes, MAX_VOLUMES)),
        ];
        lines.extend(report::advice(&endangerer.advice));
        lines.join("\n") + "\n"
    });
    entries.collect()
}

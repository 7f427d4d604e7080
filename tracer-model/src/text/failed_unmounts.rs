//! What a report says of failed unmounts.

use super::{clock_time, counted, holders, some_of};
use crate::Report;
use crate::report::{FailedUnmount, Subject};

/// `5 unmounts failed since 15:48:25 UTC`
pub(super) fn count(unmount: &FailedUnmount, report: &Report) -> String {
    let count = counted(unmount.count as usize, "unmount", "unmounts");
    let word = if unmount.count > 1 { "since" } else { "at" };
    format!(
        "{count} failed {word} {}",
        clock_time(unmount.first.time, report.time)
    )
}

/// The lines below the headline.
pub(super) fn lines(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for unmount in &report.failed_unmounts {
        if !matches!(report.subject, Subject::Mount { .. }) {
            lines.push(format!(
                "{} cannot be unmounted: {}",
                unmount.path,
                count(unmount, report)
            ));
            if !unmount.holders.is_empty() && !shows_trees(report) {
                lines.push(format!("In its way: {}", some_of(&unmount.holders, 3)));
            }
        }
        lines.extend(
            unmount
                .waiting
                .iter()
                .map(|it| format!("{it} is waiting for it")),
        );
    }
    lines
}

/// All who use a whole filesystem would bury the few that are in the way. It may be the node's root.
fn shows_trees(report: &Report) -> bool {
    report.narrowed && !report.unabridged
}

/// What is in the way of each unmount, in place of the report's own tree.
pub(super) fn trees(report: &Report) -> Option<Vec<String>> {
    let each = report
        .failed_unmounts
        .iter()
        .flat_map(|it| holders::in_the_way(report, &it.path, &it.held_by, it.omitted));
    let note = "Its other mounts, if any, are left out. Add --all for those.".to_owned();
    shows_trees(report).then(|| each.chain([note]).collect())
}

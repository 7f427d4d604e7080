//! What a report says of failed unmounts.

use super::{clock_time, counted, some_of};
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
            if !unmount.holders.is_empty() {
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

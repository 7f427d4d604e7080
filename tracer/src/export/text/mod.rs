//! Text for a terminal. Its reader is in the middle of an incident, so the verdict comes first.

mod check;
mod history;
mod holders;
mod report;

pub use check::check;
pub use history::history;
pub use report::{present, report};

use crate::diagnosis::report::Actor;

/// `a, b, c and 4 more`
pub fn some_of(items: impl IntoIterator<Item: ToString>, limit: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items
        .by_ref()
        .take(limit)
        .map(|item| item.to_string())
        .collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// `umount (pid 812, unit kubelet.service)`
pub fn doer(actor: &Actor) -> String {
    let workload = actor
        .workload
        .as_ref()
        .map(|workload| format!(", {workload}"))
        .unwrap_or_default();
    format!("{} (pid {}{workload})", actor.command, actor.pid)
}

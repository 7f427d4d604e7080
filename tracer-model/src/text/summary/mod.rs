//! Many reports on a screen or two: a table of the volumes, their causes, and the cure.

mod causes;
mod cure;
#[cfg(test)]
mod tests;
mod volumes;

use std::collections::BTreeSet;

use crate::diagnosis::{Blame, Culprit, Culprits};
use crate::report::Subject;
use crate::{NamespaceInode, Printable, Report};

/// The width by which a part's length is reckoned, less a label.
const USUAL_ROOM: usize = 66;

/// What the reports alone do not say.
#[derive(Default)]
pub(super) struct Context<'a> {
    /// Whether there are, or may be, leaks that have no report.
    pub has_unreported: bool,
    /// The namespaces whose copies were not there at an earlier look.
    pub passing: BTreeSet<NamespaceInode>,
    /// The flags that an advised release repeats, each after a space.
    pub settings: &'a str,
}

struct Entry<'a> {
    report: &'a Report,
    blame: &'a Blame,
    /// Each with its holder in words.
    culprits: Vec<(&'a Culprit, &'a str)>,
}

/// Its paragraphs. `reports` has the worst first.
pub(super) fn summary(
    reports: &[(&Report, &Blame)],
    culprits: &Culprits,
    context: &Context,
) -> Vec<String> {
    let is_passing = |it: &Culprit| {
        let namespace = it.holder.mount_namespace;
        it.is_at_risk && namespace.is_some_and(|it| context.passing.contains(&it))
    };
    let named = culprits.named();
    let entries = reports.iter().map(|&(report, blame)| {
        let lasting = blame.pick(&named).filter(|(it, _)| !is_passing(it));
        Entry {
            report,
            blame,
            culprits: lasting.map(|(it, name)| (*it, name.as_str())).collect(),
        }
    });
    let entries: Vec<_> = entries.collect();
    let paragraphs = [
        vec![volumes::table(&entries)],
        causes::groups(&entries),
        cure::steps(&entries, context),
    ];
    let paragraphs = paragraphs.into_iter().flatten().filter(|it| !it.is_empty());
    paragraphs.map(|lines| lines.join("\n") + "\n").collect()
}

/// A short name that `why` takes: a mount's path would fill a line, and its disk may be the node's root.
pub(super) fn short_name(report: &Report) -> &Printable {
    let volume = report
        .volume
        .as_ref()
        .and_then(|it| it.persistentvolume.as_ref().or(it.volume_handle.as_ref()));
    let waiting = report
        .failed_unmounts
        .first()
        .and_then(|it| it.waiting.as_ref());
    let pod = waiting.and_then(|it| it.pod_uid.as_ref().or(it.allocation.as_ref()));
    let own = volume
        .or(pod)
        .filter(|_| matches!(report.subject, Subject::Mount { .. }));
    own.unwrap_or_else(|| device_name(report))
}

/// Its device's name, or else its filesystem's number.
fn device_name(report: &Report) -> &Printable {
    match (&report.device, &report.subject) {
        (Some(device), _) => &device.name,
        (None, Subject::Mount { of, .. }) => &of.filesystem,
        _ => report.name(),
    }
}

/// How many of the paragraphs, from the first, fit in so many lines of a screen. One always does.
fn fitting(paragraphs: &[Vec<String>], mut lines: usize) -> usize {
    let height = |line: &String| line.len().saturating_sub(10).div_ceil(USUAL_ROOM).max(1);
    let fit = paragraphs.iter().map_while(|paragraph| {
        lines = lines.checked_sub(paragraph.iter().map(height).sum::<usize>() + 1)?;
        Some(())
    });
    fit.count().max(paragraphs.len().min(1))
}

/// The items by their keys, in the order in which each key is first seen.
fn grouped<K: Ord + Clone, T>(items: impl IntoIterator<Item = (K, T)>) -> Vec<(K, Vec<T>)> {
    let (mut places, mut groups) = (std::collections::BTreeMap::new(), Vec::new());
    for (key, item) in items {
        let place = *places.entry(key.clone()).or_insert_with(|| {
            groups.push((key, Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(item);
    }
    groups
}

/// Each once, in their order.
fn distinct<T: Ord + Clone>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = BTreeSet::new();
    let items = items.into_iter().filter(|it| seen.insert(it.clone()));
    items.collect()
}

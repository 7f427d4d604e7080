//! The lasting fixes of a report, each with the workloads that it is for.

use super::{MAX_PER_TOPIC, reasons};
use crate::report::{Advice, Holder, Report, Topic};
use crate::text::{counted, some_of};
use crate::{Cause, State};

const MAX_OWNERS: usize = 3;

pub(super) fn of(report: &Report) -> Vec<Advice> {
    let is_news =
        |it: &&Holder| report.state != State::AtRisk || it.cause != Some(Cause::NodeMount);
    let mut fixes: Vec<(String, Vec<String>)> = Vec::new();
    for holder in report.all_holders().filter(is_news) {
        let Some(fix) = reasons::for_good(holder) else {
            continue;
        };
        match fixes.iter_mut().find(|(known, _)| *known == fix) {
            Some((_, owners)) => owners.extend(owner(holder).filter(|it| !owners.contains(it))),
            None => fixes.push((fix, Vec::from_iter(owner(holder)))),
        }
    }
    let (max_fixes, max_owners) = if report.unabridged {
        (usize::MAX, usize::MAX)
    } else {
        (MAX_PER_TOPIC, MAX_OWNERS)
    };
    let more = Some(fixes.len().saturating_sub(max_fixes)).filter(|&more| more > 0);
    let more = more.map(|more| {
        let more = counted(more, "more fix", "more fixes");
        format!("and {more} (why --all lists them)")
    });
    let sentences = fixes.into_iter().take(max_fixes).map(|(fix, owners)| {
        if owners.is_empty() {
            fix
        } else if owners.len() > max_owners && report.omitted_holders() > 0 {
            let (named, more) = (owners[..max_owners].join(", "), owners.len() - max_owners);
            format!("for {named} and at least {more} more: {fix}")
        } else {
            format!("for {}: {fix}", some_of(owners, max_owners))
        }
    });
    let advice = sentences
        .chain(more)
        .map(|it| Advice::new(Topic::ForGood, it));
    advice.collect()
}

/// Whose settings or program must change. The other causes are fixed on the node.
fn owner(holder: &Holder) -> Option<String> {
    use Cause::{ChildMount, DetachedTree, PrivateCopy, RawOpen, TrappedMount};
    let is_own = |it: &Cause| {
        matches!(
            it,
            PrivateCopy | TrappedMount | ChildMount | DetachedTree | RawOpen
        )
    };
    let process = holder.cause.filter(is_own).and(holder.process())?;
    Some(match &process.workload {
        Some(workload)
            if workload.is_pod()
                && let Some(container) = workload.container_name() =>
        {
            let pod = workload.to_string();
            let pod = pod
                .strip_suffix(&format!(", container {container}"))
                .unwrap_or(&pod);
            format!("{pod} (container {container})")
        }
        Some(workload) if workload.family().is_some() || workload.lacks_name() => {
            workload.to_string()
        }
        _ => format!("{} (pid {})", process.command, process.pid),
    })
}

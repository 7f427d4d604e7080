//! Who is to blame in a report, each with its own reason and its own lasting fix.

use super::summary::among;
use super::{HolderSummary, advice};
use crate::report::{Holder, Kind, Process, Topic, Via};
use crate::{Cause, Report, State};

pub(crate) struct Culprit<'a> {
    pub holder: HolderSummary,
    /// Its process, if that holds by a reference of its own and not as a namespace's member.
    pub user: Option<&'a Process>,
    /// Whether it holds nothing up yet.
    pub is_at_risk: bool,
    pub why: Option<String>,
    pub fix: Option<String>,
}

/// The holders of what is only broken are its victims, so that has none.
pub(crate) fn culprits(report: &Report) -> Vec<Culprit<'_>> {
    let mut found = Vec::new();
    if report.state >= State::AtRisk || report.faults.is_empty() {
        collect(&report.holders, &mut found);
    }
    found.retain(|it| it.is_at_risk || report.state != State::AtRisk);
    // Other pods may use the filesystem too, and are in the way of no unmount.
    let in_the_way = || report.failed_unmounts.iter().flat_map(|it| &it.holders);
    if in_the_way().next().is_some() && report.attempts.is_empty() {
        found.retain(|Culprit { holder, .. }| {
            holder.cause != Some(Cause::NodeMount) || in_the_way().any(|it| it.pid == holder.pid)
        });
    }
    found
}

fn collect<'a>(holders: &'a [Holder], found: &mut Vec<Culprit<'a>>) {
    for holder in holders {
        let passes_on = match holder.cause {
            None => !matches!(holder.kind, Kind::Mount(_)),
            Some(cause) => matches!(cause, Cause::StackedDevice | Cause::Frozen),
        };
        let is_at_risk = matches!(&holder.kind, Kind::Mount(it) if it.at_risk);
        let is_harmless = matches!(&holder.kind, Kind::Mount(it)
            if it.survives_unmount.is_some() && it.namespace.is_none() && !it.at_risk);
        if passes_on && !holder.held_by.is_empty() {
            collect(&holder.held_by, found);
        } else if !is_harmless {
            let advice = advice::on_risk(holder);
            let sentence =
                |topic| Some(advice.iter().find(|it| it.topic == topic)?.summary.clone());
            // JSON lacks what tells the kinds of an unexplained holder apart.
            let why = sentence(Topic::Why).filter(|_| holder.cause != Some(Cause::Unexplained));
            let summaries = among(std::slice::from_ref(holder)).into_iter();
            found.extend(summaries.map(|summary| Culprit {
                user: user(holder, &summary),
                holder: summary,
                is_at_risk,
                why: why.clone(),
                fix: sentence(Topic::ForGood),
            }));
        }
    }
}

fn user<'a>(holder: &'a Holder, summary: &HolderSummary) -> Option<&'a Process> {
    holder.walk().find_map(|it| match &it.kind {
        Kind::Process(it) if Some(it.pid) == summary.pid && it.via != Via::Member => Some(it),
        _ => None,
    })
}

//! Who is to blame in a report, each with its own reason and its own lasting fix.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::summary::among;
use super::{HolderSummary, advice};
use crate::report::{Holder, Kind, Process, Via};
use crate::volume::volume_path;
use crate::{Bind, Cause, Report, State, text};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Culprit {
    pub holder: HolderSummary,
    /// Its process in words, if that holds by a reference of its own and not as a namespace's member.
    pub user: Option<String>,
    /// Whether it holds nothing up yet.
    pub is_at_risk: bool,
    pub why: Option<String>,
    pub fix: Option<String>,
    /// The bind that brought its copy in, if that does not receive the node's unmounts.
    #[serde(default)]
    pub private_bind: Option<Bind>,
}

/// By the few numbers that tell nearly all apart.
impl Hash for Culprit {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.holder.pid, self.holder.mount_namespace, &self.user).hash(state);
    }
}

/// Those of many reports, each once: in a drain, the same few hold every volume.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Culprits {
    all: Vec<Culprit>,
    #[serde(skip)]
    places: FxHashMap<Culprit, usize>,
}

/// All that a summary needs of one report's holders.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Blame {
    /// By their places among the [`Culprits`].
    pub culprits: Vec<usize>,
    /// Whether the report leaves out some of those that hold it.
    pub is_cut: bool,
    /// Whether any mount is outside a volume's directory.
    pub has_other_paths: bool,
    /// Whether another device is built on it.
    #[serde(default)]
    pub has_devices_above: bool,
}

impl Culprits {
    pub fn blame(&mut self, report: &Report) -> Blame {
        let place = |culprit| {
            *self.places.entry(culprit).or_insert_with_key(|culprit| {
                self.all.push(culprit.clone());
                self.all.len() - 1
            })
        };
        let mounts = report.all_holders().filter_map(|it| match &it.kind {
            Kind::Mount(mount) => Some(mount),
            _ => None,
        });
        let mut paths: Vec<_> = mounts
            .flat_map(|it| it.path.iter().chain(&it.other_paths))
            .collect();
        paths.dedup();
        Blame {
            culprits: culprits(report).into_iter().map(place).collect(),
            has_devices_above: report
                .holders
                .iter()
                .any(|it| matches!(it.kind, Kind::Device(_))),
            is_cut: report.omitted_holders() > 0,
            has_other_paths: paths.iter().any(|it| volume_path(&it.to_bytes()).is_none()),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Culprit> {
        self.all.iter()
    }

    /// Each with its holder in words.
    pub fn named(&self) -> Vec<(&Culprit, String)> {
        let all = self.all.iter();
        all.map(|it| (it, it.holder.to_string())).collect()
    }
}

impl Blame {
    /// Its own among [`Culprits::named`].
    pub fn pick<'a, T>(&'a self, all: &'a [T]) -> impl Iterator<Item = &'a T> {
        self.culprits.iter().filter_map(|&place| all.get(place))
    }
}

/// The holders of what is only broken are its victims, so that has none.
fn culprits(report: &Report) -> Vec<Culprit> {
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

fn collect(holders: &[Holder], found: &mut Vec<Culprit>) {
    let (mut last, mut why, mut fix) = (None, None, None);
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
            let grounds = advice::grounds(holder);
            if grounds.is_none() || grounds != last {
                // JSON lacks what tells the kinds of an unexplained holder apart.
                why = advice::why(holder).filter(|_| holder.cause != Some(Cause::Unexplained));
                (fix, last) = (advice::for_good(holder), grounds);
            }
            let summaries = among(std::slice::from_ref(holder)).into_iter();
            found.extend(summaries.map(|summary| Culprit {
                user: user(holder, &summary).map(|it| text::holders::process(it, 0, None)),
                holder: summary,
                is_at_risk,
                why: why.clone(),
                fix: fix.clone(),
                private_bind: private_bind(holder).cloned(),
            }));
        }
    }
}

fn private_bind(holder: &Holder) -> Option<&Bind> {
    match (&holder.kind, holder.cause?) {
        (Kind::Mount(mount), Cause::PrivateCopy) if !mount.own => {
            mount.carrier.as_ref().filter(|bind| !bind.receives())
        }
        _ => None,
    }
}

fn user<'a>(holder: &'a Holder, summary: &HolderSummary) -> Option<&'a Process> {
    holder.walk().find_map(|it| match &it.kind {
        Kind::Process(it) if Some(it.pid) == summary.pid && it.via != Via::Member => Some(it),
        _ => None,
    })
}

//! What failed unmounts add to a report: a mount is blocked once root's unmount has failed twice,
//! and while something is still in its way.

use super::{Detail, HolderSummary, is_risky_path, paths, summarise};
use crate::history::FailedUnmount;
use crate::report::{self, Report, Topic};
use crate::volume::{owner, volume_path};
use crate::{Basis, Cause, MountId, ObjectId, Pid, Snapshot, State};

const MAX_MOUNTS: usize = 10;
const MAX_HOLDERS: usize = 50;

/// The first few, for a report on a mount.
pub fn pids_in_the_way(report: &Report) -> Vec<Pid> {
    let holders = summarise(report).into_iter();
    holders.filter_map(|it| it.pid).take(MAX_HOLDERS).collect()
}

/// Has a report on a whole filesystem advise only on these mounts of it. Other pods may use it
/// too, and must not be ended for these.
pub(super) fn narrow_advice(report: &mut Report, mounts: &[Report]) {
    let mut lasting = std::mem::take(&mut report.advice);
    lasting.retain(|it| it.topic == Topic::ForGood);
    for advice in mounts.iter().flat_map(|it| &it.advice).chain(&lasting) {
        if !report.advice.contains(advice) {
            report.advice.push(advice.clone());
        }
    }
    report.advice.sort_by_key(|it| it.topic);
}

impl Snapshot {
    /// For the report on that mount.
    pub(super) fn add_failed_unmount(
        &self,
        report: &mut Report,
        filesystem: ObjectId,
        id: MountId,
    ) {
        let failure = self.history.failed_unmounts.iter().find(|it| {
            (it.filesystem, it.id) == (filesystem, id)
                && it.is_of(report.name(), &pids_in_the_way(report))
                && self.clock.boot < it.expiry()
        });
        let Some(failure) = failure.filter(|_| report.state == State::InUse) else {
            return;
        };
        let holders = summarise(report).into_iter().map(|it| HolderSummary {
            cause: it.cause.or(Some(Cause::NodeMount)),
            ..it
        });
        report.failed_unmounts.push(report::FailedUnmount {
            path: failure.path.clone(),
            count: failure.count,
            first: self.actor(&failure.first),
            last: self.actor(&failure.last),
            waiting: failure.waiting.clone(),
            holders: holders.take(MAX_HOLDERS).collect(),
            held_by: Vec::new(),
            omitted: 0,
        });
        report.failures = failure.count;
        report.failing_since = Some(self.clock.at(failure.first.time));
        if failure.is_repeated() {
            (report.state, report.basis) = (State::Blocked, Basis::Observed);
        }
    }

    /// For the report on something that has several mounts. Returns the reports on those that are blocked.
    pub(super) fn add_failed_unmounts(
        &self,
        report: &mut Report,
        detail: Detail,
        is_its_own: impl Fn(&FailedUnmount) -> bool,
    ) -> Vec<Report> {
        let own = self.history.repeated_unmounts().filter(|it| is_its_own(it));
        let mounts = own.filter_map(|it| paths::of_mount(self, it.filesystem, it.id, detail));
        let blocked: Vec<_> = mounts
            .filter(|it| it.state == State::Blocked)
            .take(MAX_MOUNTS)
            .collect();
        for mount in &blocked {
            let with_tree = |it: &report::FailedUnmount| report::FailedUnmount {
                held_by: mount.holders.clone(),
                omitted: mount.omitted,
                ..it.clone()
            };
            report
                .failed_unmounts
                .extend(mount.failed_unmounts.iter().map(with_tree));
        }
        let is_whole = !matches!(report.subject, report::Subject::Directory { .. });
        let is_worse = report.device.is_some() && report.state >= State::Leaked;
        let has_other_mounts =
            |it: &FailedUnmount| self.census.node.mounts_of(it.filesystem).len() > blocked.len();
        let is_partial = |it| is_its_own(it) && (it.waiting.is_some() || has_other_mounts(it));
        report.narrowed = is_whole
            && !is_worse
            && !blocked.is_empty()
            && self.history.repeated_unmounts().any(is_partial);
        if report.narrowed {
            narrow_advice(report, &blocked);
        }
        blocked
    }

    /// Whether a report is on a mount for which somebody is paged: a volume's, or any in the
    /// directory of a pod or an allocation.
    pub fn is_on_volume_mount(&self, report: &Report) -> bool {
        let path = report.name().to_bytes();
        report.volume.is_some()
            || owner(&path).is_some()
            || volume_path(&path).is_some()
            || is_risky_path(&path, &self.volume_directories)
    }
}

//! What `busymount list` has: a row for each volume and each multipath map.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::report::{Fault, FaultKind, Subject};
use crate::{Check, Gap, Printable, Report, State, Volume};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct List {
    pub rows: Vec<Row>,
    /// Why a row, or its trouble, may be missing.
    pub gaps: BTreeSet<Gap>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Row {
    /// What `why` takes for it: a device's name, or the number of a filesystem that is on none.
    pub name: Printable,
    /// A device's type, or else the filesystem's.
    #[serde(rename = "type")]
    pub kind: Printable,
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<Volume>,
    /// The disks below a multipath map.
    pub paths: Vec<Printable>,
    /// Where the node has it mounted.
    pub mount_points: Vec<Printable>,
    pub faults: BTreeSet<FaultKind>,
}

impl Row {
    fn is_subject_of(&self, report: &Report) -> bool {
        match &report.subject {
            Subject::Mount { path, .. } => self.mount_points.contains(path),
            subject => *subject.name() == self.name,
        }
    }

    fn take_in(&mut self, report: &Report) {
        let is_subject = self.is_subject_of(report);
        // A filesystem is blocked with any of its mounts, and may be many volumes.
        let is_anothers =
            matches!(report.subject, Subject::Filesystem(_)) && report.state == State::Blocked;
        if is_subject && !is_anothers {
            self.state = self.state.max(report.state);
            self.volume = self.volume.take().or_else(|| report.volume.clone());
        }
        // A device's report has the faults of those below it. A clone's names its source.
        let is_own = |it: &&Fault| {
            is_subject
                || it.kind != FaultKind::DuplicateUuid && it.device.as_ref() == Some(&self.name)
        };
        let faults: Vec<_> = report
            .faults
            .iter()
            .filter(is_own)
            .map(|it| it.kind)
            .collect();
        self.faults.extend(faults);
    }
}

impl List {
    /// Gives each row the state and the faults that a check of everything has for it, and puts
    /// the worst first.
    pub fn new(mut rows: Vec<Row>, check: &Check) -> Self {
        for row in &mut rows {
            check.reports().for_each(|report| row.take_in(report));
        }
        rows.sort_by(|a, b| {
            (b.state, !b.faults.is_empty(), &a.name).cmp(&(a.state, !a.faults.is_empty(), &b.name))
        });
        Self {
            rows,
            gaps: check.gaps().clone(),
        }
    }
}

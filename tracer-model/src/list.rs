//! What `busymount list` has: a row for each volume and each multipath map.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::report::{FaultKind, Subject};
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
}

impl List {
    /// Gives each row the worst state that a check of everything has for it, and its faults.
    pub fn new(mut rows: Vec<Row>, check: &Check) -> Self {
        for report in check.reports() {
            for row in &mut rows {
                let is_subject = row.is_subject_of(report);
                // A filesystem is blocked with one of its mounts, and may be many volumes.
                if is_subject
                    && (report.state != State::Blocked
                        || report.subject.filesystem().is_none()
                        || report
                            .failed_unmounts
                            .iter()
                            .any(|it| row.mount_points.contains(&it.path)))
                {
                    row.state = row.state.max(report.state);
                }
                if is_subject && row.volume.is_none() {
                    row.volume.clone_from(&report.volume);
                }
                let faults = (report.faults.iter()).filter(|it| {
                    is_subject
                        || it.kind != FaultKind::DuplicateUuid
                            && it.device.as_ref() == Some(&row.name)
                });
                row.faults
                    .extend(faults.map(|it| it.kind).collect::<Vec<_>>());
            }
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

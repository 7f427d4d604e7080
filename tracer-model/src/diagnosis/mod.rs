//! From a snapshot to a report: state, holders, causes and advice.
//!
//! | File | Decides |
//! |---|---|
//! | `state` | whether a device is in use, at risk, leaked or blocked |
//! | `leak` | whether a filesystem is left behind, and on what basis |
//! | `inference` | with no history, whether a mount is a copy or a workload's own |
//! | `tree`, `mounts` | the tree of holders |
//! | `unmount` | what stops the unmount of a mount |
//! | `paths` | the reports on a mount, a directory and a file |
//! | `failed_unmounts` | whether a mount is blocked |
//! | `shared` | which volumes of one export a report is about |
//! | `fixes` | which workload to fix |
//! | `faults` | what is broken |
//! | `copies` | how a mount came into a namespace, and why it stayed |
//! | `history` | which of history's records are about the objects in the census |
//! | `advice` | what to do |
//! | `culprits` | whom a summary of many reports blames |

mod advice;
pub(crate) mod copies;
mod culprits;
mod failed_unmounts;
mod faults;
mod fixes;
mod history;
pub(crate) mod inference;
mod leak;
mod mounts;
mod paths;
mod shared;
mod shown;
mod state;
mod summary;
mod tree;
mod unmount;

use serde::{Deserialize, Serialize};

pub use self::advice::OTHER_NODE_WARNING;
use self::advice::Remedy;
pub(crate) use self::culprits::{Blame, Culprit, Culprits};
pub use self::failed_unmounts::pids_in_the_way;
use self::faults::Faults;
pub use self::faults::storms;
pub use self::fixes::{Fix, HostPath};
pub(crate) use self::shown::shown_mounts;
pub use self::shown::shown_tasks;
pub use self::state::{Assessment, assess, assess_filesystem, is_persistent_path, is_risky_path};
pub(crate) use self::summary::RiskyNamespace;
pub use self::summary::{HolderSummary, namespace_holder, summarise};
use self::tree::Builder;
use crate::census::{Device, Location};
use crate::report::{self, Report, State};
use crate::{Basis, ObjectId, Snapshot, Subject, plan, printable};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Detail {
    /// Like mounts grouped, and a bounded number of entries.
    #[default]
    Grouped,
    /// Every mount and process, each on its own.
    All,
    /// As `Grouped`, for a summary. That names no mount's maker, and has its own words on why a
    /// device is held and on the lasting fix.
    Steps,
}

/// `None` if the census did not find the subject.
pub fn diagnose(snapshot: &Snapshot, subject: Subject, detail: Detail) -> Option<Report> {
    match subject {
        Subject::Device(key) => Some(of_device(
            snapshot,
            snapshot.census.devices.get(&key)?,
            detail,
        )),
        Subject::Filesystem(id) => of_filesystem(snapshot, id, detail),
        Subject::Mount { filesystem, id } => paths::of_mount(snapshot, filesystem, id, detail),
        Subject::Directory(location) => paths::of_directory(snapshot, location, detail),
        Subject::File(location) => paths::of_file(snapshot, location, detail),
    }
}

/// What reports on all subjects have in common.
fn blank(snapshot: &Snapshot, subject: report::Subject, state: State, detail: Detail) -> Report {
    let (clock, gaps) = (snapshot.clock, snapshot.all_gaps());
    Report {
        schema: report::SCHEMA,
        subject,
        device: None,
        volume: None,
        mount_path: None,
        state,
        basis: Basis::Proven,
        complete: gaps.is_empty(),
        gaps: gaps.iter().map(|gap| printable(gap.to_string())).collect(),
        time: clock.at(clock.boot),
        faults: Vec::new(),
        holders: Vec::new(),
        omitted: 0,
        afterwards: Vec::new(),
        mounts_below: Vec::new(),
        failed_unmounts: Vec::new(),
        attempts: Vec::new(),
        failures: 0,
        failing_since: None,
        history_since: snapshot.history.since.map(|time| clock.at(time)),
        history: Vec::new(),
        advice: Vec::new(),
        leaked_above: None,
        narrowed: false,
        unabridged: detail == Detail::All,
    }
}

fn of_device(snapshot: &Snapshot, device: &Device, detail: Detail) -> Report {
    let (census, assessment) = (&snapshot.census, assess(snapshot, device));
    let (holders, omitted) = Builder::new(snapshot, detail).openers(device);
    let past = snapshot.history.devices.get(&device.info.key.number);
    let leak = census
        .stack(device)
        .into_iter()
        .find(|device| snapshot.verdict_on(device).is_leak);
    let subject = report::Subject::Device {
        name: device.info.name.clone(),
    };
    let mut report = Report {
        device: Some(device.into()),
        volume: snapshot.volume_of(device),
        mount_path: (census.filesystems_on_stack(device).next())
            .and_then(|(id, _)| snapshot.mount_path(id)),
        basis: assessment.basis,
        holders,
        omitted,
        attempts: past.map(|past| snapshot.attempts(past)).unwrap_or_default(),
        failures: past.map_or(0, |past| past.failures),
        failing_since: past
            .and_then(|past| past.first_failure)
            .map(|time| snapshot.clock.at(time)),
        leaked_above: leak
            .filter(|upper| upper.info.key != device.info.key)
            .map(|upper| upper.info.name.clone()),
        ..blank(snapshot, subject, assessment.state(), detail)
    };
    report.history = snapshot.entries(device, &report);
    let faults = Faults::of_device(snapshot, device);
    let remedy = Remedy {
        name: device.info.name.clone(),
        device: Some(&device.info),
        releasable: leak.is_some() && plan::would_free(snapshot, Subject::Device(device.info.key)),
        is_doubtful: assessment.is_doubtful,
        explains: detail != Detail::Steps,
    };
    report.advice = advice::of(&report, &remedy, &faults);
    report.faults = faults.found;
    let filesystems = census.filesystem_ids_on_stack(device);
    snapshot.add_failed_unmounts(&mut report, detail, |it| {
        filesystems.contains(&it.filesystem)
    });
    report
}

fn of_filesystem(snapshot: &Snapshot, id: ObjectId, detail: Detail) -> Option<Report> {
    let subject = snapshot.describe(Subject::Filesystem(id))?;
    if let Some(device) = snapshot.census.device_of(id) {
        return Some(Report {
            subject,
            ..of_device(snapshot, device, detail)
        });
    }
    let verdict = snapshot.verdict_on_filesystem(id, snapshot.census.filesystems.get(&id)?);
    let state = State::worst([
        (State::InUse, true),
        (State::AtRisk, !snapshot.risky_copies(id).is_empty()),
        (State::Leaked, verdict.is_leak),
    ]);
    let (mut builder, strangers) = (Builder::new(snapshot, detail), snapshot.strangers(id));
    let holder = if verdict.is_leak && !strangers.is_empty() {
        builder.part_of_filesystem(id, |it| !strangers.contains(&it))
    } else {
        builder.filesystem(id)
    };
    let mut report = Report {
        holders: vec![holder],
        volume: snapshot.volume_of_filesystem(id),
        mount_path: snapshot.mount_path(id),
        basis: verdict.basis,
        ..blank(snapshot, subject, state, detail)
    };
    let faults = Faults::of_filesystem(snapshot, id);
    let releasable = verdict.is_leak && plan::would_free(snapshot, Subject::Filesystem(id));
    let remedy = Remedy {
        name: report.name().clone(),
        device: None,
        releasable,
        is_doubtful: verdict.is_doubtful,
        explains: detail != Detail::Steps,
    };
    report.advice = advice::of(&report, &remedy, &faults);
    report.faults = faults.found;
    let mut in_trouble = snapshot.narrow_to_stale_mounts(&mut report, id, detail);
    if let Some(past) = snapshot.history.filesystems.get(&id) {
        report.history = snapshot.entries_of([past], &report);
    }
    let blocked = snapshot.add_failed_unmounts(&mut report, detail, |it| it.filesystem == id);
    if !blocked.is_empty() {
        (report.state, report.basis) = (State::Blocked, Basis::Observed);
        if !in_trouble.is_empty() {
            in_trouble.extend(blocked);
            failed_unmounts::narrow_advice(&mut report, &in_trouble);
        }
    }
    Some(report)
}

impl Snapshot {
    /// The subject by the names that an operator knows. `None` if the census did not find it.
    pub fn describe(&self, subject: Subject) -> Option<report::Subject> {
        let (census, table) = (&self.census, &self.census.mounts);
        let name = |id| {
            let found = census.filesystems.get(&id)?;
            Some(report::FilesystemName {
                filesystem: printable(found.device.to_string()),
                fs_type: found.fs_type.clone(),
                source: self.common_source(id, found),
            })
        };
        let path = |location: Location| {
            table.get(location.mount)?;
            table.dentries.get(&location.dentry)?;
            Some(table.path_of(location).printable())
        };
        Some(match subject {
            Subject::Device(key) => report::Subject::Device {
                name: census.devices.get(&key)?.info.name.clone(),
            },
            Subject::Filesystem(id) => report::Subject::Filesystem(name(id)?),
            Subject::Mount { filesystem, id } => report::Subject::Mount {
                path: table.path(census.mount_by_id(filesystem, id)?).printable(),
                mount_id: id,
                of: name(filesystem)?,
            },
            Subject::Directory(location) => report::Subject::Directory {
                path: path(location)?,
                on: table.path(location.mount).printable(),
            },
            Subject::File(location) => report::Subject::File {
                path: path(location)?,
            },
        })
    }
}

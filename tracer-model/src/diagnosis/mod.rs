//! From a snapshot to a report: state, holders, causes and advice.
//!
//! | File | Decides |
//! |---|---|
//! | `state` | whether a device is in use, at risk, leaked or blocked |
//! | `leak` | whether a filesystem is left behind, and on what basis |
//! | `inference` | with no history, whether a mount is a copy or a workload's own |
//! | `tree`, `mounts` | the tree of holders |
//! | `copies` | how a mount came into a namespace, and why it stayed |
//! | `history` | which of history's records are about the objects in the census |
//! | `advice` | what to do |

mod advice;
pub(crate) mod copies;
mod history;
pub(crate) mod inference;
mod leak;
mod mounts;
mod shown;
mod state;
mod summary;
mod tree;

use serde::{Deserialize, Serialize};

pub(crate) use self::shown::shown_mounts;
pub use self::shown::shown_tasks;
pub use self::state::{Assessment, assess, is_risky_path};
pub(crate) use self::summary::RiskyNamespace;
pub use self::summary::{HolderSummary, namespace_holder, summarise};
use self::tree::Builder;
use crate::census::Device;
use crate::report::{self, Report, State};
use crate::{Basis, MountId, ObjectId, Snapshot, Subject, plan, printable, propagation};

const MAX_MOUNTS_BELOW: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Detail {
    /// Like mounts grouped, and a bounded number of entries.
    #[default]
    Grouped,
    /// Every mount and process, each on its own.
    All,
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
        Subject::Mount { filesystem, id } => of_mount(snapshot, filesystem, id, detail),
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
        holders: Vec::new(),
        omitted: 0,
        mounts_below: Vec::new(),
        attempts: Vec::new(),
        failures: 0,
        failing_since: None,
        history_since: snapshot.history.since.map(|time| clock.at(time)),
        history: Vec::new(),
        advice: Vec::new(),
        leaked_above: None,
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
        mount_path: snapshot.mount_path(device),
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
    let releasable = leak.is_some() && plan::would_free(snapshot, device);
    let steps = if assessment.is_doubtful {
        advice::in_doubt(&device.info, releasable)
    } else {
        advice::steps(&report, &device.info, releasable)
    };
    report.advice = advice::of(&report, &device.info, census.health(device), steps);
    report
}

fn of_filesystem(snapshot: &Snapshot, id: ObjectId, detail: Detail) -> Option<Report> {
    let filesystem = snapshot.census.filesystems.get(&id)?;
    let subject = report::Subject::Filesystem {
        filesystem: printable(filesystem.device.to_string()),
        fs_type: filesystem.fs_type.clone(),
    };
    let verdict = snapshot.verdict_on_filesystem(id, filesystem);
    let state = State::worst([
        (State::InUse, true),
        (State::AtRisk, !snapshot.risky_copies(id).is_empty()),
        (State::Leaked, verdict.is_leak),
    ]);
    let mut report = Report {
        holders: vec![Builder::new(snapshot, detail).filesystem(id)],
        basis: verdict.basis,
        ..blank(snapshot, subject, state, detail)
    };
    report.advice = advice::on_causes(&report);
    Some(report)
}

/// Its holders are whoever uses it, or a copy to which its unmount would propagate.
fn of_mount(
    snapshot: &Snapshot,
    filesystem: ObjectId,
    mount_id: MountId,
    detail: Detail,
) -> Option<Report> {
    let (census, table) = (&snapshot.census, &snapshot.census.mounts);
    let mounts = &census.filesystems.get(&filesystem)?.mounts;
    let mount = census.mount_by_id(mounts, mount_id)?;
    let references = propagation::reached(table, mount, mounts)
        .flat_map(|reached| census.references_to(crate::census::Target::Mount(reached)));
    let (holders, omitted) = Builder::new(snapshot, detail).users(references.collect(), None);
    let below = table.children_of(mount).iter().take(MAX_MOUNTS_BELOW);
    let subject = report::Subject::Mount {
        path: table.path(mount).printable(),
        mount_id,
    };
    Some(Report {
        holders,
        omitted,
        mounts_below: below.map(|&child| table.path(child).printable()).collect(),
        ..blank(snapshot, subject, State::InUse, detail)
    })
}

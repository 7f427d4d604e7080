//! One spell of a device or a filesystem being stuck, as the log and `busymount history` tell it.

mod log;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::log::{EpisodeKey, EpisodeLog};
use crate::diagnosis::{HolderSummary, summarise};
use crate::report::{Actor, Advice, Device, FailedUnmount, FilesystemName, HistoryKind, Topic};
use crate::{Basis, Cause, Printable, Report, State, Volume, Workload};

const MAX_HOLDERS: usize = 20;
const MAX_FORMER_NAMES: usize = 8;
const MAX_MOMENTS: usize = 24;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Episode {
    /// Shared by its `stuck` and `resolved` records in the log.
    pub id: Printable,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<Device>,
    /// For an episode of failed unmounts, or of a leak with no device.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filesystem: Option<FilesystemName>,
    /// The pods and allocations that waited for an unmount.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<Arc<Workload>>,
    /// What the map was called before it was renamed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<Printable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<Volume>,
    /// Where the node had it mounted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mount_path: Option<Printable>,
    /// The worst that it came to.
    pub state: State,
    pub basis: Basis,
    pub started: Timestamp,
    /// `None` while it lasts.
    pub ended: Option<Timestamp>,
    pub outcome: Option<Ending>,
    pub duration_seconds: f64,
    /// Whether it may have lasted longer: no agent saw its start, or its end.
    pub at_least: bool,
    /// How many removals failed, or a filesystem's unmounts.
    pub attempts: u32,
    /// All that held it at some time.
    pub holders: Vec<HolderSummary>,
    /// Oldest first.
    pub timeline: Vec<Moment>,
    /// Why it happened, and the lasting fix. The steps that would have freed it are left out: by
    /// now their pids may be others'.
    pub advice: Vec<Advice>,
    /// The task in which the filesystem ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released: Option<Actor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Ending {
    /// Its holders let go.
    Freed,
    /// It is gone.
    Removed,
    /// It is held in the ordinary way again, or nobody has tried to remove it for a while.
    InUse,
    /// The node has been started again since an agent last saw it.
    Rebooted,
    /// The state file that had it open could be read only after the next agent had started.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub event: Happened,
    #[serde(flatten)]
    pub actor: Actor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Happened {
    /// The first failed removal that is still known.
    RemovalFailed,
    /// The latest.
    RemovalFailedAgain,
    UnmountFailed,
    UnmountFailedAgain,
    #[serde(untagged)]
    ToFilesystem(HistoryKind),
}

impl Episode {
    pub fn new(id: Printable, report: &Report, at_least: bool) -> Self {
        Self {
            id,
            device: report.device.clone(),
            filesystem: report.subject.filesystem().cloned(),
            waiting: Vec::new(),
            former_names: Vec::new(),
            volume: None,
            mount_path: None,
            state: State::Leaked,
            basis: report.basis,
            started: report.time,
            ended: None,
            outcome: None,
            duration_seconds: 0.0,
            at_least,
            attempts: 0,
            holders: Vec::new(),
            timeline: Vec::new(),
            advice: Vec::new(),
            released: None,
        }
    }

    /// What `why` takes for it.
    pub fn name(&self) -> &str {
        match (&self.filesystem, &self.device) {
            (Some(name), _) => &name.filesystem,
            (None, Some(device)) => &device.name,
            (None, None) => "",
        }
    }

    pub fn duration(&self) -> Duration {
        Duration::try_from_secs_f64(self.duration_seconds).unwrap_or_default()
    }

    /// Takes in a report on the device while it is stuck.
    fn go_on(&mut self, report: &Report) {
        if let Some((known, device)) = self.device.as_mut().zip(report.device.as_ref()) {
            let former = std::mem::replace(known, device.clone()).name;
            if former != device.name && self.former_names.len() < MAX_FORMER_NAMES {
                self.former_names.push(former);
            }
        }
        self.volume = report.volume.clone().or(self.volume.take());
        self.mount_path = report.mount_path.clone().or(self.mount_path.take());
        if report.state >= self.state {
            (self.state, self.basis) = (report.state, report.basis);
        }
        let unmount = report
            .failed_unmounts
            .first()
            .filter(|_| self.filesystem.is_some());
        if let Some(unmount) = unmount {
            self.note_unmounts(unmount);
        }
        let holders = unmount.map_or_else(|| summarise(report), |it| it.holders.clone());
        // Every filesystem is written out as it ends. That is no holder until a removal fails on it.
        let is_ending = |holder: &HolderSummary| holder.cause == Some(Cause::StuckUnmount);
        if self.holders.is_empty()
            || report.failures > self.attempts
            || !holders.iter().any(is_ending)
        {
            self.note_holders(holders, report);
        }
        self.attempts = self.attempts.max(report.failures);
        self.note_events(report);
    }

    fn note_unmounts(&mut self, unmount: &FailedUnmount) {
        self.mount_path = Some(unmount.path.clone());
        if let Some(waiting) = &unmount.waiting {
            let ids = |it: &Workload| (it.pod_uid.clone(), it.allocation.clone());
            self.waiting.retain(|known| ids(known) != ids(waiting));
            self.waiting.truncate(MAX_HOLDERS - 1);
            self.waiting.push(waiting.clone());
        }
        self.note(Happened::UnmountFailed, &unmount.first);
        self.timeline
            .retain(|it| it.event != Happened::UnmountFailedAgain);
        self.note(Happened::UnmountFailedAgain, &unmount.last);
    }

    fn note_holders(&mut self, holders: Vec<HolderSummary>, report: &Report) {
        let has_fewer = holders.len() < self.holders.len();
        for holder in holders {
            // The same process, whose name may have been read only now.
            let place =
                |it: &HolderSummary| (it.cause, it.mount_namespace, it.pid, it.device.clone());
            match self
                .holders
                .iter()
                .position(|known| place(known) == place(&holder))
            {
                Some(index) if report.complete => self.holders[index] = holder,
                None if self.holders.len() < MAX_HOLDERS => self.holders.push(holder),
                _ => {}
            }
        }
        // As holders let go, reports advise on ever fewer of them.
        let advice = report
            .advice
            .iter()
            .filter(|it| matches!(it.topic, Topic::Why | Topic::ForGood));
        let advice: Vec<_> = advice.cloned().collect();
        if advice.len() >= self.advice.len() + usize::from(has_fewer) {
            self.advice = advice;
        }
    }

    fn note_events(&mut self, report: &Report) {
        for entry in &report.history {
            self.note(Happened::ToFilesystem(entry.event), &entry.actor);
        }
        let failed = report
            .attempts
            .iter()
            .filter(|attempt| attempt.cause.is_none());
        let since = report.failing_since.unwrap_or(Timestamp::MAX);
        let mut failed = failed.filter(|attempt| attempt.actor.time >= since);
        let has_first = self
            .timeline
            .iter()
            .any(|it| it.event == Happened::RemovalFailed);
        if let Some(first) = failed.next().filter(|_| !has_first) {
            self.note(Happened::RemovalFailed, &first.actor);
        }
        if let Some(last) = failed.next_back() {
            self.timeline
                .retain(|it| it.event != Happened::RemovalFailedAgain);
            self.note(Happened::RemovalFailedAgain, &last.actor);
        }
        self.timeline.sort_by_key(|moment| moment.actor.time);
    }

    fn note(&mut self, event: Happened, actor: &Actor) {
        let is_known = |known: &Moment| (known.event, known.actor.pid) == (event, actor.pid);
        // Only copies come without end.
        let is_copy = event == Happened::ToFilesystem(HistoryKind::Copied);
        let has_room = self.timeline.len()
            < if is_copy {
                MAX_MOMENTS / 2
            } else {
                MAX_MOMENTS
            };
        if has_room && !self.timeline.iter().any(is_known) {
            self.timeline.push(Moment {
                event,
                actor: actor.clone(),
            });
        }
    }
}

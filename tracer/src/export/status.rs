//! What the agent last found. A scrape reads this, and so never waits for a census.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use jiff::Timestamp;

use crate::census::DeviceInfo;
use crate::diagnosis::{HolderSummary, State};
use crate::history::Tool;
use crate::identity::Volume;
use crate::kernel::ProbeStatus;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    /// Whether the probes are attached and the first census is done.
    pub up: bool,
    /// Why it cannot trace.
    pub problem: Option<String>,
    pub probes: Arc<[ProbeStatus]>,
    pub counts: Counts,
    pub census: Option<LastCensus>,
    pub devices: Arc<Devices>,
    pub largest_namespace: u32,
    pub mount_limit: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub flushes: BTreeMap<Tool, u64>,
    pub flush_failures: BTreeMap<Tool, u64>,
    pub unmounts: u64,
    pub unmount_failures: u64,
    pub namespaces: u64,
    pub lost: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LastCensus {
    pub time: Timestamp,
    pub took: Duration,
    pub complete: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Devices {
    pub by_state: BTreeMap<State, usize>,
    pub stuck: Vec<Stuck>,
    /// Each workload that puts volumes at risk, and how many; the worst first.
    pub at_risk: Vec<(HolderLabels, usize)>,
}

/// A device that is blocked, or has been leaked for longer than the grace.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stuck {
    pub info: Arc<DeviceInfo>,
    pub blocked: bool,
    pub leaked: bool,
    pub since: Timestamp,
    pub failures: u32,
    /// The stuck device above or below whose alert speaks for this one too.
    pub parent: Option<String>,
    pub volume: Option<Volume>,
    pub holders: Vec<HolderSummary>,
}

/// A holder as labels tell it: without its pid, so that a restart of a process makes no new series.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct HolderLabels {
    pub workload: String,
    pub namespace: String,
    pub pod: String,
    pub container: String,
    pub unit: String,
    pub job: String,
    pub task: String,
    pub command: String,
}

impl From<&HolderSummary> for HolderLabels {
    fn from(culprit: &HolderSummary) -> Self {
        let text = |name: Option<&str>| name.unwrap_or_default().to_owned();
        let unknown = crate::identity::Workload::default();
        let workload = culprit.workload.as_deref().unwrap_or(&unknown);
        let pinned = || {
            culprit
                .mount_namespace
                .map(|_| "pinned namespace".to_owned())
        };
        let family = workload
            .family()
            .or_else(|| culprit.command.clone())
            .or_else(|| culprit.device.clone());
        Self {
            workload: family.or_else(pinned).unwrap_or_default(),
            namespace: text(workload.namespace.as_deref()),
            pod: text(workload.pod.as_deref().or(workload.pod_uid.as_deref())),
            container: text(workload.container_name()),
            unit: text(workload.unit.as_deref()),
            job: text(workload.job.as_deref()),
            task: text(workload.task.as_deref()),
            command: text(culprit.command.as_deref()),
        }
    }
}

/// Where the agent posts its status. The lock is held only to swap a pointer.
#[derive(Default)]
pub struct SharedStatus {
    status: Mutex<Arc<Status>>,
    changed: Condvar,
}

impl SharedStatus {
    pub fn read(&self) -> Arc<Status> {
        self.status
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    pub fn post(&self, status: Status) {
        *self.status.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(status);
        self.changed.notify_all();
    }

    /// Waits until there is another status than `seen`, or for `timeout`.
    pub fn wait(&self, seen: &Arc<Status>, timeout: Duration) {
        let status = self.status.lock().unwrap_or_else(PoisonError::into_inner);
        drop(
            self.changed
                .wait_timeout_while(status, timeout, |status| Arc::ptr_eq(status, seen)),
        );
    }
}

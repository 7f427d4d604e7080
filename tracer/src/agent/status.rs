//! What the agent last found. A scrape reads this, and so never waits for a census.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use tracer_model::diagnosis::{Fix, HolderSummary, HostPath};
use tracer_model::history::Tool;
use tracer_model::report::FilesystemName;
use tracer_model::state::FaultLabels;
use tracer_model::{DeviceInfo, Printable, State, Volume, Workload};

use crate::kernel::{Probe, ProbeStatus};

/// The most series for the holders of one device or filesystem.
pub(super) const MAX_HOLDERS: usize = 50;

/// Keeps those that may get a series, and returns how many others there were.
pub(super) fn cut_holders(holders: &mut Vec<HolderSummary>) -> usize {
    holders.drain(holders.len().min(MAX_HOLDERS)..).count()
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    /// Whether the probes are attached and the first census is done.
    pub up: bool,
    /// Why it cannot trace.
    pub problem: Option<String>,
    /// Whether the worker has stopped answering, which only a new process can cure.
    pub hung: bool,
    /// Why its state is not being saved.
    pub state_problem: Option<Printable>,
    pub probes: Arc<[ProbeStatus]>,
    pub counts: Counts,
    pub census: Option<LastCensus>,
    pub devices: Arc<Devices>,
    pub filesystems: Arc<Filesystems>,
    pub faults: Arc<[Fault]>,
    pub faults_omitted: usize,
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
    /// The copies that a release has unmounted, by whether it was automatic.
    pub released: BTreeMap<bool, u64>,
    pub lost: u64,
    pub skipped: BTreeMap<Probe, u64>,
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
    /// Those that only an inference calls leaked. They count as in use.
    pub maybe_leaked: Vec<Arc<DeviceInfo>>,
    /// Each workload that puts volumes at risk, and how many; the worst first.
    pub at_risk: Vec<(HolderLabels, usize)>,
    /// For those workloads.
    pub fixes: BTreeSet<FixLabels>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Filesystems {
    pub stuck: Vec<StuckFilesystem>,
    /// As for devices, of the volumes that are on none.
    pub at_risk: Vec<(HolderLabels, usize)>,
    pub fixes: BTreeSet<FixLabels>,
}

/// One with a volume's mount that is blocked, or a volume on no device that has been leaked for
/// longer than the grace.
#[derive(Clone, Debug, PartialEq)]
pub struct StuckFilesystem {
    pub name: FilesystemName,
    pub state: State,
    pub since: Timestamp,
    pub at_least: bool,
    pub failures: u32,
    pub volume: Option<Volume>,
    pub wwid: Option<Printable>,
    pub holders: Vec<HolderSummary>,
    pub omitted_holders: usize,
    pub waiting: Vec<Arc<Workload>>,
    pub fixes: BTreeSet<FixLabels>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub labels: FaultLabels,
    /// For the log alone: it has paths.
    pub summary: String,
    pub volume: Option<Volume>,
    pub wwid: Option<Printable>,
}

/// A container whose mount of the host must be fixed, the same for its replicas.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FixLabels {
    pub namespace: String,
    pub workload: String,
    pub container: String,
    pub host_path: HostPath,
}

impl From<Fix> for FixLabels {
    fn from(fix: Fix) -> Self {
        let HolderLabels {
            namespace,
            workload,
            container,
            ..
        } = (&fix.holder).into();
        Self {
            namespace,
            workload,
            container,
            host_path: fix.host_path,
        }
    }
}

/// A device that is blocked, or has been leaked for longer than the grace.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stuck {
    pub info: Arc<DeviceInfo>,
    pub blocked: bool,
    pub leaked: bool,
    pub since: Timestamp,
    /// Whether it may have been stuck for longer.
    pub at_least: bool,
    pub failures: u32,
    /// The stuck device above or below whose alert covers this one too.
    pub parent: Option<Printable>,
    pub volume: Option<Volume>,
    pub holders: Arc<[HolderSummary]>,
    pub omitted_holders: usize,
    pub fixes: Arc<BTreeSet<FixLabels>>,
}

impl Stuck {
    pub(super) fn share_with(&mut self, other: &Self) {
        if self.holders == other.holders {
            self.holders = other.holders.clone();
        }
        if self.fixes == other.fixes {
            self.fixes = other.fixes.clone();
        }
    }

    pub fn state(&self) -> State {
        State::worst([(State::Leaked, self.leaked), (State::Blocked, self.blocked)])
    }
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
    fn from(holder: &HolderSummary) -> Self {
        let text = |name: Option<&str>| name.unwrap_or_default().to_owned();
        let unknown = Workload::default();
        let workload = holder.workload.as_deref().unwrap_or(&unknown);
        let pinned = || {
            holder
                .mount_namespace
                .map(|_| "pinned namespace".to_owned())
        };
        let family = workload
            .family()
            .or_else(|| holder.command.as_deref().map(str::to_owned))
            .or_else(|| holder.device.as_deref().map(str::to_owned));
        Self {
            workload: family.or_else(pinned).unwrap_or_default(),
            namespace: text(workload.namespace.as_deref()),
            pod: text(workload.pod.as_deref().or(workload.pod_uid.as_deref())),
            container: text(workload.container_name()),
            unit: text(workload.unit.as_deref()),
            job: text(workload.job.as_deref()),
            task: text(workload.task.as_deref()),
            command: text(holder.command.as_deref()),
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

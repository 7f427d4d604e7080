//! The names in a snapshot, all looked up within one deadline.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tracer_model::diagnosis::shown_tasks;
use tracer_model::history::{Actor, Cgroups};
use tracer_model::{Clock, Detail, Gap, Pid, Snapshot, Volume, Workload, report, volume};

use super::Collector;
use super::census::{cgroups_of, is_still_in_cgroups};
use super::identity::Identifier;

/// How long the look-ups for one census may take in all.
const PATIENCE: Duration = Duration::from_millis(800);

pub(super) struct Names {
    identifier: Identifier,
    /// Only the look-ups use it up: a slow census must not cost the names.
    time_left: Duration,
}

impl Names {
    pub fn new(node_root: PathBuf) -> Self {
        Self {
            identifier: Identifier::new(node_root),
            time_left: PATIENCE,
        }
    }

    /// Begins the look-ups for a new census.
    pub fn start(&mut self) {
        self.time_left = PATIENCE;
        self.take_gaps();
    }

    fn take_gaps(&mut self) -> Vec<Gap> {
        let late = self.identifier.take_late().then_some(Gap::NamesLate);
        let unreadable = self
            .identifier
            .take_unreadable()
            .then_some(Gap::NamesUnreadable);
        late.into_iter().chain(unreadable).collect()
    }

    /// The volume at these paths, and whether its files have said all that they can.
    pub fn volume(&mut self, paths: &[Vec<u8>]) -> (Option<Volume>, bool) {
        let volume = self.look_up(|identifier, deadline| identifier.volume(paths, deadline));
        let is_named = volume.as_ref().is_some_and(Volume::is_fully_named);
        (volume, !self.identifier.take_unread_volume() || is_named)
    }

    fn workload(&mut self, cgroups: &Cgroups) -> Option<Arc<Workload>> {
        self.look_up(|identifier, deadline| identifier.workload(cgroups, deadline))
    }

    fn look_up<T>(&mut self, look: impl FnOnce(&mut Identifier, Instant) -> T) -> T {
        let deadline = Instant::now() + self.time_left;
        let found = look(&mut self.identifier, deadline);
        self.time_left = deadline.saturating_duration_since(Instant::now());
        found
    }
}

impl Collector {
    /// Completes a snapshot of the last census: holders first, then whoever history has.
    pub fn name(&mut self, mut snapshot: Snapshot, detail: Detail) -> Snapshot {
        let mut tasks = shown_tasks(&snapshot.census, detail);
        let pids = self
            .kernel
            .innermost_pids(&tasks.iter().map(|task| task.id).collect::<Vec<_>>());
        let inits = tasks
            .iter()
            .zip(pids)
            .filter(|(_, pid)| matches!(pid, Some((_, Pid(1)))));
        snapshot.init_processes = inits.map(|(task, _)| task.pid).collect();

        tasks.sort_by_key(|task| (task.cgroups, task.pid));
        for tasks in tasks.chunk_by(|a, b| a.cgroups == b.cgroups) {
            let (set, pid) = (tasks[0].cgroups, tasks[0].pid.0);
            let cgroups = cgroups_of(&self.kernel, set, None);
            if !tasks
                .iter()
                .any(|task| is_still_in_cgroups(&self.kernel, task))
            {
                tracing::debug!(
                    pid,
                    "a holder has no name: it has left its cgroups since the census"
                );
                snapshot.gaps.insert(Gap::HolderLeft);
                snapshot.left_cgroups.insert(set);
            } else if let Some(workload) = self.names.workload(&cgroups) {
                snapshot.workloads.insert(set, workload);
            } else {
                tracing::debug!(
                    pid,
                    "a holder has no name: it is in no unit, container or task"
                );
            }
        }
        // From another pid namespace the runtimes' files seem to be absent.
        let is_container = |workload: &Arc<Workload>| workload.container_id.is_some();
        if snapshot.workloads.values().any(is_container) && !self.kernel.shares_pids_with_node() {
            tracing::debug!("containers have no names: this is not the node's pid namespace");
            snapshot.gaps.insert(Gap::NamesUnreadable);
        }
        let mut known = FxHashMap::default();
        snapshot.history.for_each_actor(|actor| {
            let workload = known
                .entry(actor.cgroups.clone())
                .or_insert_with(|| self.names.workload(&actor.cgroups));
            actor.workload.clone_from(workload);
        });
        snapshot.history.forget_cgroups();

        let devices = snapshot.census.devices.values();
        snapshot.volumes = devices
            .filter_map(|device| Some((device.info.key, self.volume_of(&device.info)?.clone())))
            .collect();
        self.name_mounts(&mut snapshot);
        snapshot.gaps.extend(self.names.take_gaps());
        snapshot.gaps.extend(self.kernel.take_layout_gap());
        if (snapshot.census.devices.keys()).any(|key| self.learnt.unread.contains_key(key)) {
            snapshot.gaps.insert(Gap::VolumeName);
        }

        snapshot
            .volume_directories
            .clone_from(&self.settings.volume_directories);
        snapshot
    }

    /// The pod or allocation that waits for the unmount of `path`.
    pub fn name_owner(&mut self, path: &[u8]) -> Option<Arc<Workload>> {
        let ids = volume::owner(path)?;
        self.names.start();
        Some(
            self.names
                .look_up(|identifier, deadline| identifier.owner(ids, deadline)),
        )
    }

    /// One actor, for a log record or a line of `trace`.
    pub fn name_actor(&mut self, actor: &Actor, clock: Clock) -> report::Actor {
        self.names.start();
        report::Actor {
            workload: self.names.workload(&actor.cgroups),
            ..report::Actor::new(actor, clock)
        }
    }
}

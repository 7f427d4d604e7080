//! All that is known of some subjects at one moment, as plain data.
//!
//! Everything that a [`Snapshot`] reaches is part of the [stored format](file). A field that is
//! added needs a default, and one that is renamed needs an alias.

mod agent_history;
pub mod file;
mod lookup;
mod mount_identity;
mod mount_points;
pub(crate) mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::mount_identity::MountIdentity;
use self::stored::{entries, workloads};
use crate::census::{Census, Device, Task};
use crate::history::History;
use crate::{
    BootTime, Clock, Detail, DeviceKey, Gap, ObjectId, Pid, Printable, Subject, Volume, Workload,
};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub source: Source,
    pub clock: Clock,
    /// What it was taken of. The census also has whatever holds these.
    pub subjects: Vec<Subject>,
    /// Whether the subjects are all the node's devices that may be in trouble.
    pub whole_node: bool,
    /// Whether they are also all else that `check --all` looks at. An older snapshot has devices alone.
    #[serde(default)]
    pub has_others: bool,
    /// The words by which subjects were asked for. Some, such as a link, mean nothing elsewhere.
    #[serde(with = "entries")]
    pub asked_as: BTreeMap<Printable, DeviceKey>,
    /// The same for the subjects that are no devices.
    #[serde(default, with = "entries")]
    pub others_asked_as: BTreeMap<Printable, Subject>,
    /// Those besides the census's own.
    pub gaps: BTreeSet<Gap>,
    /// Directories whose mounts count as volumes, besides kubelet's and Nomad's.
    pub volume_directories: Vec<Printable>,
    /// `None` without an agent.
    pub grace: Option<Grace>,
    #[serde(with = "entries")]
    pub volumes: BTreeMap<DeviceKey, Volume>,
    /// Of the mounts of filesystems that are on no device. Several volumes can share one of those.
    #[serde(default, with = "entries")]
    pub mount_volumes: BTreeMap<ObjectId, Volume>,
    /// By `css_set`, for the tasks that a report can show.
    #[serde(with = "workloads")]
    pub workloads: BTreeMap<ObjectId, Arc<Workload>>,
    /// Those of them that are first in a pid namespace, and so ignore signals by default.
    pub init_processes: BTreeSet<Pid>,
    pub history: History,
    /// The copies on which an agent's history, taken a moment earlier, has nothing reliable.
    #[serde(skip)]
    pub unknown_to_agent: BTreeSet<ObjectId>,
    /// The sets of cgroups that [`Gap::HolderLeft`] is about. A file does not say.
    #[serde(skip)]
    pub left_cgroups: BTreeSet<ObjectId>,
    pub census: Census,
    /// Worked out on first use.
    #[serde(skip)]
    pub mount_points: mount_points::MountPoints,
}

/// Where a snapshot was taken, and by what.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Source {
    pub node: Printable,
    pub kernel: Printable,
    pub architecture: Printable,
    /// Its version.
    pub busymount: Printable,
}

/// How long a leak must last before the agent exports it, and since when it has seen each.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Grace {
    pub length: Duration,
    #[serde(with = "entries")]
    pub leaked_since: BTreeMap<DeviceKey, BootTime>,
}

impl Snapshot {
    /// A census with what history has on it. It has no names yet.
    pub fn new(
        subjects: Vec<Subject>,
        census: Census,
        history: &History,
        clock: Clock,
        detail: Detail,
    ) -> Self {
        let mut history = history.excerpt(&census, detail);
        history.learn(&census, clock.boot);
        Self {
            clock,
            subjects,
            history,
            census,
            ..Self::default()
        }
    }

    pub fn all_gaps(&self) -> BTreeSet<Gap> {
        &self.census.gaps | &self.gaps
    }

    /// Whether a name is missing that a later try may read.
    pub fn lacks_names(&self) -> bool {
        self.gaps.iter().any(|gap| gap.is_of_names())
    }

    /// The subjects that are devices.
    pub fn devices(&self) -> impl Iterator<Item = DeviceKey> {
        self.subjects.iter().filter_map(|subject| subject.device())
    }

    pub fn workload_of(&self, task: &Task) -> Option<Arc<Workload>> {
        self.workloads.get(&task.cgroups).cloned()
    }

    /// The volume of a filesystem on no device, if all its mounts that have a name agree.
    pub(crate) fn volume_of_filesystem(&self, id: ObjectId) -> Option<Volume> {
        let mounts = self.census.filesystems.get(&id)?.mounts.iter();
        let named: Vec<_> = mounts.filter_map(|it| self.mount_volumes.get(it)).collect();
        let known = self
            .history
            .filesystems
            .get(&id)
            .and_then(|it| it.volume.as_ref());
        Volume::common_to(named.iter().copied().chain(known)).or_else(|| Volume::common_to(named))
    }

    /// The first volume in a stack: a multipath map's may be on its partition or its crypt device.
    pub(crate) fn volume_of(&self, device: &Device) -> Option<Volume> {
        let of = |device: &Device| self.volumes.get(&device.info.key);
        let mut volumes = self.census.stack(device).into_iter().filter_map(of);
        let first = volumes.next()?;
        // A disk under many volumes, as LVM has them, is none of them.
        (of(device).is_some() || volumes.all(|other| other == first)).then(|| first.clone())
    }
}

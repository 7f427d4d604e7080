//! The plan of a release: which copies to unmount, or why none may be.
//!
//! `why` works out the same plan, and advises `release` only if it would free the device.

mod at_risk;
mod disk_check;
mod hazards;
mod held;
mod refusal;
mod release;
mod route;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use at_risk::{automatic, surviving_copies};
pub(crate) use disk_check::writes_as_it_ends;
pub use disk_check::{DiskCheck, DiskFormat, DiskResult};
pub use held::Held;
pub use refusal::{Reason, Refusal};
pub use release::{Action, Outcome, Release, StepResult};
pub use route::Route;

use crate::census::Census;
use crate::snapshot::MountIdentity;
use crate::volume::volume_path;
use crate::{
    Basis, DeviceNumber, Gap, MountId, NamespaceInode, ObjectId, Printable, RawPath, Snapshot,
    Subject, Workload,
};

/// A release is for a stuck volume, not for a mount storm.
pub const MAX_STEPS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// To remove every mount of what the node has unmounted, which ends its filesystems.
    Free,
    /// To remove the copies that will outlive the node's mount, while that still stands.
    AtRisk,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// Each mount before the one that it hangs from.
    pub steps: Vec<Step>,
    /// If there is any, nothing is done.
    pub refusals: Vec<Refusal>,
    /// One for each filesystem that will write to the device as it ends.
    pub disk_checks: Vec<DiskCheck>,
    /// Whether something other than copies holds the device too.
    pub other_holders: bool,
    /// Whether a step outside a volume directory is only inferred to remove a copy.
    pub is_doubtful: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Step {
    pub path: Printable,
    pub mount_id: MountId,
    pub namespace: NamespaceInode,
    pub basis: Basis,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Printable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<Arc<Workload>>,
    #[serde(skip)]
    pub order: Order,
    #[serde(skip)]
    pub filesystem: ObjectId,
    #[serde(skip)]
    pub namespace_serial: u64,
    #[serde(skip)]
    identity: MountIdentity,
}

/// What the helper needs to find one mount and know it again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub route: Route,
    pub path: Vec<u8>,
    pub id: MountId,
    /// The id that is never reused, where the kernel has one.
    pub unique_id: Option<u64>,
    /// The filesystem's device, where `stat` gives it. It tells a reused id from the original.
    pub device: Option<DeviceNumber>,
    /// Whether it lies under an earlier step's mount, and cannot be checked until that has gone.
    pub buried: bool,
    /// What must still stand, if this unmount is to end no filesystem.
    pub node_mount: Option<NodeMount>,
}

/// A namespace of the node, and a filesystem that it has mounted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeMount {
    pub route: Route,
    pub device: DeviceNumber,
}

impl Step {
    /// Whether a mount of a later census is this one's.
    fn is(&self, census: &Census, mount: ObjectId) -> bool {
        let namespace = census.namespace_of(mount);
        namespace.is_some_and(|(_, found)| found.serial == self.namespace_serial)
            && census.mounts.get(mount).map(|found| found.id) == Some(self.mount_id)
    }

    /// Whether a later census shows that its mount is no more.
    pub fn is_gone_in(&self, census: &Census) -> bool {
        let filesystem = census.filesystems.get(&self.filesystem);
        let mut mounts = filesystem.into_iter().flat_map(|found| &found.mounts);
        census.gaps.is_empty() && !mounts.any(|&mount| self.is(census, mount))
    }

    /// Whether both are of one mount. Removing a copy at risk ends no filesystem, so its like will do.
    fn is_same_as(&self, earlier: &Self, goal: Goal) -> bool {
        match goal {
            Goal::Free => self.identity.is(&earlier.identity),
            Goal::AtRisk => self.identity.is_like(&earlier.identity),
        }
    }
}

/// A gap refuses it.
pub fn plan(snapshot: &Snapshot, held: Held, goal: Goal) -> Plan {
    match goal {
        Goal::Free => snapshot.plan_to_free(held, &snapshot.gaps_about(&held.mounts())),
        Goal::AtRisk => snapshot.plan_at_risk(held, |_| true),
    }
}

/// Whether to advise `release`. That looks the names up again, so a gap in them does not count.
pub(crate) fn would_free(snapshot: &Snapshot, subject: Subject) -> bool {
    Held::of(&snapshot.census, subject).is_some_and(|held| {
        let mut gaps = snapshot.census.gaps.clone();
        gaps.extend(snapshot.gaps.get(&Gap::KernelLayout));
        let mounts = held.mounts();
        if held.is_free()
            || held.has_other_holders()
            || mounts.is_empty()
            || snapshot.reason_against_all(held, &mounts, &gaps).is_some()
        {
            return false;
        }
        let hazards = hazards::Hazards::new(snapshot, &mounts, Goal::Free);
        let table = &snapshot.census.mounts;
        let placed: Vec<_> = mounts.iter().map(|&it| (table.path(it), it)).collect();
        // Most pods have the node's root at the same path.
        placed.chunk_by(|a, b| a.0 == b.0).all(|alike| {
            let (path, shown) = (&alike[0].0, alike[0].0.printable());
            let is_volume = volume_path(&path.bytes).is_some();
            alike.iter().all(|&(_, mount)| {
                hazards.of(mount, is_volume).is_none()
                    && !snapshot.is_asked_for(mount, &shown, is_volume)
                    && snapshot.can_reach(mount, path)
            })
        })
    })
}

impl Snapshot {
    /// A name that is missing may be that of a workload which declared one of these mounts.
    fn gaps_about(&self, mounts: &[ObjectId]) -> BTreeSet<Gap> {
        let mut gaps = self.all_gaps();
        gaps.remove(&Gap::VolumeName);
        // Each step has its own basis, which takes that into account.
        gaps.remove(&Gap::HistoryFull);
        // Where pods come and go, some holder of some other copy has always just left.
        if !self.left_cgroups.is_empty() && !mounts.iter().any(|&it| self.has_lost_a_holder(it)) {
            gaps.remove(&Gap::HolderLeft);
        }
        if (mounts.iter()).any(|mount| self.unknown_to_agent.contains(mount)) {
            gaps.insert(Gap::AgentOutOfStep);
        }
        gaps
    }

    /// Whether a task of the mount's namespace has left before it could be named.
    fn has_lost_a_holder(&self, mount: ObjectId) -> bool {
        let namespace = self.census.namespace_of(mount).into_iter();
        let mut tasks = namespace.flat_map(|(id, _)| self.census.tasks_of(id));
        tasks.any(|task| self.left_cgroups.contains(&task.cgroups))
    }

    fn plan_to_free(&self, held: Held, gaps: &BTreeSet<Gap>) -> Plan {
        let (census, mounts) = (&self.census, held.mounts());
        let written = held.device().filter(|device| !census.is_cut_off(device));
        let mut plan = Plan {
            disk_checks: written
                .map(|it| DiskCheck::needed_for(census, it))
                .unwrap_or_default(),
            other_holders: held.has_other_holders(),
            ..Plan::default()
        };
        if held.is_free() {
            return plan;
        }
        match self.reason_against_all(held, &mounts, gaps) {
            Some(Reason::Incomplete) => plan.refusals.push(Refusal::incomplete(gaps)),
            Some(Reason::NoPaths)
                if held
                    .device()
                    .is_some_and(|it| census.returned_as(it).is_some()) =>
            {
                plan.refusals.push(Refusal::returned());
            }
            Some(reason) => plan.refusals.push(Refusal::new(reason)),
            None => self.add_steps(&mut plan, mounts, Goal::Free),
        }
        plan
    }

    /// Why none of these mounts, which are all that it has, may be unmounted to free it.
    fn reason_against_all(
        &self,
        held: Held,
        mounts: &[ObjectId],
        gaps: &BTreeSet<Gap>,
    ) -> Option<Reason> {
        match held.sickness() {
            _ if held.is_on_node() => Some(Reason::NodeMounted),
            Some(reason) => Some(reason),
            None if held.filesystems().any(|(_, found)| found.frozen) => Some(Reason::Frozen),
            None if mounts.is_empty() && self.census.gaps.is_empty() => Some(Reason::NoCopies),
            None if mounts.len() > MAX_STEPS => Some(Reason::TooMany),
            None if !gaps.is_empty() || self.census.covers_unknown => Some(Reason::Incomplete),
            None => None,
        }
    }

    /// Whether the runtime lists, or may list, a bind at the mount's path.
    fn is_asked_for(&self, mount: ObjectId, path: &Printable, is_volume: bool) -> bool {
        let task =
            (self.census.attached_to(mount)).and_then(|(id, _)| self.census.first_task_of(id));
        task.and_then(|task| self.workloads.get(&task.cgroups))
            .is_some_and(|workload| {
                workload.declares(path) || workload.has_unknown_binds() && !is_volume
            })
    }

    /// Whether [`Self::step`] would give one that frees it.
    fn can_reach(&self, mount: ObjectId, path: &RawPath) -> bool {
        let namespace = self.census.attached_to(mount);
        !path.cut && namespace.is_some_and(|(id, _)| Route::exists(&self.census, id))
    }

    fn add_steps(&self, plan: &mut Plan, mut mounts: Vec<ObjectId>, goal: Goal) {
        let census = &self.census;
        mounts.sort_by_cached_key(|&mount| {
            let namespace = census
                .namespace_of(mount)
                .map(|(_, namespace)| namespace.serial);
            (
                namespace,
                std::cmp::Reverse(census.mounts.lineage(mount).count()),
                census.mounts.get(mount).map(|found| found.id),
            )
        });
        let hazards = hazards::Hazards::new(self, &mounts, goal);
        for &mount in &mounts {
            let basis = hazards.basis(mount);
            plan.is_doubtful |= basis == Basis::Inferred && !self.may_go_on_inference(mount);
            let step = self.step(mount, basis, goal);
            let path = census.mounts.path(mount);
            let (is_volume, path) = (volume_path(&path.bytes).is_some(), path.printable());
            let declared = (step.is_some() && self.is_asked_for(mount, &path, is_volume))
                .then_some(Reason::OwnVolume);
            let reason = hazards
                .of(mount, is_volume)
                .or(declared)
                .or(step.is_none().then_some(Reason::Unreachable));
            if let Some(reason) = reason {
                let namespace = census.attached_to(mount);
                let path = namespace.map(|_| path);
                plan.refusals.push(Refusal {
                    path,
                    namespace: namespace.map(|(_, found)| found.inode),
                    ..Refusal::new(reason)
                });
            }
            plan.steps.extend(step);
        }
    }

    fn step(&self, id: ObjectId, basis: Basis, goal: Goal) -> Option<Step> {
        let table = &self.census.mounts;
        let mount = table.get(id)?;
        let (at, namespace) = self.census.attached_to(id)?;
        let task = self.census.first_task_of(at);
        let path = table.path(id);
        let is_buried = |(at, _): (ObjectId, _)| {
            table.children_of(at).iter().any(|&child| {
                table.covers_parent(child)
                    && table.lineage(id).all(|(ancestor, _)| ancestor != child)
            })
        };
        Some(Step {
            path: path.printable(),
            mount_id: mount.id,
            namespace: namespace.inode,
            basis,
            command: task.map(|task| task.command.clone()),
            workload: task.and_then(|task| self.workload_of(task)),
            order: Order {
                route: Route::to(&self.census, at)?,
                path: path.whole()?,
                id: mount.id,
                unique_id: mount.unique_id(),
                device: Some(self.census.filesystems.get(&mount.filesystem)?.device)
                    .filter(|device| device.major != 0),
                buried: table
                    .lineage(id)
                    .take_while(|(_, found)| found.filesystem == mount.filesystem)
                    .any(is_buried),
                node_mount: match goal {
                    Goal::Free => None,
                    Goal::AtRisk => Some(self.node_mount_of(id)?),
                },
            },
            filesystem: mount.filesystem,
            namespace_serial: namespace.serial,
            identity: self.identity(id)?,
        })
    }
}

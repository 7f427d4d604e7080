//! The plan of a release: which copies to unmount, or why none may be.
//!
//! `why` works out the same plan, and advises `release` only if it would free the device.

mod hazards;
mod refusal;
mod release;
mod route;

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

pub use refusal::{Reason, Refusal};
pub use release::{Action, Outcome, Release, StepResult};
pub use route::Route;

use crate::census::{Device, Health, Target};
use crate::volume::volume_path;
use crate::{
    Basis, DeviceNumber, Gap, MountId, NamespaceInode, ObjectId, Printable, Snapshot, Workload,
};

/// A release is for a stuck volume, not for a mount storm.
pub const MAX_STEPS: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// Each mount before the one that it hangs from.
    pub steps: Vec<Step>,
    /// If there is any, nothing is done.
    pub refusals: Vec<Refusal>,
    /// Whether the last unmount will write to the device.
    pub writes: bool,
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
    /// The namespace's count of changes, so that plans differ if any of its mounts has.
    #[serde(skip)]
    changes: u64,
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
}

impl Plan {
    /// Whether both would unmount the same mounts, in namespaces that have not changed in between.
    pub fn does_the_same_as(&self, other: &Self) -> bool {
        let same = |(a, b): (&Step, &Step)| (&a.order, a.changes) == (&b.order, b.changes);
        self.refusals == other.refusals
            && self.steps.len() == other.steps.len()
            && self.steps.iter().zip(&other.steps).all(same)
    }
}

/// A gap refuses it: a name that is missing may be that of a workload which declared the mount.
pub fn plan(snapshot: &Snapshot, device: &Device) -> Plan {
    let mut gaps = snapshot.all_gaps();
    gaps.remove(&Gap::VolumeName);
    snapshot.plan(device, &gaps)
}

/// Whether to advise `release`. That looks the names up again, so a gap in them does not count.
pub(crate) fn would_free(snapshot: &Snapshot, device: &Device) -> bool {
    let plan = snapshot.plan(device, &snapshot.census.gaps);
    plan.refusals.is_empty() && !plan.steps.is_empty() && !plan.other_holders
}

impl Snapshot {
    fn mounts_on(&self, device: &Device) -> Vec<ObjectId> {
        let filesystems = self.census.filesystems_on_stack(device);
        let mounts = filesystems.flat_map(|(_, found)| &found.mounts);
        let mut seen = FxHashSet::default();
        mounts
            .copied()
            .filter(|&mount| seen.insert(mount))
            .collect()
    }

    fn plan(&self, device: &Device, gaps: &BTreeSet<Gap>) -> Plan {
        let (census, stack) = (&self.census, self.census.stack(device));
        let filesystems = || census.filesystems_on_stack(device).map(|(_, found)| found);
        let mut mounts = self.mounts_on(device);
        let mut plan = Plan {
            writes: filesystems().any(|found| !found.read_only),
            other_holders: stack.iter().any(|&held| {
                !census
                    .references_to(Target::Device(held.info.key))
                    .is_empty()
                    || held.swap_opens + census.unexplained_opens(held) > 0
                    || held
                        .filesystems
                        .iter()
                        .any(|&found| !census.references_to(Target::Filesystem(found)).is_empty())
            }),
            ..Plan::default()
        };
        if device.open_count == 0 {
            return plan;
        }
        let unwell = Some(census.health(device)).filter(|health| **health != Health::Usable);
        let whole = match unwell {
            _ if self.node_uses(device) => Some(Reason::NodeMounted),
            Some(Health::Suspended(_)) => Some(Reason::Suspended),
            Some(Health::NoPaths { .. }) => Some(Reason::NoPaths),
            Some(_) => Some(Reason::PathsUnknown),
            None if filesystems().any(|found| found.frozen) => Some(Reason::Frozen),
            None if mounts.is_empty() && census.gaps.is_empty() => Some(Reason::NoCopies),
            None if mounts.len() > MAX_STEPS => Some(Reason::TooMany),
            None if !gaps.is_empty() || census.covers_unknown => Some(Reason::Incomplete),
            None => None,
        };
        if let Some(reason) = whole {
            plan.refusals.push(match reason {
                Reason::Incomplete => Refusal::incomplete(gaps),
                _ => Refusal::new(reason),
            });
            return plan;
        }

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
        let hazards = hazards::Hazards::new(self, &mounts);
        for &mount in &mounts {
            let basis = hazards.basis(mount);
            plan.is_doubtful |= basis == Basis::Inferred && !self.is_in_volume_directory(mount);
            let step = self.step(mount, basis);
            let is_declared = |step: &Step| {
                step.workload.as_ref().is_some_and(|workload| {
                    workload.declares(&step.path)
                        || workload.has_unknown_binds() && volume_path(&step.order.path).is_none()
                })
            };
            let declared = step
                .as_ref()
                .is_some_and(is_declared)
                .then_some(Reason::OwnVolume);
            let reason = hazards
                .of(mount)
                .or(declared)
                .or(step.is_none().then_some(Reason::Unreachable));
            if let Some(reason) = reason {
                let namespace = census.attached_to(mount);
                let path = namespace.map(|_| census.mounts.path(mount).printable());
                plan.refusals.push(Refusal {
                    path,
                    namespace: namespace.map(|(_, found)| found.inode),
                    ..Refusal::new(reason)
                });
            }
            plan.steps.extend(step);
        }
        plan
    }

    fn step(&self, id: ObjectId, basis: Basis) -> Option<Step> {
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
                unique_id: (mount.serial != u64::from(mount.id.0)).then_some(mount.serial),
                device: Some(self.census.filesystems.get(&mount.filesystem)?.device)
                    .filter(|device| device.major != 0),
                buried: table
                    .lineage(id)
                    .take_while(|(_, found)| found.filesystem == mount.filesystem)
                    .any(is_buried),
            },
            changes: namespace.changes,
        })
    }
}

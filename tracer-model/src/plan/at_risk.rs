//! The plan for a volume that the node still has mounted. Removing a copy then ends no filesystem,
//! so it writes nothing, and the node's own unmount is the last.

use rustc_hash::FxHashSet;

use super::{Goal, Held, NodeMount, Plan, Reason, Refusal, Route, Step};
use crate::census::{Census, Device, Filesystem};
use crate::{Basis, ObjectId, Snapshot, Subject, propagation};

/// The mounts that stand where the node's own do, and that the node's unmount will not reach.
///
/// A workload's own volume is on a directory of its own, so neither it nor what is below it counts.
pub fn surviving_copies(census: &Census, id: ObjectId, filesystem: &Filesystem) -> Vec<ObjectId> {
    let directories: FxHashSet<_> = census.node_mountpoints(id).collect();
    let followers = propagation::followers(census, id, filesystem);
    let is_copy = |&mount: &ObjectId| {
        let lineage = census.mounts.lineage(mount);
        let mut lineage = lineage.take_while(|(_, found)| found.filesystem == id);
        !followers.contains(&mount)
            && census.is_attached(mount)
            && !census.is_on_node(mount)
            && lineage.all(|(_, found)| directories.contains(&found.mountpoint))
    };
    filesystem.mounts.iter().copied().filter(is_copy).collect()
}

impl Snapshot {
    fn copies_at_risk(&self, held: Held) -> Vec<ObjectId> {
        let census = &self.census;
        held.filesystems()
            .filter(|(_, found)| census.node_has_any(&found.mounts))
            .flat_map(|(id, found)| surviving_copies(census, id, found))
            .filter(|&copy| !self.is_being_built_from(copy))
            // A workload needs its /proc and its /run, and no flush waits for them.
            .filter(|&copy| held.device().is_some() || self.is_in_volume_directory(copy))
            .collect()
    }

    /// A runtime binds a container's own volumes from its copy of the node's mounts, and drops that
    /// copy as it changes root. Without it, the container would get the empty directory below.
    fn is_being_built_from(&self, copy: ObjectId) -> bool {
        let namespace = self.census.namespace_of(copy);
        let task = namespace.and_then(|(id, _)| self.census.first_task_of(id));
        let is_runtime = |name: &str| {
            name.starts_with("runc:[") || name.starts_with("youki:[") || name == "crun"
        };
        task.is_some_and(|task| is_runtime(&task.command)) && !self.is_in_container(copy)
    }

    /// For those of the copies at risk that are `wanted`.
    pub(super) fn plan_at_risk(&self, held: Held, wanted: impl Fn(ObjectId) -> bool) -> Plan {
        let mut mounts = self.copies_at_risk(held);
        mounts.retain(|&mount| wanted(mount));
        let mut plan = Plan::default();
        let gaps = self.gaps_about(&mounts);
        let refusal = if held.is_free() {
            return plan;
        } else if !held.is_on_node() && self.census.gaps.is_empty() {
            Some(Refusal::new(Reason::NodeUnmounted))
        } else if mounts.is_empty() && self.census.gaps.is_empty() {
            return plan;
        } else if mounts.len() > super::MAX_STEPS {
            Some(Refusal::new(Reason::TooMany))
        } else if !gaps.is_empty() || self.census.covers_unknown {
            Some(Refusal::incomplete(&gaps))
        } else {
            (!self.census.has_copies_at_risk).then(Refusal::older_snapshot)
        };
        match refusal {
            Some(refusal) => plan.refusals.push(refusal),
            None => self.add_steps(&mut plan, mounts, Goal::AtRisk),
        }
        plan
    }

    /// Where to see that the node has not let go of the copy's filesystem since.
    pub(super) fn node_mount_of(&self, copy: ObjectId) -> Option<NodeMount> {
        let census = &self.census;
        let id = census.mounts.get(copy)?.filesystem;
        let mut mounts = census.node.mounts_of(id).iter();
        Some(NodeMount {
            route: mounts.find_map(|&mount| Route::to(census, census.namespace_of(mount)?.0))?,
            device: census.filesystems.get(&id)?.device,
        })
    }
}

/// What the agent may do by itself: as much of the plan as is sure, in the namespaces that are
/// `wanted`, by their serials. The refusals are of the namespaces that are left out.
pub fn automatic(snapshot: &Snapshot, device: &Device, wanted: impl Fn(u64) -> bool) -> Plan {
    let Some(held) = Held::of(&snapshot.census, Subject::Device(device.info.key)) else {
        return Plan::default();
    };
    let (mut left_out, mut refusals) = (FxHashSet::default(), Vec::new());
    loop {
        let mut plan = snapshot.plan_at_risk(held, |mount| {
            let namespace = snapshot.census.namespace_of(mount);
            namespace.is_some_and(|(_, it)| wanted(it.serial) && !left_out.contains(&it.inode))
                && snapshot.is_in_volume_directory(mount)
        });
        let is_inferred = |step: &&Step| step.basis == Basis::Inferred;
        let inferred = plan.steps.iter().filter(is_inferred);
        let inferred = inferred.map(|step| Refusal::of_step(Reason::Inferred, step));
        let new: Vec<_> = plan.refusals.iter().cloned().chain(inferred).collect();
        // An unmount that is left might propagate to one that is left out, so all is planned again.
        let before = left_out.len();
        left_out.extend(new.iter().filter_map(|refusal| refusal.namespace));
        if !new.is_empty() {
            plan.steps.clear();
        }
        refusals.extend(new);
        if left_out.len() == before {
            return Plan { refusals, ..plan };
        }
    }
}

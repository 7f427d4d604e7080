//! Joining an agent's history to a census that another process took.
//!
//! `release` trusts only its own census, and only the agent knows which mounts a workload made for
//! itself. Their ids differ, so their mounts are matched by what both can see.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::Snapshot;
use crate::census::Mount;
use crate::history::{History, MountCreation};
use crate::{MountId, ObjectId};

/// A mount's id is reused. It is the same mount if nothing has changed in its namespace.
#[derive(PartialEq, Eq, Hash)]
struct SameMount {
    namespace_serial: u64,
    namespace_changes: u64,
    id: MountId,
}

/// The mounts that are in a namespace other than the node's, of the subjects' filesystems.
fn copies(snapshot: &Snapshot) -> impl Iterator<Item = (SameMount, (ObjectId, &Mount))> {
    let census = &snapshot.census;
    let on_devices = census
        .devices
        .values()
        .flat_map(|it| &it.filesystems)
        .copied();
    let filesystems = on_devices.chain(snapshot.subjects.iter().filter_map(|it| it.filesystem()));
    let mounts = filesystems
        .filter_map(|id| census.filesystems.get(&id))
        .flat_map(|it| &it.mounts);
    mounts
        .filter(|&&id| !census.is_on_node(id))
        .filter_map(|&id| {
            let (mount, (_, namespace)) = (census.mounts.get(id)?, census.attached_to(id)?);
            let same = SameMount {
                namespace_serial: namespace.serial,
                namespace_changes: namespace.changes,
                id: mount.id,
            };
            Some((same, (id, mount)))
        })
}

impl Snapshot {
    /// Takes over what the agent's snapshot says of the copies. One that it lacks is a gap in any
    /// plan that would remove it.
    pub fn adopt_history(&mut self, agents: &Self) {
        let known: FxHashMap<_, _> = copies(agents).collect();
        let mut history = History {
            since: agents.history.since,
            whole_since: agents.history.whole_since,
            namespaces: agents.history.namespaces.clone(),
            ..History::default()
        };
        let mut unknown = BTreeSet::new();
        for (same, (id, mount)) in copies(self) {
            let Some(&(their_id, theirs)) = known.get(&same) else {
                unknown.insert(id);
                continue;
            };
            if let Some(creation) = agents
                .history
                .mounts
                .get(&mount.id)
                .filter(|found| found.mount == their_id)
            {
                history.mounts.insert(
                    mount.id,
                    MountCreation {
                        mount: id,
                        ..creation.clone()
                    },
                );
            }
            if let Some(past) = agents.history.filesystems.get(&theirs.filesystem) {
                let own = history
                    .filesystems
                    .entry(mount.filesystem)
                    .or_insert_with(|| past.clone());
                let mut above = agents.census.mounts.directories(theirs.root);
                if above.any(|it| past.node_roots.contains(&it)) {
                    own.node_roots.push(mount.root);
                }
                for (own, &their) in own.node_mountpoints.iter_mut().zip(&past.node_mountpoints) {
                    if their == theirs.mountpoint {
                        *own = mount.mountpoint;
                    }
                }
            }
        }
        (self.history, self.unknown_to_agent) = (history, unknown);
        self.volume_directories
            .extend_from_slice(&agents.volume_directories);
    }
}

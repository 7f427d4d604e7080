//! Joining an agent's history to a census that another process took.
//!
//! `release` trusts only its own census, and only the agent knows which mounts a workload made for
//! itself. Their ids differ, so their mounts are matched by what both can see.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::{MountIdentity, Snapshot};
use crate::ObjectId;
use crate::census::Mount;
use crate::history::{History, MountCreation};

/// The mounts that are in a namespace other than the node's, of the subjects' filesystems.
fn copies(snapshot: &Snapshot) -> impl Iterator<Item = (MountIdentity, ObjectId, &Mount)> {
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
        .filter_map(|&id| Some((snapshot.identity(id)?, id, census.mounts.get(id)?)))
}

impl Snapshot {
    /// Takes over what the agent's snapshot says of the copies. One that it lacks is a gap in any
    /// plan that would remove it.
    pub fn adopt_history(&mut self, agents: &Self) {
        self.volume_directories
            .extend_from_slice(&agents.volume_directories);
        let known: FxHashMap<_, _> = copies(agents).map(|it| (it.0.key(), it)).collect();
        let mut history = History {
            since: agents.history.since,
            whole_since: agents.history.whole_since,
            namespaces: agents.history.namespaces.clone(),
            ..History::default()
        };
        let mut unknown = BTreeSet::new();
        for (identity, id, mount) in copies(self) {
            let same = known.get(&identity.key()).filter(|it| identity.is(&it.0));
            let Some(&(_, their_id, theirs)) = same else {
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
    }
}

//! Root's unmounts that the kernel has refused as busy.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Actor, History};
use crate::{BootTime, MountId, ObjectId, Pid, Printable, Subject, Workload};

const MAX_MOUNTS: usize = 1024;
/// A mount that nobody has tried to unmount for this long is in ordinary use again.
const KEPT_FOR: Duration = Duration::from_mins(15);

/// Those of one of the node's mounts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FailedUnmount {
    pub filesystem: ObjectId,
    pub id: MountId,
    pub path: Printable,
    /// The mount that was asked for. A CSI plugin unmounts a peer of the node's.
    pub through: MountId,
    pub count: u32,
    pub first: Actor,
    pub last: Actor,
    /// Some of the processes that were in its way at the last.
    #[serde(default)]
    pub holders: Vec<Pid>,
    /// Whether its unmount may have succeeded unseen since then: through another peer, or while no
    /// agent ran. Another mount would then have its path and its id.
    #[serde(default)]
    pub may_be_replaced: bool,
    /// The pod or allocation whose directory it is in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Arc<Workload>>,
}

impl FailedUnmount {
    pub fn subject(&self) -> Subject {
        Subject::Mount {
            filesystem: self.filesystem,
            id: self.id,
        }
    }

    /// One failure is often a process that is about to exit.
    pub fn is_repeated(&self) -> bool {
        self.count > 1
    }

    /// Whether it is of the mount that is at `path` now, with these processes in its way.
    pub fn is_of(&self, path: &Printable, holders: &[Pid]) -> bool {
        let has_same_holder = self.holders.is_empty() && holders.is_empty()
            || self.holders.iter().any(|it| holders.contains(it));
        self.path == *path && (!self.may_be_replaced || has_same_holder)
    }

    pub fn expiry(&self) -> BootTime {
        self.last.time + KEPT_FOR
    }
}

impl History {
    pub fn unmount_failed(&mut self, mut failure: FailedUnmount) {
        let all = &mut self.failed_unmounts;
        all.retain(|known| known.expiry() > failure.first.time);
        let earlier = all
            .extract_if(.., |known| known.subject() == failure.subject())
            .next();
        if let Some(earlier) = earlier.filter(|it| it.is_of(&failure.path, &failure.holders)) {
            failure.count = failure.count.saturating_add(earlier.count);
            failure.first = earlier.first;
            // kubelet deletes the files that have a pod's name while the pod still waits.
            failure.waiting = earlier
                .waiting
                .filter(|it| !it.lacks_name())
                .or(failure.waiting);
        }
        if all.len() < MAX_MOUNTS {
            all.push(failure);
        }
    }

    /// Whether a further mount's failure would go unrecorded.
    pub fn is_full_of_failed_unmounts(&self, now: BootTime) -> bool {
        let current = self.failed_unmounts.iter().filter(|it| it.expiry() > now);
        current.count() >= MAX_MOUNTS
    }

    pub fn unmount_succeeded(&mut self, filesystem: ObjectId, id: MountId) {
        (self.failed_unmounts)
            .retain(|it| it.filesystem != filesystem || it.id != id && it.through != id);
        for failure in &mut self.failed_unmounts {
            failure.may_be_replaced |= failure.filesystem == filesystem;
        }
    }

    /// For a mount that has gone, or has nothing in its way any more.
    pub fn forget_failed_unmount(&mut self, mount: Subject) {
        self.failed_unmounts.retain(|it| it.subject() != mount);
    }

    /// Those that are blocked if something is still in their way.
    pub fn repeated_unmounts(&self) -> impl Iterator<Item = &FailedUnmount> {
        self.failed_unmounts.iter().filter(|it| it.is_repeated())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure(minute: u64, path: &str) -> FailedUnmount {
        let actor = Actor {
            time: BootTime(0) + Duration::from_mins(minute),
            ..Actor::default()
        };
        FailedUnmount {
            filesystem: ObjectId(1),
            id: MountId(2),
            path: path.into(),
            through: MountId(3),
            count: 1,
            first: actor.clone(),
            last: actor,
            holders: Vec::new(),
            may_be_replaced: false,
            waiting: None,
        }
    }

    fn is_repeated(second: FailedUnmount, between: impl FnOnce(&mut History)) -> bool {
        let mut history = History::default();
        history.unmount_failed(failure(0, "/a"));
        between(&mut history);
        history.unmount_failed(second);
        history.repeated_unmounts().count() == 1
    }

    #[test]
    fn failures_add_up_only_for_one_mount_and_one_spell() {
        let succeeds = |id| move |it: &mut History| it.unmount_succeeded(ObjectId(1), MountId(id));
        assert!(is_repeated(failure(14, "/a"), succeeds(9)));
        assert!(!is_repeated(failure(15, "/a"), |_| {}));
        assert!(!is_repeated(failure(1, "/b"), |_| {}));
        assert!(!is_repeated(failure(1, "/a"), succeeds(2)));
        assert!(!is_repeated(failure(1, "/a"), succeeds(3)));
    }
}

//! Whether a filesystem has shut down, or has lost its server or daemon. It is never asked.

use std::time::Duration;

use tracer_model::census::{Failure, Filesystem, Reference, Referrer, Target, Via};

use super::Scope;
use super::superblocks::magic;
use super::walk::Walk;
use crate::kernel::{Address, Pointer, Silence};

/// Until then, a server or daemon is only slow.
pub(super) const UNRESPONSIVE_AFTER: Duration = Duration::from_secs(5);
/// The same for one that cannot be connected to.
const UNREACHABLE_AFTER: Duration = Duration::from_millis(500);
/// How many of a filesystem's mounts, the node's first, are looked at for waiters and stale roots.
const MAX_MOUNTS: usize = 4096;

impl Walk<'_> {
    /// Also records its daemon, and who waits for it.
    pub(super) fn find_failure(&mut self, address: Address, filesystem: &mut Filesystem) {
        let Some(&superblock) = self.context.superblocks.get(address) else {
            return;
        };
        let (kernel, census) = (self.context.kernel, &self.context.census);
        let mut mounts = filesystem.mounts.clone();
        mounts.sort_by_key(|&mount| !census.is_on_node(mount));
        mounts.truncate(MAX_MOUNTS);
        let shut_down = |flag: Option<bool>| flag?.then_some(Failure::ShutDown);
        filesystem.failure = match superblock.magic {
            _ if filesystem.dying || filesystem.unborn => None,
            magic::EXT4 => shut_down(kernel.is_ext4_shut_down(address)),
            magic::XFS => shut_down(kernel.is_xfs_shut_down(address)),
            // virtiofs has its daemon on another machine.
            magic::FUSE if filesystem.fs_type.starts_with("fuse") => self.of_fuse(address, &mounts),
            magic::NFS => {
                let roots = mounts
                    .iter()
                    .filter_map(|&it| Some(census.mounts.get(it)?.root));
                let mut roots: Vec<_> = roots.collect();
                roots.sort_unstable();
                roots.dedup();
                roots.retain(|&root| kernel.is_stale_on_nfs(root) == Some(true));
                filesystem.stale_roots = roots;
                self.of_nfs(address, &mounts)
            }
            _ if superblock.is_remote() => self.record_waiters(&mounts, &[]),
            _ => None,
        };
    }

    fn of_fuse(&mut self, address: Address, mounts: &[Address]) -> Option<Failure> {
        let kernel = self.context.kernel;
        // Finding the daemon takes a look at every open file.
        if kernel.is_fuse_connected(address) == Some(false) && self.context.scope == Scope::Faults {
            return Some(Failure::Disconnected);
        }
        self.record(Target::Connection(address), true);
        let daemons: Vec<_> = self.context.census.daemons_of(address).collect();
        let is_stopped =
            !daemons.is_empty() && daemons.iter().all(|it| self.context.is_stopped(it));
        // The last close of its descriptor ends the connection.
        if !kernel
            .is_fuse_connected(address)
            .unwrap_or(!daemons.is_empty())
        {
            return Some(Failure::Disconnected);
        }
        let by_waiters = self.record_waiters(mounts, &kernel.fuse_owners(address));
        is_stopped.then_some(Failure::Stopped).or(by_waiters)
    }

    fn of_nfs(&mut self, address: Address, mounts: &[Address]) -> Option<Failure> {
        let calls = self.context.kernel.nfs_calls(address);
        let by_waiters = self.record_waiters(mounts, &[]);
        let Some(calls) = calls else {
            return by_waiters;
        };
        overdue(calls).map(Failure::Unresponsive)
    }

    /// Returns the failure that the longest wait amounts to. `owners` are what a FUSE request of
    /// this filesystem points to.
    fn record_waiters(&mut self, mounts: &[Address], owners: &[Address]) -> Option<Failure> {
        let sleepers = self.context.sleepers(owners).filter(|it| !it.is_empty())?;
        // Whoever waits holds a mount, which rules out most of what an earlier call left on a stack.
        let counts = self.context.count_users(mounts)?;
        let held = mounts.iter().zip(counts).filter(|&(_, users)| users > 0);
        let held: Vec<_> = held.map(|(&mount, _)| mount).collect();
        self.expect_users_of(&held);
        for &mount in &held {
            self.record(Target::Mount(mount), true);
        }
        let (census, kernel) = (&mut self.context.census, self.context.kernel);
        let vfsmount = kernel.layout.mount_vfsmount;
        let mut longest = None;
        for sleeper in sleepers {
            let works_on = |&mount: &Address| {
                let files = census.references_to(Target::Mount(mount)).iter();
                let mut own = files.filter(|it| matches!(&it.referrer, Referrer::Task(task, _) if task.pid == sleeper.task.pid));
                // Of a process's many files, only the first are known.
                let has_any_file = || {
                    let words: Vec<_> = sleeper
                        .stack
                        .iter()
                        .copied()
                        .filter(|it| it.is_plausible())
                        .collect();
                    (kernel.pointers(&words, kernel.layout.file_vfsmount))
                        .contains(&mount.member(vfsmount))
                };
                sleeper.stack.contains(&mount.member(vfsmount))
                    || own
                        .any(|it| sleeper.stack.contains(&it.file) || it.more > 0 && has_any_file())
            };
            let mount = held.iter().copied().find(works_on);
            if mount.is_some() || sleeper.has_request {
                longest = longest.max(Some(sleeper.slept));
            }
            if let Some(mount) = mount {
                let waiter = Reference::by(Referrer::Task(sleeper.task, Via::Waiting));
                census.add_references(Target::Mount(mount), [waiter]);
            }
        }
        longest
            .filter(|&slept| slept >= UNRESPONSIVE_AFTER)
            .map(Failure::Unresponsive)
    }
}

/// The longest wait of the NFS calls that are more than slow.
pub(super) fn overdue(calls: Vec<Silence>) -> Option<Duration> {
    let limit = |call: &Silence| {
        if call.is_connected {
            UNRESPONSIVE_AFTER
        } else {
            UNREACHABLE_AFTER
        }
    };
    calls
        .into_iter()
        .filter(|call| call.length >= limit(call))
        .map(|call| call.length)
        .max()
}

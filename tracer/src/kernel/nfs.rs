//! What an NFS client knows of its server. No request is sent.

use std::time::Duration;

use rustix::time::{ClockId, clock_getres, clock_gettime};

use super::{Address, Kernel, Pointer};

/// `XPRT_CONNECTED` in <https://github.com/torvalds/linux/blob/v6.12/include/linux/sunrpc/xprt.h>.
const CONNECTED: u64 = 1 << 1;
// <https://github.com/torvalds/linux/blob/v6.12/include/linux/nfs_fs.h>
const NFS_INO_STALE: u64 = 1 << 1;
/// `NFS_INO_INVALID_ACCESS`, `ACL`, `CHANGE`, `CTIME`, `MTIME`, `SIZE` and `OTHER`.
const ALL_INVALID: u64 = 0b1_1111_0001_1000;
/// A client has its oldest calls first.
const MAX_CALLS: usize = 256;

/// A call that has had no answer.
pub struct Silence {
    /// For how long it has waited with no answer to another call either.
    pub length: Duration,
    pub is_connected: bool,
}

impl Kernel {
    /// The calls that the filesystem has under way. `None` without BTF for the module.
    pub fn nfs_calls(&self, superblock: Address) -> Option<Vec<Silence>> {
        let (server, nfs) = (
            self.pointer(superblock, &[self.layout.superblock_info])?,
            self.modules.nfs(),
        );
        // The second renews the lease, and so meets a dead server even while the mount is idle.
        let clients = [
            &[nfs.server_client?][..],
            &[nfs.server_shared?, nfs.shared_client?],
        ];
        let mut calls = Vec::new();
        for client in clients
            .into_iter()
            .filter_map(|way| self.pointer(server, way))
        {
            calls.extend(
                self.list_front(client.member(nfs.client_calls?), nfs.call_link?, MAX_CALLS)
                    .0,
            );
        }
        let rows = self.rows(&calls, [nfs.call_started?, nfs.call_transport?]);
        let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).ok()?;
        let tick = Duration::try_from(clock_getres(ClockId::MonotonicCoarse)).ok()?;
        let (jiffies, members) = (
            self.memory.processor()?.jiffies,
            [nfs.transport_state?, nfs.transport_used?],
        );
        let silences = rows
            .into_iter()
            .flatten()
            .filter_map(|[started, transport]| {
                let [state, used] = self.row(transport.address(), members)?;
                let waited = now.saturating_sub(Duration::from_nanos(started.0));
                let idle = tick.saturating_mul(
                    jiffies
                        .saturating_sub(used.0)
                        .try_into()
                        .unwrap_or(u32::MAX),
                );
                let is_connected = state.0 & CONNECTED != 0;
                // Each attempt to connect counts as a use.
                let length = if is_connected {
                    waited.min(idle)
                } else {
                    waited
                };
                Some(Silence {
                    length,
                    is_connected,
                })
            });
        Some(silences.collect())
    }

    /// Whether the server has last answered that it does not know this file or directory.
    ///
    /// The client marks no directory as stale, and only forgets all that it knew of it. See
    /// `__nfs_revalidate_inode` in <https://github.com/torvalds/linux/blob/v6.12/fs/nfs/inode.c>.
    pub fn is_stale_on_nfs(&self, dentry: Address) -> Option<bool> {
        let inode = self.pointer(dentry, &[self.layout.dentry_inode])?;
        // A server that still has a removed directory in its cache only reports that it has no link.
        if self.row(inode, [self.layout.inode_links])?[0].u32() == 0 {
            return Some(true);
        }
        let nfs = self.modules.nfs();
        let [flags, validity] = self.row(
            inode.container(nfs.inode?),
            [nfs.inode_flags?, nfs.inode_validity?],
        )?;
        Some(flags.0 & NFS_INO_STALE != 0 || validity.0 & ALL_INVALID == ALL_INVALID)
    }
}

//! The parts of the kernel that hold a device, mount or file on an administrator's behalf.

use serde::{Deserialize, Serialize};

use crate::Printable;

/// Each has what it takes to make it let go. A variant is named after its subsystem.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum KernelUser {
    /// An entry in the NFS server's cache of exports.
    Nfsd {
        client: Printable,
        path: Printable,
        /// Whether `exportfs` lists it. One that was refused, that only leads to others, or whose
        /// mount has been detached, is only cached.
        is_listed: bool,
    },
    /// A backstore of the SCSI target.
    Lio {
        /// Such as `iblock_0/disk1`.
        backstore: Printable,
        /// The links in configfs by which it is a LUN, in the order in which they can be removed.
        links: Vec<Printable>,
    },
    /// A namespace of the NVMe target.
    Nvmet { subsystem: Printable, id: Printable },
    Bcache {
        /// The disk's name in sysfs.
        disk: Printable,
        /// The set of which it is the cache. `None` for a backing disk that waits for its cache.
        set: Option<Printable>,
    },
    /// An entry that keeps its interpreter open.
    BinfmtMisc { entry: Printable },
    /// Process accounting.
    Acct,
    Quota {
        /// `user`, `group` or `project`.
        of: Printable,
        mount_point: Printable,
    },
}

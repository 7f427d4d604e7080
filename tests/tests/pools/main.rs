//! Failed removals by Ceph's and ZFS's own tools.

mod ceph;
mod zfs;

//! Processes that look guilty and hold nothing. No report may name them.

use crate::{Namespace, Process, Propagation, Report, Volume};

/// Start them while the volume is mounted on the node, and before making its holder.
#[must_use]
pub struct Bystanders {
    /// Has a copy that the node's unmount reaches.
    slave: Namespace,
    /// Had a private copy, and unmounted it.
    tidy: Namespace,
    /// Works in the directory above the mount point.
    neighbour: Process,
}

impl Bystanders {
    #[track_caller]
    pub fn of(volume: &Volume) -> Self {
        let mount_point = volume.mount_point();
        Self {
            slave: Namespace::copy(Propagation::Slave),
            tidy: Namespace::copy_and(Propagation::Private, format!("umount {mount_point}")),
            neighbour: Process::holding(format!("cd {mount_point}/..")),
        }
    }

    /// Asserts that `report`, made after the node's unmount, names none of them.
    #[track_caller]
    pub fn expect_unnamed_in(&self, report: &Report) {
        for pid in [self.slave.pid(), self.tidy.pid(), self.neighbour.pid()] {
            assert!(!report.pids().contains(&pid), "bystander {pid} in {report}");
        }
        for inode in [self.slave.inode(), self.tidy.inode()] {
            let named = report.namespaces().contains(&inode);
            assert!(!named, "bystanding namespace {inode} in {report}");
        }
    }
}

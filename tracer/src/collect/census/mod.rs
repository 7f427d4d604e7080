//! Who holds what, now: read from the kernel's own lists, never rebuilt from events.
//!
//! No lock is held, so one pass can see a mount in mid-creation or a file about to close. A census
//! therefore keeps only what two passes in a row have seen.

mod ages;
mod bdevs;
mod cgroups;
mod confirm;
mod context;
mod failures;
#[cfg(test)]
pub(crate) mod fake;
mod fault_prefilter;
mod filesystems;
mod finder;
mod health;
mod kernel_users;
pub mod marks;
mod mount_neighbours;
mod mounts;
mod namespaces;
mod node;
mod node_summary;
mod orchestrators;
mod other_filesystems;
mod overlay;
mod path_walk;
mod references;
mod risk_prefilter;
mod superblocks;
mod sysfs;
mod task_references;
mod tasks;
mod users;
mod uuids;
mod waiters;
mod walk;
mod walk_device;

use std::path::Path;
use std::time::{Duration, Instant};

use tracer_model::Subject;
use tracer_model::census::Census;

pub use self::cgroups::{cgroups_of, is_still_in_cgroups};
pub use self::fault_prefilter::FaultPrefilter;
pub use self::finder::Finder;
pub use self::mounts::{directory_path, gone_mounts};
pub use self::node::{NAMED, NodeChoice};
pub use self::node_summary::{DeviceSummary, NodeMount, NodeSummary};
pub use self::orchestrators::nested_node;
pub use self::other_filesystems::OtherFilesystem;
#[cfg(any(test, feature = "fuzz"))]
pub use self::references::in_kernel::parse_swaps;
pub use self::risk_prefilter::RiskPrefilter;
pub use self::superblocks::btrfs_superblocks;
pub use self::sysfs::Sysfs;
pub use self::tasks::{host_name, running_processes};
use super::identity::Files;
use crate::deadline;
use crate::kernel::Kernel;

/// The pause before each pass. The later ones are taken only while something is in doubt.
const PAUSES_MS: [u64; 5] = [0, 0, 2, 10, 40];

const FILE_PATIENCE: Duration = Duration::from_secs(1);

/// What a census reads from.
pub struct Sources<'a> {
    pub kernel: &'a Kernel,
    pub sysfs: &'a Sysfs,
    pub node: NodeChoice<'a>,
    /// The node's root directory, as this process can reach it.
    pub root: &'a Path,
}

impl Sources<'_> {
    /// Reads files of the node's that the kernel or udev keeps. What is late is missing.
    pub(super) fn read<T: Default + Send + 'static>(
        &self,
        read: impl FnOnce(&Files) -> T + Send + 'static,
    ) -> T {
        let files = Files::new(self.root.to_owned());
        deadline::before(Instant::now() + FILE_PATIENCE, move || read(&files))
            .inspect_err(|error| tracing::debug!(%error, "cannot read the node's files"))
            .unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Whatever keeps the subjects.
    Holders,
    /// Also what is broken.
    Faults,
    /// Also who uses the node's own mounts: all that an operator asks.
    Users,
    /// Instead of those users, all that a release must know, whatever it costs.
    Release,
    /// Both.
    Snapshot,
}

impl Scope {
    fn has_faults(self) -> bool {
        self != Self::Holders
    }

    pub fn has_users(self) -> bool {
        matches!(self, Self::Users | Self::Snapshot)
    }

    fn has_hazards(self) -> bool {
        matches!(self, Self::Release | Self::Snapshot)
    }
}

/// Finds everything that holds `subjects`, directly or not.
pub fn take(sources: &Sources, subjects: &[Subject], scope: Scope, deadline: Instant) -> Census {
    let mut sightings = confirm::Sightings::default();
    let (mut passes, mut suspects) = (0, None);
    loop {
        sources
            .kernel
            .wait(Duration::from_millis(PAUSES_MS[passes]));
        passes += 1;
        let mut context = context::Context::new(sources, scope);
        context.is_first_pass = passes == 1;
        let mut census = walk::from_subjects(context, subjects, suspects);
        // The second pass can only confirm what the first saw, so it looks no further than that.
        // A gap of the first could hide a process from both, and only the last pass's are told.
        suspects = (passes == 1 && census.gaps.is_empty()).then(|| census.referring_processes());
        sightings.confirm(&mut census);
        if passes < 2 {
            continue;
        }
        if !sightings.leave_doubt(&census) {
            return census;
        }
        let out_of_time = Instant::now() >= deadline;
        if out_of_time || passes == PAUSES_MS.len() {
            sightings.settle(&mut census, out_of_time);
            return census;
        }
    }
}

#[cfg(test)]
mod tests;

//! The cgroups in which events happened, read once for all of a workload's events.

use std::time::Duration;

use rustc_hash::FxHashMap;
use tracer_model::BootTime;
use tracer_model::history::Cgroups;

use crate::collect::census::cgroups_of;
use crate::kernel::event::Origin;
use crate::kernel::{Address, Kernel};

/// A `css_set` is freed, and its address reused, once its last task has gone.
const GOOD_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct RecentCgroups {
    known: FxHashMap<(Address, u32), Cgroups>,
    expires: BootTime,
}

impl RecentCgroups {
    /// Call this between batches of events. Within one, a second read could only find less.
    pub fn expire(&mut self, time: BootTime) {
        if time > self.expires {
            self.known = FxHashMap::default();
            self.expires = time + GOOD_FOR;
        }
    }

    pub fn of(&mut self, kernel: &Kernel, origin: Origin) -> Cgroups {
        let read = || cgroups_of(kernel, origin.cgroups, Some(origin.cgroup_id));
        let known = self.known.entry((origin.cgroups, origin.cgroup_id));
        known.or_insert_with(read).clone()
    }

    /// Takes in the paths that a probe copied. The kernel has those of every hierarchy, so it is
    /// preferred for as long as it agrees.
    pub fn copied(&mut self, kernel: &Kernel, origin: Origin, paths: &[Vec<u8>]) {
        let agrees = |read: &Cgroups| paths.iter().all(|path| read.contains(path));
        if !agrees(&self.of(kernel, origin)) {
            let key = (origin.cgroups, origin.cgroup_id);
            self.known.insert(key, paths.into());
        }
    }
}

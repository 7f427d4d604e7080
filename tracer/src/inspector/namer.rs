//! Names for a report, looked up on demand and within one deadline.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::NODE_ROOT;
use crate::census::{Cgroups, Task, cgroups_of};
use crate::diagnosis::Names;
use crate::identity::{Identifier, Volume, Workload};
use crate::kernel::{Address, Kernel, Pid};

/// How long the look-ups for one census may take in all.
const PATIENCE: Duration = Duration::from_millis(800);

pub(super) struct Namer {
    identifier: RefCell<Identifier>,
    /// By `css_set`, whose address is good for one census only.
    of_sets: RefCell<FxHashMap<Address, Option<Arc<Workload>>>>,
    /// Only the look-ups use it up: a slow census must not cost the names.
    time_left: Cell<Duration>,
    late: Cell<bool>,
}

struct Lent<'a> {
    namer: &'a Namer,
    kernel: &'a Kernel,
}

impl Namer {
    pub fn new() -> Self {
        Self {
            identifier: RefCell::new(Identifier::new(NODE_ROOT.into())),
            of_sets: RefCell::default(),
            time_left: Cell::new(PATIENCE),
            late: Cell::new(false),
        }
    }

    /// Begins the look-ups for a new census.
    pub fn start(&self) {
        self.of_sets.take();
        self.time_left.set(PATIENCE);
        self.late.set(false);
    }

    pub fn was_late(&self) -> bool {
        self.late.get()
    }

    pub fn with<'a>(&'a self, kernel: &'a Kernel) -> impl Names + 'a {
        Lent {
            namer: self,
            kernel,
        }
    }

    pub fn volume(&self, paths: &[Vec<u8>]) -> Option<Volume> {
        self.look_up(|identifier, deadline| identifier.volume(paths, deadline))
    }

    fn look_up<T>(&self, look: impl FnOnce(&mut Identifier, Instant) -> T) -> T {
        let deadline = Instant::now() + self.time_left.get();
        let mut identifier = self.identifier.borrow_mut();
        let found = look(&mut identifier, deadline);
        self.time_left
            .set(deadline.saturating_duration_since(Instant::now()));
        self.late.set(identifier.take_late() || self.late.get());
        found
    }
}

impl Names for Lent<'_> {
    fn is_init(&self, task: &Task) -> bool {
        self.kernel
            .innermost_pid(task.address)
            .is_some_and(|(_, pid)| pid == Pid(1))
    }
    fn of_task(&self, task: &Task) -> Option<Arc<Workload>> {
        let find = || self.of_cgroups(&cgroups_of(self.kernel, task.cgroups, None));
        self.namer
            .of_sets
            .borrow_mut()
            .entry(task.cgroups)
            .or_insert_with(find)
            .clone()
    }

    fn of_cgroups(&self, cgroups: &Cgroups) -> Option<Arc<Workload>> {
        self.namer
            .look_up(|identifier, deadline| identifier.workload(cgroups, deadline))
    }
}

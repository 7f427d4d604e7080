//! The running kernel: its type information, its memory and the probes in it.

mod address;
mod attach;
pub mod btf;
mod clock;
pub mod dm;
mod error;
pub mod event;
mod filesystems;
mod hooks;
pub mod layout;
mod memory;
mod modules;
mod mount_counts;
mod nfs;
pub mod privileges;
mod probes;
mod reader;
mod settings;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;

use tracer_model::{BootTime, DeviceNumber, Gap, MountId, NamespaceInode, Pid};

pub use address::{Address, Pointer};
pub use clock::{boot_id, boot_time, clock, thread_time, thread_timer};
pub use error::Error;
pub use hooks::Probe;
use layout::Layout;
pub use memory::{ListChanged, Memory, Refused, Word};
pub use nfs::Silence;
pub use probes::{DM_NOT_LOADED, Options, ProbeStatus, Probes};

#[cfg(not(target_arch = "x86_64"))]
compile_error!("busymount ships its eBPF programs for x86_64 only; see tracer/bpf");

/// Read-only access to the kernel's structures. It takes no lock and no reference.
pub struct Kernel {
    memory: Box<dyn Memory>,
    pub layout: Layout,
    /// Device-mapper's types, which can be read only once its modules are loaded.
    dm: OnceCell<Option<dm::Layout>>,
    pub modules: modules::Modules,
    /// What could not be read since [`Self::take_gaps`].
    gaps: RefCell<BTreeSet<Gap>>,
}

impl Kernel {
    /// Loads the memory reader. Nothing is attached.
    pub fn open() -> Result<Self, Error> {
        privileges::prepare()?;
        let btf = btf::Btf::of_kernel()?;
        let (layout, dm) = (Layout::resolve(&btf)?, dm::Layout::resolve(&btf));
        let modules = modules::Modules::new(&btf);
        // aya parses its own, and the two together would set the peak of memory.
        drop(btf);
        let dm = dm.map(Some).map(OnceCell::from).unwrap_or_default();
        Ok(Self {
            dm,
            modules,
            ..Self::new(Box::new(reader::Reader::load()?), layout)
        })
    }

    /// Notes that something could not be read.  It ends up in the census under way.
    pub fn note(&self, gap: Gap) {
        tracing::debug!("a census has a gap: {gap}");
        self.gaps.borrow_mut().insert(gap);
    }

    pub fn take_gaps(&self) -> BTreeSet<Gap> {
        self.gaps.take()
    }

    /// Whether this process is in the node's own pid namespace.
    pub fn shares_pids_with_node(&self) -> bool {
        let pids = self.innermost_pids(self.current_task().as_slice());
        matches!(pids[..], [Some((0, _))])
    }

    /// For each task, how deep its pid namespace is, and its process's id there.
    pub fn innermost_pids(&self, tasks: &[Address]) -> Vec<Option<(u32, Pid)>> {
        /// The size of `struct upid`, a number and a pointer:
        /// <https://github.com/torvalds/linux/blob/v6.12/include/linux/pid.h>.
        const UPID: u32 = 16;
        let layout = &self.layout;
        let ids = self.pointers(&self.pointers(tasks, layout.task_leader), layout.task_pid);
        let depths = self.rows(&ids, [layout.pid_level]);
        let depths: Vec<_> = depths
            .into_iter()
            .map(|row| row.map(|[depth]| depth.u32()))
            .collect();
        let innermost = ids
            .iter()
            .zip(&depths)
            .map(|(ids, depth)| ids.member(depth.unwrap_or(0).wrapping_mul(UPID)));
        let pids = self.rows(&innermost.collect::<Vec<_>>(), [layout.pid_numbers]);
        depths
            .into_iter()
            .zip(pids)
            .map(|(depth, pid)| Some((depth?, Pid(pid?[0].u32()))))
            .collect()
    }

    pub fn new(memory: Box<dyn Memory>, layout: Layout) -> Self {
        Self {
            memory,
            layout,
            dm: OnceCell::new(),
            modules: modules::Modules::default(),
            gaps: RefCell::default(),
        }
    }
}

//! The running kernel: its type information, its memory and the probes in it.

mod attach;
pub mod btf;
pub mod dm;
mod error;
pub mod event;
mod hooks;
mod ids;
pub mod layout;
mod memory;
pub mod privileges;
mod probes;
mod reader;
mod settings;

use std::cell::OnceCell;

pub use error::Error;
pub use hooks::Probe;
pub use ids::{Address, BootTime, DeviceNumber, MountId, NamespaceInode, Pid};
use layout::Layout;
pub use memory::{ListChanged, Memory, Word};
pub use probes::{DM_NOT_LOADED, Options, ProbeStatus, Probes};

#[cfg(not(target_arch = "x86_64"))]
compile_error!("busymount ships its eBPF programs for x86_64 only; see tracer/bpf");

/// Read-only access to the kernel's structures. It takes no lock and no reference.
pub struct Kernel {
    memory: Box<dyn Memory>,
    pub layout: Layout,
    /// Device-mapper's types, which can be read only once its modules are loaded.
    dm: OnceCell<Option<dm::Layout>>,
}

impl Kernel {
    /// Loads the memory reader. Nothing is attached.
    pub fn open() -> Result<Self, Error> {
        privileges::prepare()?;
        let btf = btf::Btf::of_kernel()?;
        let (layout, dm) = (Layout::resolve(&btf)?, dm::Layout::resolve(&btf));
        // aya parses its own, and the two together would set the peak of memory.
        drop(btf);
        let dm = dm.map(Some).map(OnceCell::from).unwrap_or_default();
        Ok(Self {
            dm,
            ..Self::new(Box::new(reader::Reader::load()?), layout)
        })
    }

    /// Whether this process is in the node's own pid namespace.
    pub fn shares_pids_with_node(&self) -> bool {
        self.current_task()
            .and_then(|task| self.innermost_pid(task))
            .is_some_and(|(depth, _)| depth == 0)
    }

    /// How deep the task's pid namespace is, and its process's id there.
    pub fn innermost_pid(&self, task: Address) -> Option<(u32, Pid)> {
        /// The size of `struct upid`: a number and a pointer.
        const UPID: u32 = 16;
        let layout = &self.layout;
        let ids = self.pointer(task, &[layout.task_leader, layout.task_pid])?;
        let depth = self.row(ids, [layout.pid_level])?[0].u32();
        let [pid] = self.row(ids.member(depth.checked_mul(UPID)?), [layout.pid_numbers])?;
        Some((depth, Pid(pid.u32())))
    }

    pub fn new(memory: Box<dyn Memory>, layout: Layout) -> Self {
        Self {
            memory,
            layout,
            dm: OnceCell::new(),
        }
    }
}

/// Has all threads share one heap, since [`trim_heap`] cannot shrink any other.
pub fn share_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Keeps the kernel from filling the holes that [`trim_heap`] leaves, to make huge pages. That
/// doubles the heap of an idle agent within minutes.
pub fn refuse_huge_pages() {
    // A refusal costs only memory.
    let _ = rustix::thread::disable_transparent_huge_pages(true);
}

/// Gives freed memory back to the system: parsing BTF, or a large census, leaves megabytes.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions, and touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}

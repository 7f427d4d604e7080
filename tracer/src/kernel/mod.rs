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
mod pids;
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

//! The running kernel: its type information, its memory and the probes in it.

mod address;
mod attach;
pub mod btf;
mod calls;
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
mod problem;
mod reader;
mod settings;
mod syscall;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;

use tracer_model::{BootTime, DeviceNumber, Gap, MountId, NamespaceInode, Pid};

pub use address::{Address, Pointer};
pub use clock::{boot_id, boot_time, clock, thread_time, thread_timer};
pub use error::Error;
pub use hooks::Probe;
use layout::Layout;
use layout::groups::Group;
pub use memory::{ListChanged, Memory, Refused, Word};
pub use nfs::Silence;
pub use pids::Nested;
pub use probes::{Mechanism, Options, ProbeStatus, Probes};
pub use problem::Problem;

#[cfg(not(all(
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_endian = "little"
)))]
compile_error!("busymount ships its eBPF programs for x86-64 and arm64 only; see tracer/bpf");

/// One of the objects in `tracer/bpf`, for this architecture.
macro_rules! object {
    ($name:literal) => {
        cfg_select! {
            target_arch = "aarch64" => aya::include_bytes_aligned!(concat!("../../bpf/aarch64/", $name)),
            _ => aya::include_bytes_aligned!(concat!("../../bpf/x86_64/", $name)),
        }
    };
}
use object as embedded;

/// Read-only access to the kernel's structures. It takes no lock and no reference.
pub struct Kernel {
    memory: Box<dyn Memory>,
    pub layout: Layout,
    /// Device-mapper's types, which can be read only once its modules are loaded.
    dm: OnceCell<Option<dm::Layout>>,
    pub modules: modules::Modules,
    /// What could not be read since [`Self::take_gaps`].
    gaps: RefCell<BTreeSet<Gap>>,
    met_unreadable_group: Cell<bool>,
    /// Set if the node is a container.
    pub nested: Option<Nested>,
}

impl Kernel {
    /// Loads the memory reader. Nothing is attached.
    pub fn open() -> Result<Self, Error> {
        privileges::prepare()?;
        let btf = btf::Btf::of_kernel()?;
        let (layout, dm) = (Layout::resolve(&btf)?, dm::Layout::resolve(&btf));
        let modules = modules::Modules::new(&btf);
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

    /// The members of a group, for something that has been met and that only they can explain.
    pub fn needs<'a, T>(&self, group: &'a Group<T>) -> Option<&'a T> {
        if matches!(group, Group::Unreadable(_)) {
            self.note_unreadable_group();
        }
        group.get()
    }

    /// This gap is kept apart from a census's own. It never closes, and hides no device's state, so
    /// the agent must not wait for a census without it.
    pub fn note_unreadable_group(&self) {
        self.met_unreadable_group.set(true);
    }

    pub fn take_layout_gap(&self) -> Option<Gap> {
        self.met_unreadable_group
            .take()
            .then_some(Gap::KernelLayout)
    }

    pub fn new(memory: Box<dyn Memory>, layout: Layout) -> Self {
        Self {
            memory,
            layout,
            dm: OnceCell::new(),
            modules: modules::Modules::default(),
            gaps: RefCell::default(),
            met_unreadable_group: Cell::new(false),
            nested: None,
        }
    }
}

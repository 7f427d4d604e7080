//! References to devices, mounts and namespaces: by any thread, and by the kernel itself.

mod carriers;
mod exports;
mod held_files;
pub(super) mod in_kernel;
mod index;
mod mappings;
mod scan;
mod targets;
mod threads;

use rustc_hash::FxHashMap;

use tracer_model::census::{Reference, Target};

pub(super) use exports::exports;
pub(super) use held_files::{accounting, interpreters, quota_files};
pub(super) use in_kernel::{of_loop_devices, swap_files};
pub(super) use index::{Wanted, WantedFile};
pub(super) use scan::of_tasks;
pub(super) use targets::{Backing, storage_targets};

pub(super) type References = FxHashMap<Target, Vec<Reference>>;

//! References to devices, mounts and namespaces: by any thread, and by the kernel itself.

mod carriers;
pub(super) mod in_kernel;
mod mappings;
mod scan;

use rustc_hash::FxHashMap;

use tracer_model::census::{Reference, Target};

pub(super) use in_kernel::{of_loop_devices, swap_files};
pub(super) use scan::of_tasks;

pub(super) type References = FxHashMap<Target, Vec<Reference>>;

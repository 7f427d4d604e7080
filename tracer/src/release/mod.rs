//! Carrying out a release: the only code that changes the node, or opens a device.
//!
//! | File | Does |
//! |---|---|
//! | `apply` | one device's plan, for `release --apply` |
//! | `disk/` | tells whether another node has mounted a filesystem |
//! | `act` | one unmount, also for the agent's automatic release |
//! | `runner`, `helper/` | the process in which all of that may block |

mod act;
mod apply;
pub mod disk;
pub mod helper;
mod runner;

pub use self::act::{Act, Attempt};
pub use self::apply::{Applier, Log};
pub use self::runner::Helper;
use crate::kernel::privileges::CapabilitySet;

/// What entering a namespace and unmounting there takes.
pub const CAPABILITIES: CapabilitySet = CapabilitySet::SYS_ADMIN.union(CapabilitySet::SYS_CHROOT);

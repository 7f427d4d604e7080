//! A removal, from its command line to the verdict on it.
//!
//! | File | Says |
//! |---|---|
//! | `intent/` | what a command line asks to remove |
//! | `commands` | when a command has finished, wrappers and retries aside |
//! | `targets` | which of today's devices it was aimed at |
//! | `images`, `pools` | which devices a Ceph image or a ZFS pool stands for |
//! | `verdict` | **whether it failed** |
//! | `judge` | when that is asked, and asked again |

mod commands;
mod images;
mod intent;
mod judge;
mod pools;
mod targets;
mod verdict;

pub use self::commands::{Commands, Removal};
#[cfg(any(test, feature = "fuzz"))]
pub use self::intent::Intent;
use self::intent::Wanted;
pub use self::judge::{Judge, Verdict, Verdicts};
pub use self::targets::names_device;

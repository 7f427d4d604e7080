//! A [`Snapshot`] of a node, and all that busymount concludes from one.
//!
//! | From a snapshot | To |
//! |---|---|
//! | [`diagnose`] | a [`Report`] on one [`Subject`] |
//! | [`Check`] | the devices in trouble, or why that cannot be told |
//! | [`plan::plan`] | the unmounts that would free a device, or why none may be made |
//!
//! [`state`] is what an agent keeps on disk, and [`remote`] what it tells `kubectl busymount`.
//!
//! [`text`] has each for a terminal. Nothing here does I/O or reads a clock, so a saved snapshot
//! gives the answers that the node gave, on any machine.

#![forbid(unsafe_code)]

pub mod census;
mod check;
mod device;
pub mod diagnosis;
pub mod episode;
mod gap;
pub mod history;
mod ids;
pub mod list;
pub mod overview;
pub mod plan;
mod printable;
pub mod propagation;
mod query;
pub mod remote;
pub mod report;
mod snapshot;
pub mod state;
mod subject;
pub mod text;
mod time;
pub mod volume;
mod workload;

pub use check::{Check, Others};
pub use device::{DeviceInfo, DeviceKey, DeviceKind};
pub use diagnosis::{Detail, diagnose};
pub use gap::Gap;
pub use ids::{DeviceNumber, MountId, NamespaceInode, ObjectId, Pid};
pub use printable::{Printable, RawPath, printable, until_nul};
pub use query::{Query, Unknown};
pub use report::{Basis, Cause, Report, State};
pub use snapshot::{Grace, Snapshot, Source, file as snapshot_file};
pub use subject::Subject;
pub use time::{BootTime, Clock};
pub use volume::Volume;
pub use workload::{Bind, Runtime, Workload, name};

/// Property tests draw the same cases on every run, so that a failure is never luck.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(10116),
        failure_persistence: None,
        ..Default::default()
    }
}

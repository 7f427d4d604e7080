//! What scenarios are written with.
//!
//! A scenario builds real kernel state, runs the real `busymount`, and reads only what a user
//! can: its output, its log and its metrics. Everything here panics when it cannot do its job,
//! and undoes itself when dropped, so declare a holder after the volume that it holds.

mod agent;
pub mod btf;
mod bystanders;
mod container;
mod disk;
mod fleet;
mod guard;
mod kernel;
mod metrics;
mod multipathd;
mod namespace;
mod pod;
mod process;
pub mod release;
mod report;
pub mod runtimes;
mod servers;
mod shell;
mod snapshot;
mod udev;
mod volume;
mod wait;

pub use agent::{Agent, http_get};
pub use bystanders::Bystanders;
pub use container::{Container, ContainerSpec};
pub use disk::{LoopDisk, MOUNT_CONFIGFS, ScsiDisk};
pub use fleet::{Fleet, live_and_die};
pub use kernel::{MOUNT_TRACEFS, modules_have_types};
pub use metrics::{Metrics, Sample};
pub use multipathd::Multipathd;
pub use namespace::{Namespace, NamespaceInode, Propagation};
pub use pod::LightPod;
pub use process::{Pid, Process};
pub use report::{Basis, Cause, Holder, Kind, Report, State, check, episodes, why};
pub use rustix::process::Signal;
pub use servers::{Fuse, NfsServer};
pub use shell::{Cleanup, Outcome, Scratch, busymount, quote, sh, try_sh};
pub use snapshot::{Snapshot, expect_same_from_snapshot, without_times};
pub use udev::{pause_udev, resume_udev, settle_udev, stop_udev};
pub use volume::{Filesystem, Volume, VolumeSpec};
pub use wait::{eventually, throughout, wait_for, within};

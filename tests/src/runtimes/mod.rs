//! The real programs that run workloads. They are in the `node` image only.

mod cluster;
mod engine;
mod kubelet;
mod nomad;
mod service;

pub use cluster::{Cluster, Pod};
pub use engine::{Engine, EngineContainer};
pub use kubelet::{Kubelet, StaticPod, start_containerd};
pub use nomad::{Job, Nomad};
pub use service::Service;

/// A container image of busybox whose command is `sleep`. Every runtime here has it loaded.
pub const IMAGE: &str = "localhost/sleeper:1";
const IMAGE_ARCHIVE: &str = "/var/lib/images/sleeper.tar";

/// How long a cluster's daemon may take to start something, on an emulated CPU of a busy host.
const START_UP: std::time::Duration = std::time::Duration::from_mins(4);

/// Whether the guest has cgroup v2 alone. If so the runtimes use their systemd cgroup driver,
/// and otherwise their cgroupfs driver.
pub fn has_unified_cgroups() -> bool {
    std::path::Path::new("/sys/fs/cgroup/cgroup.controllers").exists()
}

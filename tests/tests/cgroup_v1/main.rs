//! Some of the `runtimes` suite again, on cgroup v1 with the cgroupfs driver.

#[path = "../runtimes/docker.rs"]
mod docker;
#[path = "../runtimes/engines.rs"]
mod engines;
#[path = "../runtimes/kubernetes.rs"]
mod kubernetes;
#[path = "../runtimes/names.rs"]
mod names;
#[path = "../runtimes/systemd.rs"]
mod systemd;

#[test]
fn the_guest_has_cgroup_v1() {
    assert!(!scenarios::runtimes::has_unified_cgroups());
}

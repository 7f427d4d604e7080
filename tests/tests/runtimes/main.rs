//! Names under the real runtimes, on cgroup v2 with the systemd cgroup driver.

mod crio;
mod docker;
mod engines;
mod kubernetes;
mod names;
mod nomad;
mod podman;
mod shipped;
mod systemd;
mod volumes;

#[test]
fn the_guest_has_cgroup_v2() {
    assert!(scenarios::runtimes::has_unified_cgroups());
}

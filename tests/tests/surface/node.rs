//! What the base image lacks of a real node, so that optional fields have something to show.

use std::{fs, process};

use scenarios::{Container, Propagation, Volume, btf, sh};
use serde_json::json;

const POD_UID: &str = "0b1f6a52-6c0e-4d3b-9a55-3f1c2d4e5a6b";

/// Moves the suite into a service's cgroup, which gives all that it starts a `workload`.
pub fn become_a_service() {
    sh(join(
        "system.slice/scenarios.service",
        &process::id().to_string(),
    ));
}

/// A script that moves a process into a cgroup.
pub fn join(cgroup: &str, pid: &str) -> String {
    let directory = format!("/sys/fs/cgroup/{cgroup}");
    format!("mkdir -p {directory}; echo {pid} >{directory}/cgroup.procs")
}

/// A pod's container with a private copy of `source`, in the cgroup and with the bundle that
/// containerd gives it. `number` tells it from the suite's others.
pub fn pod(number: u8, source: &str, destination: &str) -> Container {
    let id = format!("{number:064x}");
    let bundle = format!("/run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}");
    let spec = Container::spec().bind(source, destination, Propagation::Private);
    let spec = spec.edit(|config| {
        config["linux"]["cgroupsPath"] =
            format!("/kubepods/pod{POD_UID}/cri-containerd-{id}.scope").into();
        config["annotations"] = json!({
            "io.kubernetes.cri.sandbox-namespace": "monitoring",
            "io.kubernetes.cri.sandbox-name": "collector-x7k2p",
            "io.kubernetes.cri.container-name": "collector",
        });
        fs::create_dir_all(&bundle).unwrap();
        fs::write(format!("{bundle}/config.json"), config.to_string()).unwrap();
    });
    spec.start()
}

/// Binds a staged volume where kubelet publishes it, which names its PV. Returns that directory.
pub fn publish(volume: &Volume) -> String {
    let directory =
        format!("/var/lib/kubelet/pods/{POD_UID}/volumes/kubernetes.io~csi/pv-{volume}");
    let data = json!({"driverName": Volume::DRIVER, "volumeHandle": volume.handle()});
    sh(format!(
        "mkdir -p {directory}/mount; echo '{data}' >{directory}/vol_data.json
         mount --bind {} {directory}/mount",
        volume.mount_point()
    ));
    format!("{directory}/mount")
}

/// A launcher for a program that finds a kernel without BTF.
pub fn without_btf() -> String {
    btf::after("mount -t tmpfs none /sys/kernel/btf")
}

/// A launcher for a program that finds no function for one optional probe, as if it were inlined.
pub fn without_a_hook() -> String {
    btf::without(&["copy_mnt_ns"])
}

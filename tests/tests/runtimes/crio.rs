//! Debian has no CRI-O. These are runc containers in its cgroups, with its files laid out for them.

use std::fs;

use scenarios::{Container, Propagation, Volume, sh, why};
use serde_json::json;

use crate::names::{expect_workloads, text_report};

const POD_UID: &str = "6f1c2a9e-3b7d-4e55-9a10-c0ffee000001";

/// A container with the node's root at `/host`, and the path of its bundle's configuration.
fn container(id: &str) -> (Container, String) {
    let bundle = format!("/run/containers/storage/overlay-containers/{id}/userdata");
    fs::create_dir_all(&bundle).unwrap();
    let cgroup = format!("/kubepods/burstable/pod{POD_UID}/crio-{id}");
    let container = Container::spec()
        .bind("/var/lib/kubelet", "/host", Propagation::Private)
        .edit(|config| config["linux"]["cgroupsPath"] = cgroup.into())
        .start();
    (container, format!("{bundle}/config.json"))
}

#[test]
fn a_pod_is_named_and_a_fifo_costs_one_name() {
    let volume = Volume::staged();
    let (readable, unreadable) = ("a".repeat(64), "b".repeat(64));
    let (_tuned, config) = container(&readable);
    let (_sidecar, fifo) = container(&unreadable);
    let bundle = json!({
        "process": {"env": ["PASSWORD=swordfish"]},
        "mounts": [{
            "destination": "/host",
            "type": "bind",
            "source": "/var/lib/kubelet",
            "options": ["rw", "rbind", "rprivate", "bind"],
        }],
        "annotations": {
            "io.container.manager": "cri-o",
            "io.kubernetes.container.name": "tuned",
            "io.kubernetes.cri-o.ContainerType": "container",
            "io.kubernetes.pod.name": "tuned-x7k2p",
            "io.kubernetes.pod.namespace": "node-tuning",
            "io.kubernetes.pod.uid": POD_UID,
        },
    });
    fs::write(config, bundle.to_string()).unwrap();
    sh(format!("mkfifo {fifo}"));

    volume.unmount();

    let report = why(&volume);
    let named = json!({
        "runtime": "cri-o", "namespace": "node-tuning", "pod": "tuned-x7k2p", "container": "tuned",
    });
    let unnamed = json!({"pod": null, "pod_uid": POD_UID, "container_id": unreadable});
    expect_workloads(&report, &[named, unnamed]);
    assert!(!report.to_string().contains("swordfish"));
    text_report(&volume)
        .expect_text("pod node-tuning/tuned-x7k2p, container tuned")
        .expect_text(&format!("pod with uid {POD_UID}, container bbbbbbbbbbbb"))
        .expect_text("HostToContainer on the volumeMount at /host (hostPath /var/lib/kubelet)");
}

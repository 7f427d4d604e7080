//! Trouble with no failed flush, from a real kubelet to an alert whose command names the cause.

use scenarios::runtimes::{Cluster, IMAGE, Pod, Service};
use scenarios::{Namespace, NfsServer, Outcome, Propagation, Scratch, eventually, sh, try_sh};
use serde_json::json;

use crate::{
    filesystems::FuseVolume,
    monitoring::{Alertmanager, Notification, Prometheus, rules},
};

const STAGING: &str =
    "/opt/nomad/client/csi/node/beegfs/staging/scratch-7/rw-file-system-multi-node-multi-writer";

/// A pod that is stuck Terminating, a dead FUSE volume, and an NFS mount that is trapped in a Nomad
/// plugin. They overlap, since each takes a while to fire.
pub fn each_alerts_and_resolves(cluster: &Cluster, agent: &Pod) {
    let server = NfsServer::exporting(Scratch::new().path());
    let plugin = Namespace::copy_and(Propagation::Private, server.mount_command(3, STAGING));
    let pod = start_trainer(cluster);
    let mut bucket = FuseVolume::published(&pod.uid, "pvc-bucket");
    let alertmanager = Alertmanager::start();
    let prometheus = Prometheus::start_with(
        &[("busymount", &format!("{}:10116", agent.address))],
        &json!({"namespace": "busymount", "pod": agent.name}),
        &rules(),
    );
    let cache = format!(
        "/var/lib/kubelet/pods/{}/volumes/kubernetes.io~empty-dir/cache",
        pod.uid
    );
    let scanner = Service::start(
        "av-scan",
        &format!("sh -c 'exec sleep inf 5>{cache}/train.db'"),
    );
    eventually("the file to be open", || {
        std::fs::exists(format!("{cache}/train.db")).unwrap()
    });

    bucket.kill_its_daemon();
    cluster.ask_to_delete(&pod);

    let blocked = alertmanager.wait_for("BusymountUnmountBlocked", "firing");
    assert!(cluster.is_terminating(&pod));
    sh("journalctl --unit kubelet --output cat | grep 'empty-dir/cache: target is busy'");
    assert_eq!(blocked.labels["fstype"], "tmpfs");
    assert_eq!(blocked.labels["held_by"], "av-scan.service");
    assert!(blocked.annotations["holders"].starts_with("av-scan.service"));
    assert_eq!(blocked.annotations["waiting"], "pod busymount/trainer");
    paste(&blocked)
        .expect_text("av-scan.service")
        .expect_text("train.db");
    drop(scanner);

    let leaked = alertmanager.wait_for("BusymountFilesystemLeaked", "firing");
    assert_eq!(leaked.labels["fstype"], "nfs");
    assert!(leaked.annotations["holders"].ends_with("(trapped_mount)"));
    assert_eq!(leaked.annotations["volume"], "scratch-7 (beegfs)");
    paste(&leaked)
        .expect_text(&plugin.pid().to_string())
        .expect_text("Bidirectional");
    drop(plugin);

    let fault = alertmanager.wait_for("BusymountVolumeFault", "firing");
    assert_eq!(fault.labels["fault"], "disconnected");
    assert_eq!(fault.labels["filesystem"], bucket.filesystem);
    let volume = format!("pvc-bucket ({})", FuseVolume::DRIVER);
    assert_eq!(fault.annotations["volume"], volume);
    paste(&fault).expect_text("FUSE daemon");
    drop(bucket);

    for alert in [blocked, leaked, fault] {
        let resolved = alertmanager.wait_for(&alert.labels["alertname"], "resolved");
        assert_eq!(resolved.labels, alert.labels);
    }
    let left = prometheus.query(r#"{__name__=~"busymount_filesystem_.*|busymount_fault"}"#);
    assert!(left.is_empty(), "{left:#?}");
    let mut delivered = alertmanager.delivered();
    // The plugin has copies of the node's other volumes too.
    delivered.retain(|one| one.labels["severity"] != "info");
    assert_eq!(delivered.len(), 6, "only those three: {delivered:#?}");
    cluster.wait_until_gone(&pod);
}

/// A pod with a volume that kubelet itself mounts and unmounts.
fn start_trainer(cluster: &Cluster) -> Pod {
    cluster.create(&json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "trainer"},
        "spec": {
            "automountServiceAccountToken": false,
            "hostNetwork": true,
            "containers": [{
                "name": "train",
                "image": IMAGE,
                "volumeMounts": [{"name": "cache", "mountPath": "/cache"}],
            }],
            "volumes": [{"name": "cache", "emptyDir": {"medium": "Memory"}}],
        },
    }));
    cluster.ready_pod("trainer")
}

#[track_caller]
fn paste(alert: &Notification) -> Outcome {
    let command = &alert.annotations["command"];
    assert!(command.starts_with("kubectl exec "), "{command}");
    let outcome = try_sh(command);
    println!("{outcome}");
    outcome.expect_code(1)
}

//! The objects of a cluster, and what its agents say.

use serde_json::{Value, json};

use crate::server::Objects;

const KINDS: [&str; 8] = [
    "daemonsets",
    "events",
    "jobs",
    "nodes",
    "persistentvolumeclaims",
    "persistentvolumes",
    "pods",
    "volumeattachments",
];

pub fn add(objects: &mut Objects, kind: &'static str, object: Value) {
    objects.entry(kind).or_default().push(object);
}

/// `node-N` has the pods `agent-N` and `shipper-N`. The agent is a sidecar, and the other has `hostPath: /`.
pub fn with_nodes(count: usize) -> Objects {
    let mut objects: Objects = KINDS.map(|kind| (kind, Vec::new())).into();
    let env = [json!({"name": "BUSYMOUNT_REPORTS_PORT", "value": "10117"})];
    let agent = |tag: &str| {
        let containers = [
            json!({"name": "node-exporter"}),
            json!({"name": "busymount", "image": format!("busymount:{tag}"), "env": env}),
        ];
        json!({"hostPID": true, "containers": containers})
    };
    let shipper = json!({
        "containers": [{"name": "ship", "volumeMounts": [{"name": "host", "mountPath": "/host"}]}],
        "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
    });
    for (name, template, spec) in [
        ("agent", agent("next"), agent("running")),
        ("shipper", shipper.clone(), shipper),
    ] {
        let labels = json!({"app": name});
        let set = json!({"selector": {"matchLabels": labels}, "template": {"spec": template}});
        add(
            &mut objects,
            "daemonsets",
            json!({"metadata": metadata("monitoring", name), "spec": set}),
        );
        for node in 0..count {
            let mut pod = running_pod("monitoring", &format!("{name}-{node}"), node, spec.clone());
            pod["metadata"]["labels"] = labels.clone();
            pod["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": name, "uid": name, "controller": true}]);
            add(&mut objects, "pods", pod);
        }
    }
    for node in 0..count {
        add(
            &mut objects,
            "nodes",
            json!({"metadata": {"name": format!("node-{node}")}}),
        );
    }
    objects
}

fn metadata(namespace: &str, name: &str) -> Value {
    json!({"namespace": namespace, "name": name, "uid": name})
}

pub fn running_pod(namespace: &str, name: &str, node: usize, mut spec: Value) -> Value {
    spec["nodeName"] = json!(format!("node-{node}"));
    let status = json!({"name": "busymount", "containerID": "containerd://0123456789ab", "state": {"running": {}}});
    json!({"metadata": metadata(namespace, name), "spec": spec, "status": {"phase": "Running", "containerStatuses": [status]}})
}

/// The claim `prod/NAME`, on the volume `pv-NAME`.
pub fn add_claim(objects: &mut Objects, name: &str) {
    let (volume, csi) = (
        format!("pv-{name}"),
        json!({"driver": "csi.example.com", "volumeHandle": format!("lun-{name}")}),
    );
    let spec =
        json!({"csi": csi, "accessModes": ["ReadWriteOnce"], "claimRef": metadata("prod", name)});
    add(
        objects,
        "persistentvolumes",
        json!({"metadata": {"name": volume}, "spec": spec}),
    );
    add(
        objects,
        "persistentvolumeclaims",
        json!({"metadata": metadata("prod", name), "spec": {"volumeName": volume}}),
    );
}

pub fn attach(objects: &mut Objects, claim: &str, node: usize) {
    let spec = json!({"nodeName": format!("node-{node}"), "source": {"persistentVolumeName": format!("pv-{claim}")}});
    add(
        objects,
        "volumeattachments",
        json!({"metadata": {"name": format!("{claim}-{node}")}, "spec": spec}),
    );
}

/// The reply to a check, on a node whose shipper blocks the volumes of these claims.
pub fn blocked(node: usize, claims: impl IntoIterator<Item = String>) -> Value {
    let findings = claims.into_iter().map(|name| {
        json!({
            "subject": {"kind": "device", "name": format!("mpath-{name}")},
            "state": "blocked",
            "basis": "observed",
            "volume": {"driver": "csi.example.com", "volume_handle": format!("lun-{name}")},
            "faults": [],
            "waiting": [],
            "culprits": [0],
        })
    });
    let culprit = json!({
        "holder": {"workload": {"namespace": "monitoring", "pod": format!("shipper-{node}"), "container": "ship"}},
        "private_bind": {"source": "/", "destination": "/host", "propagation": "rprivate"},
    });
    json!({"check": {"findings": findings.collect::<Value>(), "culprits": [culprit], "gaps": []}})
}

/// The reply to the question of which volumes a node has.
pub fn in_use<'a>(claims: impl IntoIterator<Item = &'a str>) -> Value {
    let volume = |name| json!([{"driver": "csi.example.com", "volume_handle": format!("lun-{name}")}, "in_use"]);
    json!({"volumes": {"volumes": claims.into_iter().map(volume).collect::<Value>(), "gaps": []}})
}

/// The number of an agent's node.
pub fn node_of(pod: &str) -> usize {
    pod.rsplit('-').next().unwrap().parse().unwrap()
}

//! A Deployment with a claim, as the application that is down.

use scenarios::runtimes::{Cluster, IMAGE, Pod};
use scenarios::{Volume, sh};
use serde_json::{Value, json};

use crate::NODE;

pub const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/prod/deployments";
const CLAIMS: &str = "/api/v1/namespaces/prod/persistentvolumeclaims";

/// The Deployment and its claim are `prod/NAME`, and the volume is `pv-NAME`.
pub struct Database<'a> {
    cluster: &'a Cluster,
    name: &'static str,
    pub pod: Pod,
}

impl<'a> Database<'a> {
    pub fn on_csi(cluster: &'a Cluster, name: &'static str, volume: &Volume) -> Self {
        let source = json!({"driver": Volume::DRIVER, "volumeHandle": format!("lun-{volume}")});
        create(cluster, name, "csi", source);
        // The part of the driver's external-attacher.
        let attachment = wait_for_attachment(cluster, name, NODE);
        let attachment = attachment["metadata"]["name"].as_str().unwrap();
        cluster.patch(
            &format!("{ATTACHMENTS}/{attachment}/status"),
            &json!({"status": {"attached": true}}),
        );
        Self::once_ready(cluster, name)
    }

    pub fn on_iscsi(cluster: &'a Cluster, name: &'static str, source: Value) -> Self {
        create(cluster, name, "iscsi", source);
        Self::once_ready(cluster, name)
    }

    fn once_ready(cluster: &'a Cluster, name: &'static str) -> Self {
        let pod = cluster.ready_pod(name);
        sh(format!(
            "echo precious >/proc/{}/root/data/table",
            pod.pid("db")
        ));
        Self { cluster, name, pod }
    }

    /// The name of the pod that a drain has made on this node.
    pub fn replacement_on(&self, node: &str) -> String {
        let pod = self
            .cluster
            .wait_for("the replacement", "/api/v1/namespaces/prod/pods", |pod| {
                pod["spec"]["nodeName"] == node && pod["metadata"]["labels"]["app"] == self.name
            });
        pod["metadata"]["name"].as_str().unwrap().to_owned()
    }

    pub fn wait_until_attached_to(&self, node: &str) {
        wait_for_attachment(self.cluster, self.name, node);
    }

    pub fn remove(self) {
        self.cluster.remove(DEPLOYMENTS);
        self.cluster
            .wait_until("its pods to go", "/api/v1/namespaces/prod/pods", |pods| {
                // No kubelet confirms it on the other node.
                self.cluster
                    .remove("/api/v1/namespaces/prod/pods?gracePeriodSeconds=0");
                pods.is_empty()
            });
        self.cluster.remove(CLAIMS);
    }
}

fn wait_for_attachment(cluster: &Cluster, name: &str, node: &str) -> Value {
    cluster.wait_for(&format!("an attachment to {node}"), ATTACHMENTS, |it| {
        it["spec"]["nodeName"] == node
            && it["spec"]["source"]["persistentVolumeName"] == format!("pv-{name}")
    })
}

fn create(cluster: &Cluster, name: &str, plugin: &str, source: Value) {
    let (volume, size, modes) = (
        format!("pv-{name}"),
        json!({"storage": "32Mi"}),
        ["ReadWriteOnce"],
    );
    let mut spec = json!({"capacity": size, "accessModes": modes});
    spec[plugin] = source;
    cluster.post(
        "/api/v1/persistentvolumes",
        &json!({"metadata": {"name": volume}, "spec": spec}),
    );
    let claim =
        json!({"volumeName": volume, "accessModes": modes, "resources": {"requests": size}});
    cluster.post(CLAIMS, &json!({"metadata": {"name": name}, "spec": claim}));
    let labels = json!({"app": name});
    let pod = json!({
        "automountServiceAccountToken": false,
        "hostNetwork": true,
        "containers": [{"name": "db", "image": IMAGE, "volumeMounts": [{"name": "data", "mountPath": "/data"}]}],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}],
    });
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    cluster.post(
        DEPLOYMENTS,
        &json!({"metadata": {"name": name}, "spec": spec}),
    );
}

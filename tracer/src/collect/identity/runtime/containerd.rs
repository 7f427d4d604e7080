//! containerd: the bundle of each running task.

use serde::Deserialize;

use super::{Learnt, PodLabels, oci};
use crate::collect::identity::files::Files;
use crate::collect::identity::{Workload, name};

/// Its state directory as packaged, and under k3s or RKE2, k0s and `MicroK8s`.
const STATE_DIRECTORIES: [&str; 4] = [
    "/run/containerd",
    "/run/k3s/containerd",
    "/run/k0s/containerd",
    "/var/snap/microk8s/common/run/containerd",
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Annotations {
    #[serde(rename = "io.kubernetes.cri.sandbox-namespace")]
    namespace: String,
    #[serde(rename = "io.kubernetes.cri.sandbox-name")]
    pod: String,
    #[serde(rename = "io.kubernetes.cri.container-name")]
    container: String,
    #[serde(rename = "io.kubernetes.cri.container-type")]
    kind: String,
    #[serde(rename = "nerdctl/name")]
    nerdctl_name: String,
}

pub fn describe(files: &Files, id: &str, workload: &mut Workload) -> Option<Learnt> {
    let namespace = if workload.is_pod() {
        "k8s.io"
    } else {
        "default"
    };
    let config = STATE_DIRECTORIES.iter().find_map(|state| {
        files.document(format!(
            "{state}/io.containerd.runtime.v2.task/{namespace}/{id}/config.json"
        ))
    })?;
    Some(oci::describe(&config, workload, apply))
}

fn apply(annotations: Annotations, workload: &mut Workload) {
    workload.container = name(annotations.nerdctl_name);
    let labels = PodLabels {
        namespace: annotations.namespace,
        pod: annotations.pod,
        container: match annotations.kind.as_str() {
            // What CRI-O, cri-dockerd and cAdvisor call the pause container.
            "sandbox" => "POD".to_owned(),
            _ => annotations.container,
        },
    };
    labels.apply(workload);
}

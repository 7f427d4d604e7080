//! Which hostPath mounts take a private copy of the node's volumes.
//!
//! The chart's admission policy states the same rule in CEL. `tests/tests/cluster/cases.yaml` tests both.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::api::objects::{Annotations, PodSpec};

/// A hostPath of one of these types has no mounts below it.
const NO_DIRECTORY: [&str; 5] = [
    "File",
    "FileOrCreate",
    "Socket",
    "CharDevice",
    "BlockDevice",
];
/// Where kubelet mounts volumes, in its directory.
const VOLUME_DIRECTORIES: [&str; 2] = ["pods/", "plugins/kubernetes.io/"];

#[derive(clap::Args, Clone)]
pub struct KubeletDirectories {
    /// kubelet's directory; may be repeated
    #[arg(long = "kubelet-dir", value_name = "DIR", default_value = "/var/lib/kubelet", value_parser = absolute)]
    given: Vec<String>,
    #[arg(skip)]
    seen: BTreeSet<String>,
}

fn absolute(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    (text.starts_with('/').then(|| directory(text))).ok_or("write an absolute path on the nodes")
}

/// With one slash before and after each name, so that a prefix is a parent.
fn directory(path: &str) -> String {
    let names = path.split('/').filter(|name| !matches!(*name, "" | "."));
    names.fold("/".to_owned(), |path, name| path + name + "/")
}

impl KubeletDirectories {
    /// Each CSI driver mounts the directory in which it registers, and that is one of kubelet's.
    pub fn learn_from(&mut self, pod: &PodSpec) {
        for host_path in pod.volumes.iter().filter_map(|it| it.host_path.as_ref()) {
            if let Some(parent) = directory(&host_path.path).strip_suffix("/plugins_registry/") {
                self.seen.insert(directory(parent));
            }
        }
    }

    /// Whether volumes are mounted at, below or around this path.
    pub fn have_volumes_at(&self, path: &str) -> bool {
        let path = directory(path);
        self.given.iter().chain(&self.seen).any(|kubelet| {
            let mut places = VOLUME_DIRECTORIES.iter().map(|it| format!("{kubelet}{it}"));
            places.any(|volumes| volumes.starts_with(&path) || path.starts_with(&volumes))
        })
    }
}

/// A container's mount of a directory of the node, which the node's unmounts do not reach.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct PrivateMount {
    pub container: String,
    /// With the mount's subPath.
    pub host_path: String,
    pub mount_path: String,
    /// The pod's field that has the container.
    #[serde(skip)]
    pub list: &'static str,
    /// Kubernetes allows that only without propagation.
    #[serde(skip)]
    pub is_recursive_read_only: bool,
}

impl PrivateMount {
    pub fn is_at(&self, container: &str, mount_path: &str) -> bool {
        self.container == container && directory(&self.mount_path) == directory(mount_path)
    }
}

/// Whether its author has said that the pod is to have such mounts.
pub fn is_allowed(pod: &Annotations) -> bool {
    pod.allow_private_host_path.as_deref() == Some("true")
}

/// Each with the places of its container and of its volumeMount in their lists.
pub fn private_mounts(pod: &PodSpec) -> Vec<(PrivateMount, [usize; 2])> {
    let lists = [
        ("containers", &pod.containers),
        ("initContainers", &pod.init_containers),
        ("ephemeralContainers", &pod.ephemeral_containers),
    ];
    let mut found = Vec::new();
    for (list, containers) in lists {
        for (outer, container) in containers.iter().enumerate() {
            // Unless it is a sidecar, its copies are gone before the pod's work begins.
            if list == "initContainers" && container.restart_policy != "Always" {
                continue;
            }
            for (inner, mount) in container.volume_mounts.iter().enumerate() {
                let volume = pod.volumes.iter().find(|it| it.name == mount.name);
                let Some(host) = volume.and_then(|it| it.host_path.as_ref()) else {
                    continue;
                };
                let receives =
                    ["HostToContainer", "Bidirectional"].contains(&&*mount.mount_propagation);
                if receives || NO_DIRECTORY.contains(&&*host.r#type) {
                    continue;
                }
                let mut host_path = directory(&format!("{}/{}", host.path, mount.sub_path));
                host_path.truncate((host_path.len() - 1).max(1));
                let mount = PrivateMount {
                    container: container.name.clone(),
                    host_path,
                    mount_path: mount.mount_path.clone(),
                    list,
                    is_recursive_read_only: ["Enabled", "IfPossible"]
                        .contains(&&*mount.recursive_read_only),
                };
                found.push((mount, [outer, inner]));
            }
        }
    }
    found
}

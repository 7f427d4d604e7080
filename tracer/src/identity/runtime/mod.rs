//! From a workload's ids to its names and binds, by each runtime's own files.
//!
//! Most of these files hold the workload's environment. Each is parsed into a type that has only
//! the wanted fields, and names apart from mounts, so that a change to one does not cost the other.

mod containerd;
mod crio;
mod docker;
mod kubelet;
mod nomad;
mod oci;
mod podman;
#[cfg(test)]
mod tests;

use serde::Deserialize;

use super::cache::Found;
use super::files::Files;
use super::{Runtime, Workload, name};

pub struct Runtimes {
    files: Files,
    logs: kubelet::Logs,
    podman: podman::Store,
    nomad: nomad::Client,
}

impl Runtimes {
    pub fn new(files: Files) -> Self {
        Self {
            files,
            logs: kubelet::Logs::default(),
            podman: podman::Store::default(),
            nomad: nomad::Client::default(),
        }
    }

    /// Adds what the files say to the ids that the cgroup gave.
    pub fn name(&self, mut workload: Workload) -> Found<Workload> {
        let described = match workload.container_id.clone() {
            Some(id) => self.describe_container(&id, &mut workload),
            None => true,
        };
        let named = if workload.is_pod() {
            self.logs.describe(&self.files, &mut workload);
            workload.pod.is_some()
        } else if self.nomad.describe(&self.files, &mut workload) {
            workload.job.is_some()
        } else {
            workload.container.is_some()
        };
        Found {
            value: workload,
            complete: described && named,
        }
    }

    fn describe_container(&self, id: &str, workload: &mut Workload) -> bool {
        let suspects = match workload.runtime {
            Runtime::Unknown => vec![Runtime::Containerd, Runtime::Docker, Runtime::CriO],
            known => vec![known],
        };
        for runtime in suspects {
            let described = match runtime {
                Runtime::Containerd => containerd::describe(&self.files, id, workload),
                Runtime::CriO => crio::describe(&self.files, id, workload),
                Runtime::Docker => docker::describe(&self.files, id, workload),
                Runtime::Podman => self.podman.describe(&self.files, id, workload),
                Runtime::Nomad | Runtime::Systemd | Runtime::Unknown => None,
            };
            if described.is_some() {
                workload.runtime = runtime;
                return true;
            }
        }
        false
    }
}

/// The labels that kubelet gives every container.
#[derive(Default, Deserialize)]
#[serde(default)]
struct PodLabels {
    #[serde(rename = "io.kubernetes.pod.namespace")]
    namespace: String,
    #[serde(rename = "io.kubernetes.pod.name")]
    pod: String,
    #[serde(rename = "io.kubernetes.container.name")]
    container: String,
}

impl PodLabels {
    /// An image can bring any labels, so they count only for a container in a pod's cgroup.
    fn apply(self, workload: &mut Workload) {
        if workload.is_pod() {
            workload.namespace = name(self.namespace);
            workload.pod = name(self.pod);
            workload.container = name(self.container);
        }
    }
}

//! From a workload's ids to its names and binds, by each runtime's own files.
//!
//! Most of these files hold the workload's environment. Each is parsed into a type that has only
//! the wanted fields, and names apart from mounts, so that a change to one does not cost the other.

mod containerd;
mod crio;
mod docker;
mod kubelet;
mod nesting;
mod nomad;
mod oci;
mod podman;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde::Deserialize;

use super::cache::Found;
use super::cgroup::{self, Member, Membership};
use super::files::Files;
use super::{Runtime, Workload, name};
use tracer_model::printable;

/// A workload, as far as its files describe it.
#[derive(Clone, Default)]
pub struct Described {
    pub workload: Option<Arc<Workload>>,
    /// Whether its binds are unknown because a file that may list them could not be read.
    pub unreadable: bool,
}

/// Which parts of a container's record could be decoded, and the cgroup that it gives.
#[derive(Default)]
struct Learnt {
    names: bool,
    binds: bool,
    cgroup: Option<String>,
}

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

    /// The workload of the tasks in a cgroup. Of nested ones it is the outermost on the node,
    /// which is the one that an operator can stop.
    pub fn identify(&self, path: &[u8]) -> Found<Described> {
        let probed = self.files.tracked();
        let inside = match cgroup::parse(path).certain {
            Some(only) if only.cgroup == path => path,
            _ => nesting::within_node(&probed, path),
        };
        let Membership { certain, claimed } = cgroup::parse(inside);
        let (files, is_claimed) = (self.files.tracked(), claimed.is_some());
        let node = &path[..path.len() - inside.len()];
        if let Some(confirmed) = claimed.and_then(|claimed| self.confirm(&files, node, claimed)) {
            return confirmed;
        }
        let mut found = match certain {
            Some(Member { workload, .. }) if has_files(&workload) => self.name(workload),
            unit => Found {
                value: Described {
                    workload: unit.map(|unit| Arc::new(unit.workload)),
                    unreadable: false,
                },
                // The record that confirms a claim may be yet to come.
                complete: !is_claimed,
            },
        };
        // The tasks may be in a container that one of these files would have shown.
        if files.has_failed() || probed.has_failed() {
            found.value.unreadable = true;
            found.complete = false;
        }
        found
    }

    pub fn name_owner(&self, mut workload: Workload) -> Found<Arc<Workload>> {
        if workload.is_pod() {
            self.logs.describe(&self.files, &mut workload);
        } else {
            self.nomad.describe(&self.files, &mut workload);
        }
        Found {
            complete: !workload.lacks_name(),
            value: Arc::new(workload),
        }
    }

    /// The claimed container, if its runtime put it in that very cgroup.
    fn confirm(&self, files: &Files, node: &[u8], claimed: Member) -> Option<Found<Described>> {
        let Member {
            mut workload,
            cgroup,
        } = claimed;
        let id = workload.container_id.clone()?;
        let mut learnt = self.describe_container(files, &id, &mut workload);
        if workload.runtime == Runtime::Docker {
            learnt.cgroup = docker::cgroup(files, &id);
        }
        let recorded = learnt.cgroup.as_deref().map(str::as_bytes);
        // A runtime that is in no cgroup namespace knows the whole path.
        if recorded == Some(cgroup) || recorded == Some(&[node, cgroup].concat()) {
            return Some(self.finish(files, &learnt, workload));
        }
        let path = printable(cgroup);
        tracing::debug!(%path, "no runtime has put a container in this cgroup");
        None
    }

    /// Adds what the files say to the ids that the cgroup gave.
    fn name(&self, mut workload: Workload) -> Found<Described> {
        let files = self.files.tracked();
        let learnt = match workload.container_id.clone() {
            Some(id) => self.describe_container(&files, &id, &mut workload),
            None => Learnt {
                names: true,
                binds: self.nomad.read_binds(&files, &mut workload),
                cgroup: None,
            },
        };
        self.finish(&files, &learnt, workload)
    }

    /// Adds the names that kubelet or Nomad has for a workload whose record has been read.
    fn finish(&self, files: &Files, learnt: &Learnt, mut workload: Workload) -> Found<Described> {
        let unreadable = !learnt.binds && files.has_failed();
        let named = if workload.is_pod() {
            self.logs.describe(&self.files, &mut workload);
            workload.pod.is_some()
        } else if self.nomad.describe(&self.files, &mut workload) {
            workload.job.is_some()
        } else {
            workload.container.is_some()
        };
        if !named {
            tracing::debug!(%workload, "no file has this workload's name");
        }
        Found {
            value: Described {
                workload: Some(Arc::new(workload)),
                unreadable,
            },
            complete: learnt.names && named && !unreadable,
        }
    }

    fn describe_container(&self, files: &Files, id: &str, workload: &mut Workload) -> Learnt {
        let suspects = match workload.runtime {
            Runtime::Unknown => vec![Runtime::Containerd, Runtime::Docker, Runtime::CriO],
            known => vec![known],
        };
        for runtime in suspects {
            let learnt = match runtime {
                Runtime::Containerd => containerd::describe(files, id, workload),
                Runtime::CriO => crio::describe(files, id, workload),
                Runtime::Docker => docker::describe(files, id, workload),
                Runtime::Podman => self.podman.describe(files, id, workload),
                Runtime::Nomad | Runtime::Systemd | Runtime::Unknown => None,
            };
            if let Some(learnt) = learnt {
                if learnt.names {
                    workload.runtime = runtime;
                }
                return learnt;
            }
        }
        Learnt::default()
    }
}

/// A unit has none, and root's runtimes do not know a user's containers.
pub fn has_files(workload: &Workload) -> bool {
    workload.runtime != Runtime::Systemd && !workload.is_rootless()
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

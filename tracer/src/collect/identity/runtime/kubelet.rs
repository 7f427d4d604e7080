//! kubelet's log directories, whose names serve when a runtime's own files do not.

use tracer_model::Printable;

use crate::collect::identity::files::{Files, Listing};
use crate::collect::identity::{Workload, name};

#[derive(Default)]
pub struct Logs {
    /// Namespace and name, by pod uid.
    pods: Listing<(Printable, Printable)>,
    /// Name, by container id.
    containers: Listing<Printable>,
}

impl Logs {
    pub fn describe(&self, files: &Files, workload: &mut Workload) {
        if let (None, Some(uid)) = (&workload.pod, &workload.pod_uid) {
            let listing = || {
                files
                    .list("/var/log/pods")
                    .into_iter()
                    .filter_map(|n| pod(&n))
            };
            (workload.namespace, workload.pod) = self.pods.get(uid, listing).unzip();
        }
        if let (None, Some(id)) = (&workload.container, &workload.container_id) {
            let links = || files.list("/var/log/containers").into_iter();
            workload.container = self
                .containers
                .get(id, || links().filter_map(|n| container(&n)));
        }
    }
}

/// `NAMESPACE_POD_UID`. Kubernetes allows no underscore in a name.
fn pod(directory: &str) -> Option<(String, (Printable, Printable))> {
    let (namespace, rest) = directory.split_once('_')?;
    let (pod, uid) = rest.split_once('_')?;
    Some((uid.to_owned(), (name(namespace)?, name(pod)?)))
}

/// `POD_NAMESPACE_CONTAINER-ID.log`.
fn container(link: &str) -> Option<(String, Printable)> {
    let (_, rest) = link.strip_suffix(".log")?.rsplit_once('_')?;
    let (container, id) = rest.rsplit_once('-')?;
    Some((id.to_owned(), name(container)?))
}

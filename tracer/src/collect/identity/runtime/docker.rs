//! Docker: the record that the daemon keeps of each container.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Learnt, PodLabels, oci};
use crate::collect::identity::files::Files;
use crate::collect::identity::{Bind, Workload, name};

const DATA_ROOTS: [&str; 2] = ["/var/lib/docker", "/var/snap/docker/common/var-lib-docker"];

/// The state of the node's containerd, and of one that the daemon starts for itself.
const CONTAINERD_STATE: [&str; 2] = ["/run/containerd", "/run/docker/containerd/daemon"];

#[derive(Deserialize)]
struct Daemon {
    #[serde(rename = "data-root")]
    data_root: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Named {
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Configured {
    config: Labelled,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Labelled {
    labels: PodLabels,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Mounted {
    /// Go writes an empty map as `null`, but never leaves it out.
    #[serde(deserialize_with = "Option::deserialize")]
    mount_points: Option<BTreeMap<String, MountPoint>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct MountPoint {
    source: String,
    /// What is in force: the daemon makes a bind `rslave` unasked if it contains the data root.
    propagation: Option<String>,
}

/// The daemon's record lacks the container's cgroup, but the bundle that it gives containerd has it.
pub fn cgroup(files: &Files, id: &str) -> Option<String> {
    CONTAINERD_STATE.iter().find_map(|state| {
        let bundle = format!("{state}/io.containerd.runtime.v2.task/moby/{id}/config.json");
        oci::cgroup(&files.document(bundle)?)
    })
}

pub fn describe(files: &Files, id: &str, workload: &mut Workload) -> Option<Learnt> {
    let record_in = |root: &str| files.document(format!("{root}/containers/{id}/config.v2.json"));
    let record = DATA_ROOTS.into_iter().find_map(record_in).or_else(|| {
        let daemon: Daemon = files.json("/etc/docker/daemon.json")?;
        record_in(&daemon.data_root?)
    })?;
    let mut learnt = Learnt::default();
    if let Some(Mounted { mount_points }) = record.decode() {
        let binds = mount_points
            .iter()
            .flatten()
            .filter(|(_, at)| !at.source.is_empty());
        workload.set_binds(binds.map(|(destination, at)| {
            let propagation = at.propagation.as_deref().unwrap_or("rprivate");
            Bind::new(&at.source, destination, propagation)
        }));
        learnt.binds = true;
    }
    if let Some(named) = record.decode::<Named>() {
        workload.container = name(named.name.trim_start_matches('/'));
        if let Some(Configured { config }) = record.decode() {
            config.labels.apply(workload);
        }
        learnt.names = true;
    }
    Some(learnt)
}

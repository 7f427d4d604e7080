//! Docker: the record that the daemon keeps of each container.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::PodLabels;
use crate::identity::files::Files;
use crate::identity::{Bind, Workload, name};

const DATA_ROOTS: [&str; 2] = ["/var/lib/docker", "/var/snap/docker/common/var-lib-docker"];

#[derive(Deserialize)]
struct Daemon {
    #[serde(rename = "data-root")]
    data_root: String,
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
    mount_points: BTreeMap<String, MountPoint>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct MountPoint {
    source: String,
    /// What is in force: the daemon makes a bind `rslave` unasked if it contains the data root.
    propagation: Option<String>,
}

pub fn describe(files: &Files, id: &str, workload: &mut Workload) -> Option<()> {
    let record_in = |root: &str| files.read(format!("{root}/containers/{id}/config.v2.json"));
    let record = DATA_ROOTS.into_iter().find_map(record_in).or_else(|| {
        let daemon: Daemon = files.json("/etc/docker/daemon.json")?;
        record_in(&daemon.data_root)
    })?;
    if let Ok(Mounted { mount_points }) = serde_json::from_slice(&record) {
        let binds = mount_points.iter().filter(|(_, at)| !at.source.is_empty());
        workload.set_binds(binds.map(|(destination, at)| {
            let propagation = at.propagation.as_deref().unwrap_or("rprivate");
            Bind::new(&at.source, destination, propagation)
        }));
    }
    let named: Named = serde_json::from_slice(&record).ok()?;
    workload.container = name(named.name.trim_start_matches('/'));
    if let Ok(Configured { config }) = serde_json::from_slice(&record) {
        config.labels.apply(workload);
    }
    Some(())
}

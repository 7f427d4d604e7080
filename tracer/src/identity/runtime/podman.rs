//! Podman: containers/storage has the names and the bundles, so its database is not needed.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::oci;
use crate::identity::files::{Files, Index};
use crate::identity::{Workload, name};

const KEPT: &str = "/var/lib/containers/storage/overlay-containers";
const TRANSIENT: &str = "/run/containers/storage/overlay-containers";

#[derive(Deserialize)]
struct Container {
    id: String,
    #[serde(default)]
    names: Vec<String>,
}

#[derive(Default)]
pub struct Store {
    names: Index<String>,
}

impl Store {
    pub fn describe(&self, files: &Files, id: &str, workload: &mut Workload) -> Option<()> {
        workload.container = self.names.get(id, || {
            // A container run with `--rm` is in a volatile list.
            let lists = [
                format!("{KEPT}/containers.json"),
                format!("{KEPT}/volatile-containers.json"),
                format!("{TRANSIENT}/volatile-containers.json"),
            ];
            lists
                .into_iter()
                .filter_map(|list| files.json::<Vec<Container>>(list))
                .flatten()
                .filter_map(|listed| Some((name(listed.id)?, name(listed.names.first()?)?)))
        });
        let config = [KEPT, TRANSIENT]
            .iter()
            .find_map(|store| files.read(format!("{store}/{id}/userdata/config.json")))?;
        oci::describe::<IgnoredAny>(&config, workload).map(drop)
    }
}

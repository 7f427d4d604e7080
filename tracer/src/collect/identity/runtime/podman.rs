//! Podman: containers/storage has the names and the bundles, so its database is not needed.

use serde::Deserialize;
use serde::de::IgnoredAny;

use tracer_model::Printable;

use super::{Learnt, oci};
use crate::collect::identity::files::{Files, Listing};
use crate::collect::identity::{Workload, name};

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
    names: Listing<Printable>,
}

impl Store {
    pub fn describe(&self, files: &Files, id: &str, workload: &mut Workload) -> Option<Learnt> {
        workload.container = self.names.get(id, || {
            // The lists have no binds, so the caller need not learn of their failures.
            let files = files.tracked();
            // A container run with `--rm` is in a volatile list.
            let lists = [
                format!("{KEPT}/containers.json"),
                format!("{KEPT}/volatile-containers.json"),
                format!("{TRANSIENT}/volatile-containers.json"),
            ];
            lists
                .into_iter()
                .filter_map(move |list| files.json::<Vec<Container>>(list))
                .flatten()
                .filter_map(|listed| {
                    Some((name(listed.id)?.to_string(), name(listed.names.first()?)?))
                })
        });
        let config = [KEPT, TRANSIENT]
            .iter()
            .find_map(|store| files.document(format!("{store}/{id}/userdata/config.json")))?;
        Some(oci::describe(&config, workload, |_: IgnoredAny, _| {}))
    }
}

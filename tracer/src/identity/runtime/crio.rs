//! CRI-O: the bundle that it keeps in containers/storage.

use super::{PodLabels, oci};
use crate::identity::Workload;
use crate::identity::files::Files;

const STORES: [&str; 2] = ["/run/containers/storage", "/var/lib/containers/storage"];

pub fn describe(files: &Files, id: &str, workload: &mut Workload) -> Option<()> {
    let labels: PodLabels = STORES.iter().find_map(|store| {
        let config = files.read(format!(
            "{store}/overlay-containers/{id}/userdata/config.json"
        ))?;
        oci::describe(&config, workload)
    })?;
    labels.apply(workload);
    Some(())
}

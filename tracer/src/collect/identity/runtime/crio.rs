//! CRI-O: the bundle that it keeps in containers/storage.

use super::{Learnt, PodLabels, oci};
use crate::collect::identity::Workload;
use crate::collect::identity::files::Files;

const STORES: [&str; 2] = ["/run/containers/storage", "/var/lib/containers/storage"];

pub fn describe(files: &Files, id: &str, workload: &mut Workload) -> Option<Learnt> {
    let mut configs = STORES.iter().filter_map(|store| {
        files.document(format!(
            "{store}/overlay-containers/{id}/userdata/config.json"
        ))
    });
    let mut learnt = oci::describe(&configs.next()?, workload, PodLabels::apply);
    // Each store has a copy.
    if !learnt.names
        && let Some(copy) = configs.next()
    {
        learnt = oci::describe(&copy, workload, PodLabels::apply);
    }
    Some(learnt)
}

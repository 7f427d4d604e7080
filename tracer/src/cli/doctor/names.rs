//! Whether workloads and volumes can be named.

use super::{Checklist, Grade};
use crate::collect::Collector;
use crate::collect::paths::{NODE_ROOT, reach_node_root};

pub(super) fn check(list: &mut Checklist, collector: &Collector) {
    let cost = "so workloads and volumes have ids and no names";
    if !collector.kernel.shares_pids_with_node() {
        list.add(
            Grade::Degraded,
            "names",
            format_args!(
                "this is not the node's pid namespace, {cost}. Set hostPID: true, or --pid=host"
            ),
        );
    } else if let Err(error) = reach_node_root() {
        let remedy = "Add CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH, and set AppArmor to Unconfined";
        list.add(
            Grade::Degraded,
            "names",
            format_args!("cannot follow {NODE_ROOT} ({error}), {cost}. {remedy}"),
        );
    } else if collector.kernel.nested.is_some() {
        let finding = "the node is a container, as under kind. Pids are those inside it";
        list.add(Grade::Ok, "names", finding);
    } else {
        list.add(Grade::Ok, "names", "the runtimes' files are within reach");
    }
}

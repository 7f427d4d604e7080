//! Keeping a drain from sticking: copies at risk, many devices at once, and the automatic release.

mod at_risk;
mod automatic;
mod many;
mod privileges;
mod whole_node;

use std::fs;

use scenarios::{Pid, Volume};

/// Whether the process's namespace has a mount on the directory where the node mounts the volume.
fn has_copy(pid: Pid, volume: &Volume) -> bool {
    let table = fs::read_to_string(format!("/proc/{pid}/mountinfo")).unwrap();
    table.contains(&format!("{} ", volume.mount_point()))
}

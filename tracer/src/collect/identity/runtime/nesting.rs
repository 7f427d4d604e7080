//! A node that is itself a container, as under kind or LXC.
//!
//! Its workloads' cgroups lie below that container's. So do those that a container on a plain node
//! makes up, and only the node's own view of its cgroups tells the two apart.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;

use crate::collect::identity::cgroup::parse;
use crate::collect::identity::files::Files;

/// Where cgroup v2 and one hierarchy of v1 are mounted, each with a file that every cgroup has but
/// the kernel's topmost.
const HIERARCHIES: [(&str, &str); 2] = [
    ("/sys/fs/cgroup", "cgroup.type"),
    ("/sys/fs/cgroup/pids", "pids.max"),
];

/// The path without the part that leads to the node's own cgroup.
pub fn within_node<'a>(files: &Files, path: &'a [u8]) -> &'a [u8] {
    let inside = below_init(files, path).or_else(|| below_mounted_root(files, path));
    // A cgroup that could not be looked at may have been the right one.
    inside.filter(|_| !files.has_failed()).unwrap_or(path)
}

/// Without a cgroup namespace, PID 1's cgroup names the containers that the node is in.
fn below_init<'a>(files: &Files, path: &'a [u8]) -> Option<&'a [u8]> {
    let init = files.read("/proc/1/cgroup")?;
    let init = String::from_utf8_lossy(&init);
    let step = |path: &&'a [u8]| {
        let outer = parse(path).certain?;
        let rest = &path[outer.cgroup.len()..];
        (init.contains(outer.workload.container_id?.as_str()) && !rest.is_empty()).then_some(rest)
    };
    std::iter::successors(step(&path), step).last()
}

/// With one, the node has mounted only its own subtree. The longest end of the path that is there
/// is the true one: a shorter one may copy the path of another workload.
fn below_mounted_root<'a>(files: &Files, path: &'a [u8]) -> Option<&'a [u8]> {
    let (mount, _) = HIERARCHIES
        .iter()
        .find(|(mount, file)| files.exists(format!("{mount}/{file}")))?;
    let starts = (0..path.len()).filter(|&start| path[start] == b'/');
    starts.map(|start| &path[start..]).find(|end| {
        let found = parse(end);
        found.certain.or(found.claimed).is_some_and(|outermost| {
            files.exists(OsStr::from_bytes(
                &[mount.as_bytes(), outermost.cgroup].concat(),
            ))
        })
    })
}

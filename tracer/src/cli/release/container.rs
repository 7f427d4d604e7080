//! Reaching an agent that runs in another container, with no mount in common.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// A shorter one might be a part of any cgroup's name.
const MIN_ID: usize = 12;

/// As a pod's status has it, or bare.
pub(super) fn id(text: &str) -> Result<String, &'static str> {
    let id = text.split_once("://").map_or(text, |(_, id)| id);
    (id.len() >= MIN_ID && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then(|| id.to_owned())
        .ok_or("write a container's id: 12 or more hexadecimal digits")
}

/// The way to `socket` through the root of a process of that container.
pub(super) fn socket_in(id: &str, socket: &Path) -> Result<PathBuf> {
    let processes = fs::read_dir("/proc").context("cannot list the processes")?;
    let is_inside = |process: &PathBuf| {
        fs::read_to_string(process.join("cgroup")).is_ok_and(|cgroups| cgroups.contains(id))
    };
    let inside = processes.flatten().map(|it| it.path()).filter(is_inside);
    let relative = socket.strip_prefix("/").unwrap_or(socket);
    inside
        .map(|process| process.join("root").join(relative))
        .find(|path| path.exists())
        .with_context(|| {
            format!(
                "no process of the container {id} has {}, so nothing was changed. If the agent is restarting, try again",
                socket.display()
            )
        })
}

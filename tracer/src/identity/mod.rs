//! Names: which workload a process belongs to, and which volume a device is.
//!
//! Cgroup and mount paths give ids, and other programs' files turn those into names. A file that
//! is missing, damaged or slow costs its name; the id is shown instead.

mod cache;
mod cgroup;
mod files;
#[cfg(test)]
mod fixtures;
mod runtime;
mod volume;
mod workload;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use self::cache::{Cache, Found};
use self::files::Files;
use self::runtime::Runtimes;
pub use self::volume::{Volume, VolumePath, volume_path};
pub use self::workload::{Bind, Runtime, Workload};
use crate::text;

/// Longer than any name that Kubernetes, systemd or CSI allows.
const MAX_NAME: usize = 256;

/// A volume's first few mounts say all there is to know; a mount storm adds thousands.
const MAX_VOLUME_PATHS: usize = 16;

/// Finds names, and remembers them for a while after their files have gone.
pub struct Identifier {
    files: Files,
    runtimes: Arc<Runtimes>,
    workloads: Cache<Vec<Workload>, Arc<Workload>>,
    volumes: Cache<Vec<u8>, Volume>,
}

impl Identifier {
    /// `node_root` is the node's root directory as this process can reach it: `/proc/1/root`.
    pub fn new(node_root: PathBuf) -> Self {
        let files = Files::new(node_root);
        Self {
            runtimes: Arc::new(Runtimes::new(files.clone())),
            files,
            workloads: Cache::default(),
            volumes: Cache::default(),
        }
    }

    /// The workload of a task, from its absolute cgroup path in every hierarchy.
    pub fn workload(&mut self, cgroups: &[Vec<u8>], deadline: Instant) -> Option<Arc<Workload>> {
        let nested = cgroup::workloads(cgroups);
        let outermost = nested.first()?.clone();
        if outermost.runtime == Runtime::Systemd || outermost.is_rootless() {
            return Some(Arc::new(outermost));
        }
        let runtimes = Arc::clone(&self.runtimes);
        let named = self.workloads.get(&nested, deadline, move |nested| {
            // The outermost container is the one that an operator can stop. It has no files here
            // when the node is itself that container, as under kind.
            let mut found = nested.iter().map(|ids| runtimes.name(ids.clone()));
            let first = found.next()?;
            let best = if first.complete {
                first
            } else {
                found.find(|inner| inner.complete).unwrap_or(first)
            };
            Some(Found {
                value: Arc::new(best.value),
                complete: best.complete,
            })
        });
        Some(named.unwrap_or_else(|| Arc::new(outermost)))
    }

    /// The volume that is mounted at these paths, on the node or inside a holder.
    pub fn volume(&mut self, paths: &[Vec<u8>], deadline: Instant) -> Option<Volume> {
        let mut known = Volume::default();
        let places = paths
            .iter()
            .filter_map(|path| Some((path, volume::Place::of(path)?)));
        for (path, place) in places.take(MAX_VOLUME_PATHS) {
            let in_path = place.volume.clone();
            let mut found = if place.has_metadata() {
                let files = self.files.clone();
                self.volumes
                    .get(path, deadline, move |_| Some(place.read(&files)))
                    .unwrap_or(in_path)
            } else {
                in_path
            };
            found.merge(known);
            known = found;
            if known.is_fully_named() {
                break;
            }
        }
        (known != Volume::default()).then_some(known)
    }

    /// Whether a look-up ran out of time since the last call.
    pub fn take_late(&mut self) -> bool {
        self.workloads.take_late() | self.volumes.take_late()
    }
}

/// Somebody else's name for something, made safe to keep and show. An empty one is none.
fn name(bytes: impl AsRef<[u8]>) -> Option<String> {
    let bytes = bytes.as_ref();
    (!bytes.is_empty()).then(|| bounded(bytes, MAX_NAME))
}

fn bounded(bytes: &[u8], limit: usize) -> String {
    let enough = &bytes[..bytes.len().min(limit + 1)];
    text::shortened(&text::printable(enough), limit)
}

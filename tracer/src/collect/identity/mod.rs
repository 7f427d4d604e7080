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

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use tracer_model::volume::VolumeDirectory;
use tracer_model::{Bind, Runtime, Volume, Workload, name, printable};

use self::cache::{Cache, Found};
pub use self::files::Files;
use self::runtime::{Described, Runtimes};

/// A volume's first few mounts say all there is to know; a mount storm adds thousands.
const MAX_VOLUME_PATHS: usize = 16;

/// The workload that these cgroups are certainly in, by its ids alone.
pub fn ids_in(cgroups: &[Vec<u8>]) -> Option<Workload> {
    Some(
        cgroup::parse(cgroup::most_telling(cgroups)?)
            .certain?
            .workload,
    )
}

/// Finds names, and remembers them for a while after their files have gone.
pub struct Identifier {
    files: Files,
    runtimes: Arc<Runtimes>,
    workloads: Cache<Vec<u8>, Described>,
    owners: Cache<Workload, Arc<Workload>>,
    /// Each with whether a file of it could not be read.
    volumes: Cache<Vec<u8>, (Volume, bool)>,
    unreadable: bool,
    unread_volume: bool,
}

impl Identifier {
    /// `node_root` is the node's root directory as this process can reach it: `/proc/1/root`.
    pub fn new(node_root: PathBuf) -> Self {
        let files = Files::new(node_root);
        Self {
            runtimes: Arc::new(Runtimes::new(files.clone())),
            files,
            workloads: Cache::default(),
            owners: Cache::default(),
            volumes: Cache::default(),
            unreadable: false,
            unread_volume: false,
        }
    }

    /// The workload of a task, from its absolute cgroup path in every hierarchy.
    pub fn workload(&mut self, cgroups: &[Vec<u8>], deadline: Instant) -> Option<Arc<Workload>> {
        let path = cgroup::most_telling(cgroups)?;
        let certain = cgroup::parse(path).certain;
        let is_all_known = certain.as_ref().is_some_and(|member| {
            member.workload.is_rootless()
                || member.cgroup == path && !runtime::has_files(&member.workload)
        });
        if !is_all_known {
            let runtimes = Arc::clone(&self.runtimes);
            let identify = move |path: &Vec<u8>| Some(runtimes.identify(path));
            if let Some(described) = self.workloads.get(&path.to_vec(), deadline, identify) {
                self.unreadable |= described.unreadable;
                return described.workload;
            }
            let path = printable(path);
            tracing::debug!(%path, "the names for this cgroup were not read in time");
        }
        certain.map(|member| Arc::new(member.workload))
    }

    /// A pod or an allocation with its name, from its id. It may have no process left.
    pub fn owner(&mut self, ids: Workload, deadline: Instant) -> Arc<Workload> {
        let runtimes = Arc::clone(&self.runtimes);
        let name = move |ids: &Workload| Some(runtimes.name_owner(ids.clone()));
        (self.owners.get(&ids, deadline, name)).unwrap_or_else(|| Arc::new(ids))
    }

    /// The volume that is mounted at these paths, on the node or inside a holder.
    pub fn volume(&mut self, paths: &[Vec<u8>], deadline: Instant) -> Option<Volume> {
        let mut known = Volume::default();
        let directories = paths
            .iter()
            .filter_map(|path| Some((path, VolumeDirectory::of(path)?)));
        for (path, directory) in directories.take(MAX_VOLUME_PATHS) {
            let in_path = directory.volume.clone();
            let mut found = if directory.has_metadata() {
                let files = self.files.tracked();
                let read = move |_: &_| {
                    let Found { value, complete } = volume::read(directory, &files);
                    let value = (value, !complete && files.has_failed());
                    Some(Found { value, complete })
                };
                let (volume, has_failed) = self
                    .volumes
                    .get(path, deadline, read)
                    .unwrap_or((in_path, true));
                self.unread_volume |= self.volumes.take_late() || has_failed;
                volume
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

    /// Whether the look-up of a workload ran out of time since the last call.
    pub fn take_late(&mut self) -> bool {
        self.workloads.take_late()
    }

    /// Whether a volume's file was late or unreadable since the last call, and not merely absent.
    pub fn take_unread_volume(&mut self) -> bool {
        std::mem::take(&mut self.unread_volume)
    }

    /// Whether a workload given since the last call lacks its binds because a file that may list
    /// them could not be read or decoded. A file that is absent does not count.
    pub fn take_unreadable(&mut self) -> bool {
        std::mem::take(&mut self.unreadable)
    }
}

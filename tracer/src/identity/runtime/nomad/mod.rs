//! Nomad: the allocation's directory, and the client's state beside it.

mod bolt;
#[cfg(test)]
mod tests;

use std::io::{BufRead as _, BufReader, Read as _};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::identity::cgroup::is_uuid;
use crate::identity::files::{Files, Index};
use crate::identity::{Bind, Runtime, Workload, name};

/// Tried when the allocations are not in `DATA_DIR/alloc`.
const DATA_DIRECTORIES: [&str; 3] = ["/opt/nomad/data", "/opt/nomad", "/var/lib/nomad"];
const MAX_MOUNTINFO_BYTES: u64 = 16 << 20;
/// An allocation has one executor state for each task, and its tasks can add more.
const MAX_EXECUTORS: usize = 32;

#[derive(Deserialize)]
struct Record {
    #[serde(rename = "Alloc")]
    allocation: Allocation,
}

#[derive(Deserialize)]
struct Allocation {
    #[serde(rename = "JobID")]
    job: String,
    #[serde(rename = "Namespace", default)]
    namespace: String,
}

/// libcontainer's `state.json`, which the exec and java drivers leave.
#[derive(Deserialize)]
struct Executor {
    config: Sandbox,
}

#[derive(Deserialize)]
struct Sandbox {
    rootfs: PathBuf,
    mounts: Vec<Mount>,
}

#[derive(Deserialize)]
struct Mount {
    source: String,
    destination: String,
    device: String,
    propagation_flags: Option<Vec<libc::c_ulong>>,
}

impl Mount {
    fn bind(&self) -> Option<Bind> {
        let propagation = match self.propagation_flags.iter().flatten().last() {
            Some(flags) if flags & libc::MS_SHARED != 0 => "rshared",
            Some(flags) if flags & libc::MS_SLAVE != 0 => "rslave",
            _ => "rprivate",
        };
        (self.device == "bind").then(|| Bind::new(&self.source, &self.destination, propagation))
    }
}

#[derive(Default)]
pub struct Client {
    /// Each allocation's directory, by its id.
    directories: Index<PathBuf>,
}

impl Client {
    /// Adds what Nomad knows of the workload, and says whether it is a Nomad task at all.
    pub fn describe(&self, files: &Files, workload: &mut Workload) -> bool {
        let mut directory = adopt_container(workload);
        let Some(id) = workload.allocation.clone() else {
            return false;
        };
        if workload.runtime == Runtime::Nomad {
            directory = self.directories.get(&id, || allocation_directories(files));
            if let Some(directory) = &directory {
                read_binds(files, directory, workload);
            }
        }
        let beside = directory.as_deref().and_then(|own| own.ancestors().nth(2));
        let allocation = beside
            .into_iter()
            .chain(DATA_DIRECTORIES.map(Path::new))
            .find_map(|data| read_allocation(files, data, &id));
        if let Some(allocation) = allocation {
            workload.job = name(allocation.job);
            workload.namespace = name(allocation.namespace);
        }
        true
    }
}

/// The Docker and Podman drivers call a container `TASK-ALLOCATION`, and bind the allocation's
/// shared directory into it. Returns the allocation's own directory.
fn adopt_container(workload: &mut Workload) -> Option<PathBuf> {
    let container = workload.container.as_ref()?;
    let (task, id) = container.split_at_checked(container.len().checked_sub(36)?)?;
    let task = task.strip_suffix('-').filter(|_| is_uuid(id))?;
    let shared = Path::new(id).join("alloc");
    let mut sources = workload.binds.iter().map(|bind| Path::new(&bind.source));
    let directory = sources.find(|source| source.ends_with(&shared))?.parent()?;
    workload.task = Some(task.to_owned());
    workload.allocation = Some(id.to_owned());
    Some(directory.to_owned())
}

/// The data directory can be anywhere, but every task has a tmpfs at `ALLOCATION/TASK/secrets`.
fn allocation_directories(files: &Files) -> impl Iterator<Item = (String, PathBuf)> {
    let mountinfo = files.open("/proc/1/mountinfo").into_iter();
    mountinfo
        .flat_map(|file| BufReader::new(file.take(MAX_MOUNTINFO_BYTES)).split(b'\n'))
        .map_while(Result::ok)
        .filter_map(|line| {
            let mount_point = line.split(|&byte| byte == b' ').nth(4)?;
            let task = str::from_utf8(mount_point).ok()?.strip_suffix("/secrets")?;
            let directory = task.rsplit_once('/')?.0;
            let id = directory.rsplit_once('/')?.1;
            is_uuid(id).then(|| (id.to_owned(), directory.replace(r"\040", " ").into()))
        })
}

fn read_binds(files: &Files, allocation: &Path, workload: &mut Workload) {
    let executors = allocation.join("alloc/container");
    let task = workload.task.clone().unwrap_or_default();
    let ids = files.list(&executors).into_iter().take(MAX_EXECUTORS);
    let own = ids
        .filter_map(|id| files.json::<Executor>(executors.join(id).join("state.json")))
        .find(|executor| executor.config.rootfs.ends_with(&task));
    if let Some(Executor { config }) = own {
        workload.set_binds(config.mounts.iter().filter_map(Mount::bind));
    }
}

/// The job's name is nowhere else on the node, but for the task's environment.
fn read_allocation(files: &Files, data: &Path, id: &str) -> Option<Allocation> {
    let state = files.open(data.join("client/state.db"))?;
    parse_allocation(&bolt::get(&state, &["allocations", id], "alloc")?)
}

fn parse_allocation(record: &[u8]) -> Option<Allocation> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(record);
    decoder.set_max_depth(64);
    Some(Record::deserialize(&mut decoder).ok()?.allocation)
}

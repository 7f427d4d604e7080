//! Nomad: the allocation's directory, and the client's state beside it.

mod bolt;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;
use std::io::{BufRead as _, BufReader, Read as _};
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::collect::identity::cgroup::is_uuid;
use crate::collect::identity::files::{Files, Listing, log_unread};
use crate::collect::identity::{Bind, Runtime, Workload, name};
use crate::octal;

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
    directories: Listing<PathBuf>,
}

impl Client {
    /// Gives a task that is no container its binds, and says whether a file listed them.
    pub fn read_binds(&self, files: &Files, workload: &mut Workload) -> bool {
        let id = workload.allocation.as_ref();
        id.and_then(|id| self.directories.get(id, || allocation_directories(files)))
            .is_some_and(|directory| read_binds(files, &directory, workload))
    }

    /// Adds what Nomad knows of the workload, and says whether it is a Nomad task at all.
    pub fn describe(&self, files: &Files, workload: &mut Workload) -> bool {
        let mut directory = adopt_container(workload);
        let Some(id) = workload.allocation.clone() else {
            return false;
        };
        if workload.runtime == Runtime::Nomad {
            directory = self.directories.get(&id, || allocation_directories(files));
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
    let mut sources = workload
        .binds
        .iter()
        .map(|bind| Path::new(bind.source.as_str()));
    let directory = sources.find(|source| source.ends_with(&shared))?.parent()?;
    workload.task = task.parse().ok();
    workload.allocation = id.parse().ok();
    Some(directory.to_owned())
}

/// The data directory can be anywhere, but every task has a tmpfs at `ALLOCATION/TASK/secrets`.
fn allocation_directories(files: &Files) -> impl Iterator<Item = (String, PathBuf)> {
    let path = Path::new("/proc/1/mountinfo");
    let mut table = files
        .open(path)
        .map(|file| BufReader::new(file.take(MAX_MOUNTINFO_BYTES)));
    let lines = std::iter::from_fn(move || {
        let (table, mut line) = (table.as_mut()?, Vec::new());
        match table.read_until(b'\n', &mut line) {
            Ok(0) if table.get_ref().limit() == 0 => files.fail(path, "file too large"),
            Ok(0) => {}
            Ok(_) => return Some(line),
            Err(error) => files.fail(path, error),
        }
        None
    });
    lines.filter_map(|line| {
        let mount_point = octal::unescape(line.split(|&byte| byte == b' ').nth(4)?);
        let task = OsStr::from_bytes(mount_point.strip_suffix(b"/secrets")?);
        let directory = Path::new(task).parent()?;
        let id = directory.file_name()?.to_str()?;
        is_uuid(id).then(|| (id.to_owned(), directory.to_owned()))
    })
}

fn read_binds(files: &Files, allocation: &Path, workload: &mut Workload) -> bool {
    let executors = allocation.join("alloc/container");
    let task = workload.task.clone().unwrap_or_default();
    let ids = files.list(&executors);
    if ids.len() > MAX_EXECUTORS {
        files.fail(&executors, "too many entries");
    }
    let own = ids
        .iter()
        .take(MAX_EXECUTORS)
        .filter_map(|id| files.json::<Executor>(executors.join(id).join("state.json")))
        .find(|executor| executor.config.rootfs.ends_with(task.as_str()));
    if let Some(Executor { config }) = &own {
        workload.set_binds(config.mounts.iter().filter_map(Mount::bind));
    }
    own.is_some()
}

/// The job's name is nowhere else on the node, but for the task's environment.
fn read_allocation(files: &Files, data: &Path, id: &str) -> Option<Allocation> {
    let path = data.join("client/state.db");
    let state = files.open(&path)?;
    let record = bolt::get(&state, &["allocations", id], "alloc")
        .map_err(|error| log_unread(&path, error))
        .ok()?;
    let allocation = parse_allocation(&record);
    if allocation.is_none() {
        // The decoder's own error can quote the record.
        log_unread(&path, "a record of an unknown shape");
    }
    allocation
}

fn parse_allocation(record: &[u8]) -> Option<Allocation> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(record);
    decoder.set_max_depth(64);
    Some(Record::deserialize(&mut decoder).ok()?.allocation)
}

//! Loading the probes, keeping them attached, and collecting their records.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use aya::maps::{Array, HashMap, MapData, PerCpuArray, RingBuf};
use aya::{Ebpf, EbpfLoader, include_bytes_aligned};
use aya_log::EbpfLogger;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracer_ebpf::record::{LOST_ALL, LOST_ANYWHERE, kind};
use tracer_model::DeviceNumber;
use tracer_model::history::Loss;

use super::btf::Btf;
use super::event::Event;
use super::hooks::{Hook, Probe};
use super::layout::{Layout, Types};
use super::privileges::{self, CapabilitySet};
use super::{Error, attach, settings};

pub(super) static OBJECT: &[u8] = include_bytes_aligned!("../../bpf/x86_64/probes.o");

/// Counts a task's execs. See `begin_new_exec` in
/// <https://github.com/torvalds/linux/blob/v6.12/fs/exec.c>.
const EXEC_ID: &str = "task_struct.self_exec_id";

/// The one problem of a probe that fixes itself.
pub const DM_NOT_LOADED: &str = "dm_mod is not loaded yet";

/// More records than a ring holds: a producer that keeps up with the reader cannot keep it here.
const MAX_DRAIN: usize = 16_384;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Report the path of each mount and unmount.
    pub paths: bool,
    /// Report the filesystems that are on no block device too.
    pub all_filesystems: bool,
    /// Whether to report those of them that store data, such as NFS.
    pub all_storage: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProbeStatus {
    pub probe: Probe,
    pub symbol: &'static str,
    /// Why it is not attached, and the remedy.
    pub problem: Option<String>,
}

/// The attached probes. They are tied to file descriptors, so they end with the process.
pub struct Probes {
    object: Ebpf,
    tracepoints: Vec<attach::Tracepoint>,
    activity: RingBuf<MapData>,
    removals: RingBuf<MapData>,
    lost: PerCpuArray<MapData, u64>,
    lost_on: HashMap<MapData, [u32; 2], u8>,
    /// That counter, at the last [`Self::take_losses`].
    lost_anywhere: u64,
    crowded: Array<MapData, u32>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    last_drained: usize,
    status: Vec<ProbeStatus>,
    /// The inode of `/sys/module/dm_mod` when the kprobes were attached; a reload changes it.
    dm_module: Option<u64>,
}

fn map<M: TryFrom<aya::maps::Map, Error = aya::maps::MapError>>(
    object: &mut Ebpf,
    name: &str,
) -> Result<M, Error> {
    let map = object
        .take_map(name)
        .expect("the embedded object has this map");
    map.try_into()
        .map_err(|error| Error::refused(format!("the map {name}"), &error))
}

impl Probes {
    /// Attaches what it can. Only the probe that sees flushes is indispensable.
    pub fn attach(layout: &Layout, options: Options) -> Result<Self, Error> {
        let verbose = tracing::enabled!(tracing::Level::DEBUG);
        let btf = Btf::of_kernel()?;
        let exec_id = btf.offset(EXEC_ID).ok_or(Error::MissingMember(EXEC_ID))?;
        let arguments = attach::arguments(&btf);
        // One parsed BTF at a time: together they would set the agent's peak memory.
        drop(btf);
        let settings = settings::of(layout, exec_id, options, verbose);
        let mut object = EbpfLoader::new()
            .btf(None)
            .override_global("SETTINGS", &settings, true)
            .load(OBJECT)
            .map_err(|error| Error::refused("the probes", &error))?;
        let (status, tracepoints) = attach::all(&mut object, arguments)?;
        let mut probes = Self {
            activity: map(&mut object, "ACTIVITY")?,
            removals: map(&mut object, "REMOVALS")?,
            lost: map(&mut object, "LOST")?,
            lost_on: map(&mut object, "LOST_ON")?,
            lost_anywhere: 0,
            crowded: map(&mut object, "CROWDED")?,
            logger: verbose
                .then(|| {
                    EbpfLogger::init(&mut object)
                        .inspect_err(|error| tracing::debug!(%error, "the probes cannot log"))
                        .ok()
                })
                .flatten(),
            object,
            tracepoints,
            status,
            last_drained: 0,
            dm_module: None,
        };
        probes.attach_to_dm(dm_module());
        Ok(probes)
    }

    pub fn status(&self) -> &[ProbeStatus] {
        &self.status
    }

    /// Has mounts of any filesystem reported, in a namespace with at least this many.
    pub fn report_crowds_from(&mut self, mounts: u32) {
        // The array's only index cannot be out of bounds.
        let _ = self.crowded.set(0, mounts, 0);
    }

    /// Follows device-mapper's module as it loads and unloads.
    pub fn follow_dm(&mut self) {
        let module = dm_module();
        if module != self.dm_module {
            privileges::with_sys_admin(|| self.attach_to_dm(module));
        }
    }

    fn attach_to_dm(&mut self, module: Option<u64>) {
        self.dm_module = module;
        self.status.retain(|status| status.probe != Probe::DmRemove);
        let obstacle = privileges::missing(CapabilitySet::SYS_ADMIN)
            .map(|missing| format!("its kprobes need {missing}, which is optional"))
            .or_else(|| module.is_none().then(|| DM_NOT_LOADED.to_owned()));
        for hook in Probe::DmRemove.hooks() {
            let &Hook::Kprobe { program, function } = hook else {
                continue;
            };
            let problem = obstacle.clone().or_else(|| {
                attach::kprobe(&mut self.object, program, function)
                    .err()
                    .map(|e| e.to_string())
            });
            self.status.push(ProbeStatus {
                probe: Probe::DmRemove,
                symbol: function,
                problem,
            });
        }
    }

    /// Sleeps until `other` or a ring has something, or for `timeout`.
    pub fn wait(&self, other: Option<BorrowedFd>, for_activity: bool, timeout: Duration) {
        let rings = [Some(&self.removals), for_activity.then_some(&self.activity)];
        let rings = rings.into_iter().flatten().map(AsFd::as_fd);
        let mut fds: Vec<_> = rings
            .chain(other)
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        // An interrupted wait is only an early one. A timeout too long to express is none.
        let _ = poll(&mut fds, Timespec::try_from(timeout).ok().as_ref());
    }

    /// Everything recorded so far, oldest first.
    pub fn drain(&mut self) -> Vec<Event> {
        // In a storm, growing this would cost as much as all the rest.
        let mut events = Vec::with_capacity(self.last_drained + self.last_drained / 4);
        // Removals first, so that all the activity that led up to one comes with it.
        for ring in [&mut self.removals, &mut self.activity] {
            for _ in 0..MAX_DRAIN {
                let Some(record) = ring.next() else { break };
                if let Some(event) = Event::decode(&record) {
                    events.push(event);
                } else {
                    tracing::debug!(length = record.len(), "cannot decode a record");
                }
            }
        }
        self.last_drained = events.len();
        events.sort_by_key(|event| event.time);
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
        events
    }

    /// How many records the probes have had to drop.
    pub fn lost(&self) -> u64 {
        self.count(LOST_ALL)
    }

    /// What the records that were dropped since the last call were about.
    pub fn take_losses(&mut self) -> Vec<Loss> {
        let keys: Result<Vec<_>, _> = self.lost_on.keys().collect();
        let anywhere = self.count(LOST_ANYWHERE);
        let is_anywhere = std::mem::replace(&mut self.lost_anywhere, anywhere) != anywhere;
        let mut losses = Vec::from_iter((is_anywhere || keys.is_err()).then_some(Loss::Anything));
        for key @ [kind, device] in keys.unwrap_or_default() {
            // One that stays is only taken for lost once more.
            let _ = self.lost_on.remove(&key);
            let device = DeviceNumber::from_kernel(device);
            losses.push(match kind {
                kind::MOUNTED | kind::UNMOUNTED => Loss::Mount(device),
                kind::CREATED | kind::RELEASED => Loss::Filesystem(device),
                kind::DEVICE_ADDED | kind::DEVICE_GONE => Loss::Device(device),
                _ => Loss::Open(device),
            });
        }
        losses
    }

    fn count(&self, counter: u32) -> u64 {
        self.lost
            .get(&counter, 0)
            .inspect_err(|error| tracing::debug!(%error, "cannot count lost records"))
            .map_or(0, |counts| counts.iter().sum())
    }

    /// At most how many calls `probe` has missed because the kernel skipped its programs, which it
    /// does when another task was preempted in the same program on the same CPU.
    ///
    /// Unlike [`Self::lost`], this counts calls that would have made no record too, such as the
    /// exit of any process or a mount of tmpfs. So a rise is a reason to look, not proof of a loss.
    /// It takes a system call for each attached program. The count of [`Probe::DmRemove`] starts
    /// again when device-mapper is loaded again.
    pub fn skipped(&self, probe: Probe) -> u64 {
        let hooks = probe.hooks().iter();
        let hooks = hooks.flat_map(|hook| hook.substitutes().iter().chain([hook]));
        let counts = hooks.map(|hook| {
            attach::skipped(&self.object, &self.tracepoints, hook).unwrap_or_else(|error| {
                tracing::debug!(%error, hook = hook.symbol(), "cannot count skipped runs");
                0
            })
        });
        counts.sum()
    }
}

/// `None` while it is not loaded, which the status of its probe then says.
fn dm_module() -> Option<u64> {
    std::fs::metadata("/sys/module/dm_mod")
        .ok()
        .map(|directory| directory.ino())
}

//! Loading the probes, keeping them attached, and collecting their records.

use std::cell::RefCell;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use aya::maps::{Array, HashMap, MapData, PerCpuArray, RingBuf};
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracer_ebpf::hook::{CallKey, Calls, HookId};
use tracer_ebpf::record::{LOST_ALL, LOST_ANYWHERE, kind};
use tracer_model::DeviceNumber;
use tracer_model::history::Loss;

use super::btf::Btf;
use super::calls::MissedReturns;
use super::event::Event;
use super::hooks::{Hook, Probe, Prototypes};
use super::privileges::{self, CapabilitySet};
use super::{Error, Kernel, Problem, attach, boot_time, settings};

pub(super) static OBJECT: &[u8] = super::embedded!("probes.o");

/// More records than a ring holds: a producer that keeps up with the reader cannot keep it here.
const MAX_DRAIN: usize = 16_384;

#[derive(Clone, Copy, Debug, Default)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "each is a switch in the probes"
)]
pub struct Options {
    /// Report the path of each mount and unmount.
    pub paths: bool,
    /// Report the filesystems that are on no block device too.
    pub all_filesystems: bool,
    /// Whether to report those of them that store data, such as NFS.
    pub all_storage: bool,
    /// Keep track of which hooks have fired.
    pub proving: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Tracepoint,
    /// Or fexit.
    Fentry,
    Kprobe,
}

/// Of one hook.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProbeStatus {
    pub probe: Probe,
    pub hook: HookId,
    pub symbol: &'static str,
    pub attached: Result<Mechanism, Problem>,
}

impl ProbeStatus {
    pub(super) fn new(
        probe: Probe,
        hook: &Hook,
        result: Result<(&'static str, Mechanism), Problem>,
    ) -> Self {
        Self {
            probe,
            hook: hook.id,
            symbol: result.as_ref().map_or(hook.symbol(), |&(symbol, _)| symbol),
            attached: result.map(|(_, mechanism)| mechanism),
        }
    }

    pub fn problem(&self) -> Option<&Problem> {
        self.attached.as_ref().err()
    }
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
    fired: Array<MapData, u32>,
    calls: RefCell<(HashMap<MapData, CallKey, Calls>, MissedReturns)>,
    /// Of device-mapper too, if it had BTF at the start.
    prototypes: Prototypes,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    /// How many events the last drain had, or half as many as the one before.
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
    /// Attaches what it can, and says in [`Self::status`] what it cannot.
    pub fn attach(kernel: &Kernel, options: Options) -> Result<Self, Error> {
        let verbose = tracing::enabled!(tracing::Level::DEBUG);
        // One parsed BTF at a time: together they would set the agent's peak memory.
        let prototypes = attach::prototypes(&Btf::of_kernel()?);
        let settings = settings::of(kernel, options, verbose);
        let mut object = EbpfLoader::new()
            .btf(None)
            .override_global("SETTINGS", &settings, true)
            .load(OBJECT)
            .map_err(|error| Error::refused("the probes", &error))?;
        let (status, tracepoints) = attach::all(&mut object, &prototypes, &kernel.layout.groups)?;
        let mut probes = Self {
            activity: map(&mut object, "ACTIVITY")?,
            removals: map(&mut object, "REMOVALS")?,
            lost: map(&mut object, "LOST")?,
            lost_on: map(&mut object, "LOST_ON")?,
            lost_anywhere: 0,
            crowded: map(&mut object, "CROWDED")?,
            fired: map(&mut object, "FIRED")?,
            calls: RefCell::new((map(&mut object, "CALLS")?, MissedReturns::default())),
            prototypes,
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

    /// Only with [`Options::proving`].
    pub fn has_fired(&self, hook: HookId) -> bool {
        self.fired
            .get(&(hook as u32), 0)
            .is_ok_and(|mark| mark != 0)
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
            .map(|_| Problem::DmNotPermitted)
            .or_else(|| module.is_none().then_some(Problem::DmNotLoaded));
        if obstacle.is_none() && !self.prototypes.contains_key("dev_remove") {
            // It may have been loaded since.
            let has_types = std::path::Path::new("/sys/kernel/btf/dm_mod").exists();
            if let Some(Ok(btf)) = has_types.then(Btf::of_kernel) {
                self.prototypes = attach::prototypes(&btf);
            }
        }
        for hook in Probe::DmRemove.hooks() {
            let mut attach = || {
                if self.prototypes.contains_key(hook.symbol()) {
                    hook.choose(&self.prototypes)?;
                }
                attach::kprobe(&mut self.object, hook.program, hook.symbol())?;
                Ok((hook.symbol(), Mechanism::Kprobe))
            };
            let result = obstacle.clone().map_or_else(&mut attach, Err);
            self.status
                .push(ProbeStatus::new(Probe::DmRemove, hook, result));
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
        let mut events = Vec::with_capacity(2 * self.last_drained + self.last_drained / 2);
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
        self.last_drained = events.len().max(self.last_drained / 2);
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
    /// does when another task was preempted in the same program on the same CPU, or when a
    /// kretprobe has too many calls to follow.
    ///
    /// Unlike [`Self::lost`], this counts calls that would have made no record too, such as the
    /// exit of any process or a mount of tmpfs. So a rise is a reason to look, not proof of a loss.
    /// It takes a system call for each attached program. The count of [`Probe::DmRemove`] starts
    /// again when device-mapper is loaded again.
    pub fn skipped(&self, probe: Probe) -> u64 {
        let (calls, missed) = &mut *self.calls.borrow_mut();
        let has_kprobes =
            |hook: &ProbeStatus| hook.probe == probe && hook.attached == Ok(Mechanism::Kprobe);
        if self.status.iter().any(has_kprobes) {
            missed.sweep(calls, boot_time());
        }
        let counts = probe.all_hooks().map(|hook| {
            let skipped = attach::skipped(&self.object, &self.tracepoints, hook);
            let skipped = skipped.inspect_err(|error| {
                tracing::debug!(%error, hook = hook.symbol(), "cannot count skipped runs");
            });
            skipped.unwrap_or(0) + missed.of(hook.id)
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

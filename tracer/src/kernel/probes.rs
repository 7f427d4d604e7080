//! Loading the probes, keeping them attached, and collecting their records.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use aya::maps::{Array, MapData, PerCpuArray, RingBuf};
use aya::{Ebpf, EbpfLoader, include_bytes_aligned};
use aya_log::EbpfLogger;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::event::Event;
use super::hooks::{Hook, Probe};
use super::layout::Layout;
use super::privileges::{self, CapabilitySet};
use super::{Error, attach, settings};

static OBJECT: &[u8] = include_bytes_aligned!("../../bpf/x86_64/probes.o");

/// The one problem of a probe that mends itself.
pub const DM_NOT_LOADED: &str = "dm_mod is not loaded yet";

/// More records than a ring holds: a producer that keeps up with the reader cannot keep it here.
const MAX_DRAIN: usize = 16_384;

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Report the path of each mount and unmount.
    pub paths: bool,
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
    activity: RingBuf<MapData>,
    removals: RingBuf<MapData>,
    lost: PerCpuArray<MapData, u64>,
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
        let settings = settings::of(layout, options, verbose);
        let mut object = EbpfLoader::new()
            .btf(None)
            .override_global("SETTINGS", &settings, true)
            .load(OBJECT)
            .map_err(|error| Error::refused("the probes", &error))?;
        let status = attach::all(&mut object)?;
        let mut probes = Self {
            activity: map(&mut object, "ACTIVITY")?,
            removals: map(&mut object, "REMOVALS")?,
            lost: map(&mut object, "LOST")?,
            crowded: map(&mut object, "CROWDED")?,
            logger: verbose
                .then(|| EbpfLogger::init(&mut object).ok())
                .flatten(),
            object,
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
            self.attach_to_dm(module);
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
        let rings = rings.into_iter().flatten().map(|ring| {
            // SAFETY: the ring owns this descriptor, and is borrowed for as long as it is used.
            unsafe { BorrowedFd::borrow_raw(ring.as_raw_fd()) }
        });
        let mut fds: Vec<_> = rings
            .chain(other)
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        // An interrupted wait is only an early one.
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
                events.extend(Event::decode(&record));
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
        self.lost.get(&0, 0).map_or(0, |counts| counts.iter().sum())
    }
}

fn dm_module() -> Option<u64> {
    std::fs::metadata("/sys/module/dm_mod")
        .ok()
        .map(|directory| directory.ino())
}

//! Time, the probes and the little else that comes from outside a census. Tests pass in their own.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use tracer_model::history::Loss;
use tracer_model::{BootTime, Clock, Pid};

use crate::kernel::event::Event;
use crate::kernel::{self, Probe, ProbeStatus, Probes};

pub trait Host {
    fn clock(&self) -> Clock;

    /// The processor time that this thread has used. Waiting for a busy processor costs nobody.
    fn effort(&self) -> Duration;

    /// All that the probes have recorded since the last call, oldest first.
    fn events(&mut self) -> Vec<Event>;

    /// How many events the probes have had to drop.
    fn lost(&self) -> u64;

    /// What those since the last call were about.
    fn take_losses(&mut self) -> Vec<Loss>;

    /// How often the kernel has skipped a probe's programs, whether or not that cost an event.
    fn skipped(&self, probe: Probe) -> u64;

    fn probes(&self) -> &[ProbeStatus];

    /// Whether any hook of the probe is not attached.
    fn lacks(&self, probe: Probe) -> bool {
        let mut hooks = self.probes().iter();
        hooks.any(|hook| hook.probe == probe && hook.attached.is_err())
    }

    /// Attaches to device-mapper if its module has been loaded since.
    fn follow_dm(&mut self);

    /// Has mounts of any filesystem reported, in a namespace with at least this many.
    fn report_crowds_from(&mut self, mounts: u32);

    /// `fs.mount-max`
    fn mount_limit(&self) -> Option<u32>;

    /// As far as this process's own pid namespace shows.
    fn is_alive(&self, pid: Pid) -> bool;

    fn now(&self) -> BootTime {
        self.clock().boot
    }
}

/// The running system.
pub struct LiveHost(pub Probes);

impl LiveHost {
    /// Sleeps until `other` or a probe has something, or until `until`.
    pub fn wait(&self, other: Option<BorrowedFd>, for_activity: bool, until: BootTime) {
        self.0.wait(other, for_activity, until.since(self.now()));
    }
}

impl Host for LiveHost {
    fn clock(&self) -> Clock {
        kernel::clock()
    }

    fn effort(&self) -> Duration {
        kernel::thread_time()
    }

    fn events(&mut self) -> Vec<Event> {
        self.0.drain()
    }

    fn lost(&self) -> u64 {
        self.0.lost()
    }

    fn take_losses(&mut self) -> Vec<Loss> {
        self.0.take_losses()
    }

    fn skipped(&self, probe: Probe) -> u64 {
        self.0.skipped(probe)
    }

    fn probes(&self) -> &[ProbeStatus] {
        self.0.status()
    }

    fn follow_dm(&mut self) {
        self.0.follow_dm();
    }

    fn report_crowds_from(&mut self, mounts: u32) {
        self.0.report_crowds_from(mounts);
    }

    fn mount_limit(&self) -> Option<u32> {
        let text = std::fs::read_to_string("/proc/sys/fs/mount-max");
        let text = text.inspect_err(
            |error| tracing::debug!(%error, "cannot read fs.mount-max, so no storm is seen"),
        );
        text.ok()?.trim().parse().ok()
    }

    fn is_alive(&self, pid: Pid) -> bool {
        std::path::Path::new(&format!("/proc/{pid}")).exists()
    }

    fn now(&self) -> BootTime {
        kernel::boot_time()
    }
}

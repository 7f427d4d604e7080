//! The kernel's clocks.

use std::sync::OnceLock;
use std::time::Duration;

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};
use tracer_model::{BootTime, Clock, Printable};

fn read(clock: ClockId) -> Duration {
    // Neither clock is ever negative.
    clock_gettime(clock).try_into().unwrap_or_default()
}

pub fn boot_time() -> BootTime {
    BootTime::default() + read(ClockId::Boottime)
}

pub fn clock() -> Clock {
    Clock {
        boot: boot_time(),
        wall: Timestamp::now(),
    }
}

/// What tells this boot from every other. Empty if it cannot be read.
pub fn boot_id() -> Printable {
    static ID: OnceLock<Printable> = OnceLock::new();
    let read = || {
        let id = std::fs::read("/proc/sys/kernel/random/boot_id");
        let id = id.inspect_err(|error| tracing::debug!(%error, "cannot read the boot id"));
        Printable::within(id.unwrap_or_default().trim_ascii(), 64)
    };
    ID.get_or_init(read).clone()
}

/// The processor time that this thread has used.
pub fn thread_time() -> Duration {
    read(ClockId::ThreadCPUTime)
}

/// [`thread_time`] of this thread, for any other to read. It is zero once this one has ended.
pub fn thread_timer() -> impl Fn() -> Duration + Send + Sync + 'static {
    let mut clock = libc::CLOCK_MONOTONIC;
    // SAFETY: the thread is this one, so it is alive, and `clock` is valid for a write.
    let has_clock =
        unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &raw mut clock) } == 0;
    move || {
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: `time` is valid for a write, and the kernel refuses a clock that has gone.
        if has_clock && unsafe { libc::clock_gettime(clock, &raw mut time) } == 0 {
            Duration::from_secs(time.tv_sec.unsigned_abs())
                + Duration::from_nanos(time.tv_nsec.unsigned_abs())
        } else {
            Duration::ZERO
        }
    }
}

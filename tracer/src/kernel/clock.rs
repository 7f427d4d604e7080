//! The kernel's clocks.

use std::time::Duration;

use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};
use tracer_model::{BootTime, Clock};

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

/// The processor time that this thread has used.
pub fn thread_time() -> Duration {
    read(ClockId::ThreadCPUTime)
}

//! Times. Whoever takes a snapshot reads the clocks.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// Nanoseconds since boot: the probes' clock, which no one can set.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct BootTime(pub u64);

impl BootTime {
    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl std::ops::Add<Duration> for BootTime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(
            self.0
                .saturating_add(duration.as_nanos().try_into().unwrap_or(u64::MAX)),
        )
    }
}

/// One moment on both clocks.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Clock {
    pub boot: BootTime,
    pub wall: Timestamp,
}

impl Clock {
    /// The two clocks are read one after the other, so they never agree exactly.
    pub const LEAST_STEP: SignedDuration = SignedDuration::from_secs(1);

    /// Whether the wall clock has been set since `earlier`.
    pub fn has_stepped_since(self, earlier: Self) -> bool {
        self.at(earlier.boot).duration_since(earlier.wall).abs() >= Self::LEAST_STEP
    }

    /// To the millisecond, so that one event has one time in every report.
    pub fn at(self, time: BootTime) -> Timestamp {
        let wall = self
            .wall
            .checked_sub(self.boot.since(time))
            .unwrap_or(self.wall);
        Timestamp::from_millisecond(wall.as_millisecond()).unwrap_or(wall)
    }
}

//! Mount storms, each logged once and never in a flood.

use std::time::Duration;

use tracer_model::BootTime;

use super::pacing::Throttle;

pub(super) struct Storms {
    pub limit: Option<u32>,
    pub largest: u32,
    pub needs_second_scan: bool,
    throttle: Throttle,
    /// Whether the present storm has been logged.
    is_known: bool,
    /// Whether the last scan saw a storm too.
    was_seen: bool,
}

impl Storms {
    pub fn new() -> Self {
        Self {
            limit: None,
            largest: 0,
            needs_second_scan: false,
            throttle: Throttle::new(Duration::from_mins(1)),
            is_known: false,
            was_seen: false,
        }
    }

    /// How many mounts in one namespace make a storm.
    pub fn threshold(&self) -> Option<u32> {
        self.limit.map(|limit| limit / 4 + 1)
    }

    fn is_storm(&self, mounts: u32) -> bool {
        self.threshold()
            .is_some_and(|threshold| mounts >= threshold)
    }

    /// Returns whether this mount is the one to log.
    pub fn mounted(&mut self, mounts: u32, now: BootTime) -> bool {
        self.largest = self.largest.max(mounts);
        let is_news = self.is_storm(mounts) && self.throttle.allows(now);
        self.is_known |= is_news;
        is_news
    }

    /// A scan can see a storm before the event that names its maker has been read, so only a second
    /// one logs it. Returns whether this is the one to log.
    pub fn scanned(&mut self, largest: u32, now: BootTime) -> bool {
        self.largest = largest;
        let is_storm = self.is_storm(largest);
        let was_seen = std::mem::replace(&mut self.was_seen, is_storm);
        self.needs_second_scan = is_storm && !was_seen;
        self.is_known &= is_storm;
        let is_news = is_storm && was_seen && !self.is_known && self.throttle.allows(now);
        self.is_known |= is_news;
        is_news
    }
}

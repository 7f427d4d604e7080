//! When to take a census. Each is paid for with a pause that grows with its cost, so that no
//! amount of activity and no size of node makes the agent busy.

use std::time::Duration;

use tracer_model::BootTime;

/// How often one kind of census is taken.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    /// How long activity is left to settle.
    pub debounce: Duration,
    /// While there is activity.
    busy: Pause,
    /// While there is none.
    idle: Pause,
}

#[derive(Clone, Copy)]
struct Pause {
    /// As a multiple of the cost.
    factor: u32,
    shortest: Duration,
    longest: Duration,
}

/// Of the whole node.
pub(super) const SCANS: Pace = Pace {
    debounce: Duration::from_millis(400),
    busy: Pause {
        factor: 40,
        shortest: Duration::from_secs(1),
        longest: Duration::from_secs(20),
    },
    idle: Pause {
        factor: 4000,
        shortest: Duration::from_mins(1),
        longest: Duration::from_mins(15),
    },
};

/// The same where no probe tells of mounts and unmounts, so that the node always seems idle.
pub(super) const POLLING_SCANS: Pace = Pace {
    idle: Pause {
        factor: 200,
        shortest: Duration::from_secs(10),
        longest: Duration::from_mins(2),
    },
    ..SCANS
};

/// Of the devices that are stuck. The end of a holder prompts one; the rest is for what no event
/// tells, such as one of two holders closing its file.
pub(super) const RECHECKS: Pace = Pace {
    debounce: Duration::from_millis(100),
    busy: Pause {
        factor: 20,
        shortest: Duration::from_millis(250),
        longest: Duration::from_secs(20),
    },
    idle: Pause {
        factor: 10_000,
        shortest: Duration::from_secs(5),
        longest: Duration::from_mins(15),
    },
};

/// Of the faults. The longest pause leaves time to export one within a minute of its start.
pub(super) const POLLS: Pace = Pace {
    debounce: Duration::from_millis(400),
    busy: Pause {
        factor: 40,
        shortest: Duration::from_secs(1),
        longest: Duration::from_secs(20),
    },
    idle: Pause {
        factor: 2000,
        shortest: Duration::from_secs(10),
        longest: Duration::from_secs(40),
    },
};

/// Of the state, which is put together only when something has happened.
pub(super) const SAVES: Pace = Pace {
    debounce: Duration::from_millis(200),
    busy: Pause {
        factor: 100,
        shortest: Duration::from_secs(1),
        longest: Duration::from_mins(1),
    },
    idle: Pause {
        factor: 0,
        shortest: Duration::MAX,
        longest: Duration::MAX,
    },
};

/// This much quiet can be saved up, and spent on answering the next burst of activity at once.
const SAVINGS: Duration = Duration::from_secs(20);

/// Lets something happen once in a period.
pub(super) struct Throttle {
    period: Duration,
    pub next: BootTime,
}

impl Throttle {
    pub fn new(period: Duration) -> Self {
        Self {
            period,
            next: BootTime::default(),
        }
    }

    pub fn allows(&mut self, now: BootTime) -> bool {
        let allowed = now >= self.next;
        if allowed {
            self.next = now + self.period;
        }
        allowed
    }
}

/// When to try something again that may never work: after a second, and then ever less often.
pub(super) struct Backoff {
    pause: Duration,
    longest: Duration,
    next: BootTime,
}

impl Default for Backoff {
    fn default() -> Self {
        Self::up_to(Duration::from_mins(5))
    }
}

impl Backoff {
    pub const FIRST: Duration = Duration::from_secs(1);

    pub fn up_to(longest: Duration) -> Self {
        Self {
            pause: Duration::ZERO,
            longest,
            next: BootTime::default(),
        }
    }

    pub fn next_try(&mut self, now: BootTime) -> BootTime {
        if now >= self.next {
            self.pause = (self.pause * 2).clamp(Self::FIRST, self.longest);
            self.next = now + self.pause;
        }
        self.next
    }
}

pub(super) struct Schedule {
    pace: Pace,
    due: BootTime,
    /// When the censuses so far will have been paid for.
    paid: BootTime,
    ended: BootTime,
    /// Since when an event has been waiting for the next census.
    prompted: Option<BootTime>,
    /// The same for the one that is under way.
    serving: Option<BootTime>,
}

impl Schedule {
    /// Due at once.
    pub fn new(pace: Pace) -> Self {
        Self {
            pace,
            due: BootTime::default(),
            paid: BootTime::default(),
            ended: BootTime::default(),
            prompted: None,
            serving: None,
        }
    }

    pub fn due(&self) -> BootTime {
        self.due
    }

    fn earliest(&self, now: BootTime) -> BootTime {
        let owed = self.paid.since(now + SAVINGS);
        (now + owed.max(self.pace.debounce)).max(self.ended + self.pace.busy.shortest)
    }

    /// Something has happened that the next census should see.
    pub fn prompt(&mut self, now: BootTime) {
        self.prompted.get_or_insert(now);
        self.by(self.earliest(now));
    }

    /// Whether something that had happened by `time` still waits for a census that is under way, or
    /// is due by `limit`.
    pub fn is_behind(&self, time: BootTime, limit: BootTime) -> bool {
        let next = self.prompted.filter(|_| self.due <= limit);
        (next.into_iter().chain(self.serving)).any(|since| since <= time)
    }

    /// A census is needed at `time`, or as soon after that as the earlier ones are paid for.
    pub fn by(&mut self, time: BootTime) {
        self.due = self.due.min(time + self.paid.since(time + SAVINGS));
    }

    /// Call this first, so that what happens during the census prompts another.
    pub fn begin(&mut self) {
        self.due = BootTime(u64::MAX);
        self.serving = self.prompted.take();
    }

    pub fn finish(&mut self, now: BootTime, cost: Duration) {
        let Pace { busy, idle, .. } = self.pace;
        (self.ended, self.serving) = (now, None);
        self.paid = (self.paid.max(now) + cost.saturating_mul(busy.factor))
            .min(now + SAVINGS + busy.longest);
        let idle = cost
            .saturating_mul(idle.factor)
            .clamp(idle.shortest, idle.longest);
        self.due = self.due.min(now + idle).max(self.earliest(now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COST: Duration = Duration::from_millis(100);

    /// When each census starts, if something happens as soon as the last has begun.
    fn under_constant_activity() -> impl Iterator<Item = BootTime> {
        let mut schedule = Schedule::new(SCANS);
        std::iter::repeat_with(move || {
            let start = schedule.due();
            schedule.begin();
            schedule.prompt(start);
            schedule.finish(start + COST, COST);
            start
        })
    }

    #[test]
    fn a_burst_is_answered_at_once_and_a_storm_at_a_fixed_share() {
        let starts: Vec<_> = under_constant_activity().take(20).collect();
        assert_eq!(starts[1].since(starts[0]), COST + SCANS.busy.shortest);
        assert_eq!(starts[19].since(starts[18]), COST * 40);
    }

    #[test]
    fn a_deadline_buys_no_census_outside_the_pacing() {
        let mut schedule = Schedule::new(RECHECKS);
        let starts = std::iter::repeat_with(|| {
            let start = schedule.due();
            schedule.begin();
            schedule.finish(start + COST, COST);
            schedule.by(start + COST);
            start
        });
        let starts: Vec<_> = starts.take(20).collect();
        assert_eq!(starts[1].since(starts[0]), COST);
        assert_eq!(starts[19].since(starts[18]), COST * 20);
    }

    #[test]
    fn an_idle_node_is_left_alone() {
        let mut schedule = Schedule::new(SCANS);
        schedule.begin();
        schedule.finish(BootTime(0), COST);
        assert_eq!(schedule.due(), BootTime(0) + COST * 4000);
    }
}

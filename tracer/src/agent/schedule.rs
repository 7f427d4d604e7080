//! When to take a census. Each is paid for with a pause that grows with its cost, so that no
//! amount of activity and no size of node makes the agent busy.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::kernel::BootTime;

/// How often one kind of census is taken.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    /// How long activity is left to settle.
    pub debounce: Duration,
    /// While there is activity: the pause as a multiple of the cost, and the shortest and longest.
    pub busy: (u32, Duration, Duration),
    /// The same while there is none.
    pub idle: (u32, Duration, Duration),
}

/// Of the whole node.
pub(super) const ROUNDS: Pace = Pace {
    debounce: Duration::from_millis(400),
    busy: (40, Duration::from_secs(1), Duration::from_secs(20)),
    idle: (4000, Duration::from_mins(1), Duration::from_mins(15)),
};

/// Of the devices that are stuck. The end of a holder prompts one; the rest is for what no event
/// tells, such as one of two holders closing its file.
pub(super) const RECHECKS: Pace = Pace {
    debounce: Duration::from_millis(100),
    busy: (20, Duration::from_millis(250), Duration::from_secs(5)),
    idle: (5000, Duration::from_secs(5), Duration::from_mins(15)),
};

/// This much quiet can be saved up, and spent on answering the next burst of activity at once.
const SAVINGS: Duration = Duration::from_secs(20);

/// The processor time that this thread has used. Waiting for a busy processor costs nobody.
pub(super) fn effort() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}

pub(super) struct Schedule {
    pace: Pace,
    due: BootTime,
    /// When the censuses so far will have been paid for.
    paid: BootTime,
    ended: BootTime,
}

impl Schedule {
    /// Due at once.
    pub fn new(pace: Pace) -> Self {
        Self {
            pace,
            due: BootTime::default(),
            paid: BootTime::default(),
            ended: BootTime::default(),
        }
    }

    pub fn due(&self) -> BootTime {
        self.due
    }

    fn earliest(&self, now: BootTime) -> BootTime {
        let owed = self.paid.since(now + SAVINGS);
        (now + owed.max(self.pace.debounce)).max(self.ended + self.pace.busy.1)
    }

    /// Something has happened that the next census should see.
    pub fn prompt(&mut self, now: BootTime) {
        self.by(self.earliest(now));
    }

    /// A census is needed at `time`, whatever it costs.
    pub fn by(&mut self, time: BootTime) {
        self.due = self.due.min(time);
    }

    /// Call this first, so that what happens during the census prompts another.
    pub fn begin(&mut self) {
        self.due = BootTime(u64::MAX);
    }

    pub fn finish(&mut self, now: BootTime, cost: Duration) {
        let ((factor, _, longest), (idle_factor, least, most)) = (self.pace.busy, self.pace.idle);
        self.ended = now;
        self.paid = (self.paid.max(now) + cost.saturating_mul(factor)).min(now + SAVINGS + longest);
        let idle = cost.saturating_mul(idle_factor).clamp(least, most);
        self.due = self.due.min(now + idle).max(self.earliest(now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COST: Duration = Duration::from_millis(100);

    /// When each census starts, if something happens as soon as the last has begun.
    fn under_constant_activity() -> impl Iterator<Item = BootTime> {
        let mut schedule = Schedule::new(ROUNDS);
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
        assert_eq!(starts[1].since(starts[0]), COST + ROUNDS.busy.1);
        assert_eq!(starts[19].since(starts[18]), COST * 40);
    }

    #[test]
    fn an_idle_node_is_left_alone() {
        let mut schedule = Schedule::new(ROUNDS);
        schedule.begin();
        schedule.finish(BootTime(0), COST);
        assert_eq!(schedule.due(), BootTime(0) + COST * 4000);
    }
}

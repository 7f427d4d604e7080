//! Failed unmounts and mount storms, each logged once and never in a flood.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::time::Duration;

use rustc_hash::FxBuildHasher;

use super::journal;
use crate::census::Scope;
use crate::history::Actor;
use crate::inspector::Inspector;
use crate::kernel::event::Mount;
use crate::kernel::{BootTime, NamespaceInode};

const MAX_UNMOUNTS: usize = 1024;
/// A retry that meets the same holders within this time is only counted.
const SAME_UNMOUNT: Duration = Duration::from_mins(10);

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

#[derive(Default)]
pub(super) struct BusyUnmounts {
    pending: Vec<(Mount, Actor)>,
    /// Hashes of what has been logged, oldest first.
    logged: VecDeque<(u64, BootTime)>,
    /// A retry loop must not keep the agent taking censuses.
    earliest: BootTime,
}

impl BusyUnmounts {
    pub fn add(&mut self, mount: Mount, actor: Actor) {
        if self.pending.len() < MAX_UNMOUNTS
            && self
                .pending
                .iter()
                .all(|(known, _)| known.address != mount.address)
        {
            self.pending.push((mount, actor));
        }
    }

    pub fn due(&self) -> Option<BootTime> {
        (!self.pending.is_empty()).then_some(self.earliest)
    }

    pub fn explain(&mut self, inspector: &mut Inspector) {
        let (pending, start) = (std::mem::take(&mut self.pending), BootTime::now());
        if pending.is_empty() {
            return;
        }
        // A btrfs mount does not say which devices it is on.
        let summary = inspector.summary();
        let device_of = |mount: &Mount| {
            let mut devices = summary.devices.values();
            let found = devices.find(|device| {
                (device.mounts.iter()).any(|own| own.filesystem == mount.filesystem)
                    || mount.device == Some(device.info.key.number)
            });
            found
                .map(|device| device.info.clone())
                .filter(|info| !inspector.is_excluded(info))
        };
        let failures: Vec<_> = pending
            .into_iter()
            .filter_map(|(mount, actor)| Some((device_of(&mount)?, mount, actor)))
            .collect();
        let subjects: Vec<_> = failures.iter().map(|(info, ..)| info.key).collect();
        let census = inspector.census(&subjects, Scope::NodeUsers);
        self.logged
            .retain(|&(_, time)| start.since(time) < SAME_UNMOUNT);
        inspector.with_evidence(&census, |evidence| {
            for (info, mount, actor) in failures {
                let busy = evidence.busy_mount(&mount).unwrap_or_default();
                let pids: Vec<_> = busy.holders.iter().map(|holder| holder.pid).collect();
                let hash = FxBuildHasher.hash_one((
                    info.key,
                    mount.id,
                    &busy.path,
                    pids,
                    &busy.mounts_below,
                ));
                if self.logged.iter().all(|&(known, _)| known != hash) {
                    self.logged.push_back((hash, start));
                    journal::unmount_failed(&info.name, &busy, &evidence.actor(&actor));
                }
            }
        });
        self.logged
            .drain(..self.logged.len().saturating_sub(MAX_UNMOUNTS));
        let now = BootTime::now();
        self.earliest = now + (now.since(start) * 10).min(Duration::from_secs(2));
    }
}

pub(super) struct Storms {
    pub limit: Option<u32>,
    pub largest: u32,
    throttle: Throttle,
    /// Whether the present storm has been logged.
    is_known: bool,
    /// Whether the last summary saw a storm too.
    was_seen: bool,
}

impl Storms {
    pub fn new() -> Self {
        Self {
            limit: None,
            largest: 0,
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

    /// A summary can see a storm before the event that names its maker has been read, so only a
    /// second one logs it. Returns whether a second one is wanted.
    pub fn surveyed(&mut self, (namespace, mounts): (NamespaceInode, u32), now: BootTime) -> bool {
        let limit = std::fs::read_to_string("/proc/sys/fs/mount-max").ok();
        (self.limit, self.largest) = (limit.and_then(|limit| limit.trim().parse().ok()), mounts);
        let is_storm = self.is_storm(mounts);
        let was_seen = std::mem::replace(&mut self.was_seen, is_storm);
        self.is_known &= is_storm;
        if is_storm && was_seen && !self.is_known && self.throttle.allows(now) {
            self.is_known = true;
            journal::storm(namespace, mounts, self.limit.unwrap_or_default(), None);
        }
        is_storm && !was_seen
    }
}

//! Comparing the passes of a census, so that no passer-by is blamed.

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap};
use tracer_model::Gap;
use tracer_model::census::{Census, Namespace, Reference, Referrer, Target};

use crate::kernel::Address;

/// How many passes in a row have seen each finding, by its hash.
#[derive(Default)]
pub(super) struct Sightings {
    streaks: FxHashMap<u64, u8>,
    passes: u8,
    /// The fewest users that each mount has had in any pass.
    users: FxHashMap<Address, u32>,
    /// Whether the last pass saw a device or filesystem in another state than the one before.
    changed: bool,
    /// Whether any pass has seen a mount or unmount happen in a namespace.
    churning: bool,
}

fn key(finding: impl Hash) -> u64 {
    FxBuildHasher.hash_one(finding)
}

fn mount_key(census: &Census, address: Address) -> u64 {
    let namespace = census
        .namespace_of(address)
        .map(|(_, namespace)| namespace.serial);
    key((
        address,
        census
            .mounts
            .get(address)
            .map(|mount| (mount.serial, mount.attachment)),
        namespace,
    ))
}

fn reference_key(target: Target, found: &Reference) -> u64 {
    let user = match &found.referrer {
        Referrer::Task(task, via) => key((task.tid, via)),
        Referrer::Loop(device) => key(device),
        Referrer::Overlay(address) | Referrer::Bind(address) => key(address),
        Referrer::SwapFile => 0,
        Referrer::Kernel(user) => key(user),
    };
    key((target, found.file, user))
}

impl Sightings {
    /// Takes out of `census` whatever the previous pass did not see too.
    pub fn confirm(&mut self, census: &mut Census) {
        let earlier = std::mem::take(&mut self.streaks);
        self.passes += 1;
        let mut seen_again = |key| {
            let streak = earlier.get(&key).map_or(1, |streak| streak + 1);
            self.streaks.insert(key, streak);
            streak > 1
        };
        let mut changed = false;
        for (device, found) in &census.devices {
            changed |= !seen_again(key((device, found.open_count)));
        }
        let mut filesystems = std::mem::take(&mut census.filesystems);
        for (address, filesystem) in &mut filesystems {
            let state = |mounts: &[Address]| (mounts.is_empty(), census.node_has_any(mounts));
            let before = state(&filesystem.mounts);
            filesystem
                .mounts
                .retain(|&mount| seen_again(mount_key(census, mount)));
            changed |= !seen_again(key((address, filesystem.dying, before)));
            changed |= before != state(&filesystem.mounts);
        }
        census.filesystems = filesystems;
        let namespaces = census.namespaces.values();
        let has_moved = |namespace: &Namespace| {
            seen_again(key(namespace.serial))
                & !seen_again(key((namespace.serial, namespace.changes)))
        };
        self.churning = namespaces
            .map(has_moved)
            .fold(self.churning, |any, moved| any || moved);
        for (&target, references) in &mut census.references {
            references.retain(|found| {
                // Which of a process's many references are kept can change from pass to pass.
                let has_many = match &found.referrer {
                    Referrer::Task(task, _) if found.more > 0 => {
                        seen_again(key((target, task.pid)))
                    }
                    _ => false,
                };
                seen_again(reference_key(target, found)) || has_many
            });
        }
        for left in census.left_below.values_mut() {
            left.retain(|&mount| seen_again(key((mount, "left"))));
        }
        for (&mount, count) in &mut census.examined {
            let fewest =
                self.users
                    .entry(mount)
                    .or_insert(if self.passes == 1 { *count } else { 0 });
            *fewest = (*fewest).min(*count);
            *count = *fewest;
        }
        self.changed = changed;
    }

    /// Whether another pass might explain more.
    pub fn leave_doubt(&self, census: &Census) -> bool {
        self.changed
            || !census.gaps.is_empty()
            || census
                .examined
                .keys()
                .any(|&mount| census.unexplained_users(mount) > 0)
            || census
                .devices
                .values()
                .any(|device| census.unexplained_opens(device) > 0)
            || census.filesystems.values().any(|filesystem| {
                filesystem.dying
                    || filesystem.awaits_unmount()
                    || filesystem
                        .mounts
                        .iter()
                        .any(|&mount| is_unkept(census, mount))
            })
    }

    /// Ends a census that is still in doubt. A mount that nothing keeps may be one of those that
    /// are for ever being made and freed, each with the address and id of the last. It is believed
    /// only if every pass saw it, and no pass saw mounts come and go.
    pub fn settle(&self, census: &mut Census, out_of_time: bool) {
        let mut filesystems = std::mem::take(&mut census.filesystems);
        let mut dropped = false;
        for filesystem in filesystems
            .values_mut()
            .filter(|filesystem| filesystem.mounts.len() > 1)
        {
            filesystem.mounts.retain(|&mount| {
                let is_steady = self.streaks.get(&mount_key(census, mount)) == Some(&self.passes);
                let is_kept = !is_unkept(census, mount);
                dropped |= !is_kept && is_steady && self.churning;
                is_kept || is_steady && !self.churning
            });
        }
        census.filesystems = filesystems;
        if self.changed || dropped {
            let gap = if out_of_time {
                Gap::OutOfTime
            } else {
                Gap::HoldersChanging
            };
            census.gaps.insert(gap);
        }
    }
}

fn is_unkept(census: &Census, mount: Address) -> bool {
    match census.attached_to(mount) {
        Some((address, namespace)) => {
            !census.node.has(namespace.serial)
                && census.references_to(Target::Namespace(address)).is_empty()
        }
        None => census.keepers_of(mount).is_empty(),
    }
}

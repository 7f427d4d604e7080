//! What is broken, whoever holds it. Each fault comes with its cure.

use rustc_hash::{FxHashMap, FxHashSet};

use super::advice::cures;
use crate::census::{Census, Device, Failure, Filesystem, Health};
use crate::report::{Advice, Fault, FaultKind};
use crate::text::{clock_time, some_of};
use crate::{DeviceInfo, ObjectId, Printable, Snapshot, Subject, plan, printable};

/// This many mounts on one path are a storm.
const STORM: usize = 1000;
const MAX_FAULTS: usize = 20;

#[derive(Default)]
pub(super) struct Faults {
    pub found: Vec<Fault>,
    /// What to do about them, before anything else.
    pub cures: Vec<Advice>,
    /// Whether ending holders or unmounting must wait for those cures.
    pub come_first: bool,
    /// Whether I/O does not get through to a device.
    pub is_sick: bool,
    /// Whether no write can reach the disk any more.
    pub is_cut_off: bool,
}

impl Fault {
    fn new(kind: FaultKind, summary: String) -> Self {
        Self {
            kind,
            summary,
            device: None,
            filesystem: None,
            path: None,
            server: None,
            mounts: None,
        }
    }
}

impl Faults {
    pub fn of_device(snapshot: &Snapshot, device: &Device) -> Self {
        let mut faults = Self::default();
        faults.add_health(snapshot, device);
        faults.add_duplicate(snapshot, device);
        for (id, _) in snapshot.census.filesystems_on_stack(device) {
            faults.add_filesystem(snapshot, id);
        }
        faults
    }

    /// For one that is on no device.
    pub fn of_filesystem(snapshot: &Snapshot, id: ObjectId) -> Self {
        let mut faults = Self::default();
        faults.add_filesystem(snapshot, id);
        faults
    }

    fn add_filesystem(&mut self, snapshot: &Snapshot, id: ObjectId) {
        let on_node = snapshot.census.node.mounts_of(id);
        self.add_failure(
            snapshot,
            id,
            &[on_node, &snapshot.census.filesystems[&id].mounts].concat(),
        );
        self.add_storms(snapshot, on_node);
    }

    pub fn of_mounts(snapshot: &Snapshot, mounts: &[ObjectId]) -> Self {
        let mut faults = Self::default();
        for id in snapshot.filesystems_of(mounts) {
            if let Some(device) = snapshot.census.device_of(id) {
                faults.add_health(snapshot, device);
            }
            faults.add_failure(snapshot, id, mounts);
        }
        faults.add_storms(snapshot, mounts);
        faults
    }

    fn add(&mut self, fault: Fault, cures: Vec<Advice>) {
        if self.found.len() < MAX_FAULTS && !self.found.contains(&fault) {
            self.found.push(fault);
            self.cures.extend(cures);
        }
    }

    fn add_health(&mut self, snapshot: &Snapshot, device: &Device) {
        let (census, health) = (&snapshot.census, snapshot.census.health(device));
        let (kind, sick, what): (_, &DeviceInfo, _) = match health {
            Health::Usable | Health::Unknown(_) => return,
            Health::Suspended(sick) => (
                FaultKind::Suspended,
                sick,
                "is suspended, and holds back all I/O",
            ),
            Health::NoPaths { device, .. } if device.is_detached() => (
                FaultKind::Detached,
                device,
                "was detached from under its filesystem",
            ),
            Health::NoPaths {
                device,
                queueing: true,
            } => (
                FaultKind::NoPaths,
                device,
                "has no usable path, and queues all I/O",
            ),
            Health::NoPaths {
                device,
                queueing: false,
            } => (
                FaultKind::NoPaths,
                device,
                "has no usable path, or has been given an error table, and its I/O fails",
            ),
        };
        let returned = census.returned_as(device);
        let back = returned.map(|it| format!(". Its filesystem's UUID is now that of {}", it.name));
        let fault = Fault {
            device: Some(sick.name.clone()),
            ..Fault::new(
                kind,
                format!("{} {what}{}", sick.name, back.unwrap_or_default()),
            )
        };
        let is_cut_off = census.is_cut_off(device);
        self.is_sick = true;
        self.is_cut_off |= is_cut_off;
        self.come_first |= !is_cut_off;
        let cures = match health {
            _ if is_cut_off => Vec::new(),
            Health::NoPaths { .. } if device.open_count == 0 => cures::unused_and_dead(device),
            _ => cures::no_io(health, returned.is_some()),
        };
        self.add(fault, cures);
    }

    fn add_duplicate(&mut self, snapshot: &Snapshot, device: &Device) {
        let census = &snapshot.census;
        let Some((id, owner)) =
            (device.duplicate_of).and_then(|id| Some((id, census.device_of(id)?)))
        else {
            return;
        };
        let path = census.first_path_on_node(id);
        let place = path.as_ref().map_or_else(
            || "which the node has unmounted and something still holds".to_owned(),
            |path| format!("which is mounted at {path}"),
        );
        let (name, other) = (&device.info.name, &owner.info.name);
        let summary = format!(
            "{name} cannot be mounted: it has the UUID of the XFS filesystem on {other}, {place}"
        );
        let cures = if path.is_some() && !census.health(owner).is_sick() {
            cures::clone(&device.info)
        } else {
            let releasable = plan::would_free(snapshot, Subject::Device(owner.info.key));
            cures::old_filesystem(&owner.info, releasable)
        };
        let fault = Fault {
            device: Some(other.clone()),
            filesystem: Some(printable(census.filesystems[&id].device.to_string())),
            path,
            ..Fault::new(FaultKind::DuplicateUuid, summary)
        };
        self.add(fault, cures);
    }

    /// Of the first of the filesystem's mounts among `mounts` that has one.
    fn add_failure(&mut self, snapshot: &Snapshot, id: ObjectId, mounts: &[ObjectId]) {
        let (census, filesystem) = (&snapshot.census, &snapshot.census.filesystems[&id]);
        let is_own = |&&mount: &&ObjectId| {
            census
                .mounts
                .get(mount)
                .is_some_and(|it| it.filesystem == id)
        };
        let mut own = mounts.iter().filter(is_own);
        let Some((mount, failure)) = own.find_map(|&it| Some((it, snapshot.failure_of(it)?)))
        else {
            return;
        };
        let mut daemons: Vec<_> = census.daemons_of(id).collect();
        daemons.dedup_by_key(|task| task.pid);
        let server = server(filesystem);
        let names = daemons
            .iter()
            .map(|it| format!("{} (pid {})", it.command, it.pid));
        let peer = match &server {
            Some(server) => format!("the server {server}"),
            None if daemons.is_empty() => "the server".to_owned(),
            None => format!("the daemon {}", some_of(names, 2)),
        };
        let path = census
            .is_on_node(mount)
            .then(|| census.mounts.path(mount).printable());
        let it = path.as_ref().unwrap_or(&filesystem.source);
        let (kind, summary) = match failure {
            Failure::ShutDown => (
                FaultKind::ShutDown,
                format!(
                    "the {} filesystem of {it} has shut down, and its I/O fails",
                    filesystem.fs_type
                ),
            ),
            Failure::Disconnected => (
                FaultKind::Disconnected,
                format!(
                    "the FUSE daemon of {it} has gone, so each use of it fails with \"Transport endpoint is not connected\""
                ),
            ),
            Failure::Stopped => (
                FaultKind::Unresponsive,
                format!("{peer} of {it} has been stopped, so whoever uses it waits"),
            ),
            Failure::Unresponsive(waited) => {
                let now = snapshot.clock.at(snapshot.clock.boot);
                let since = clock_time(now.checked_sub(waited).unwrap_or(now), now);
                (
                    FaultKind::Unresponsive,
                    format!("{peer} of {it} has left a request unanswered since {since}"),
                )
            }
            Failure::Stale => (
                FaultKind::Stale,
                format!(
                    "{peer} no longer knows the directory of {it}, so each use of it fails with \"Stale file handle\""
                ),
            ),
        };
        self.come_first |= failure == Failure::Stopped;
        let fault = Fault {
            device: census.device_of(id).map(|device| device.info.name.clone()),
            filesystem: Some(printable(filesystem.device.to_string())),
            path,
            server,
            ..Fault::new(kind, summary)
        };
        self.add(
            fault,
            cures::failure(failure, filesystem.device, &peer, &daemons),
        );
    }

    /// The storms that any of these mounts is part of.
    fn add_storms(&mut self, snapshot: &Snapshot, mounts: &[ObjectId]) {
        let (census, table) = (&snapshot.census, &snapshot.census.mounts);
        if table.mounts.len() < STORM {
            return;
        }
        let (mut seen, mut tops, covers) = (FxHashSet::default(), Vec::new(), covers(census));
        for &mount in mounts {
            let upwards = std::iter::successors(Some(mount), |at| covers.get(at).copied());
            let top = upwards.take_while(|&at| seen.insert(at)).last();
            tops.extend(top.filter(|top| !covers.contains_key(top)));
        }
        for top in tops {
            let under = table
                .lineage(top)
                .take_while(|&(at, _)| table.covers_parent(at));
            let roots: Vec<_> = under.map(|(_, found)| found.root).collect();
            let count = roots.len() + 1;
            if count >= STORM {
                let path = table.path(top).printable();
                let summary = format!("{count} mounts lie on top of each other at {path}");
                let cures = cures::storm(
                    &path,
                    snapshot.namespace_unless_first(top),
                    roots.iter().all(|&it| it == roots[0]),
                );
                let fault = Fault {
                    path: Some(path),
                    mounts: Some(count),
                    ..Fault::new(FaultKind::MountStorm, summary)
                };
                self.come_first = true;
                self.add(fault, cures);
            }
        }
    }
}

/// For each of the node's mounts that is hidden, the one on top of it. The mounts on one path lie
/// each on top of the last.
fn covers(census: &Census) -> FxHashMap<ObjectId, ObjectId> {
    (census.node.mounts.values().flatten())
        .filter(|&&mount| census.mounts.covers_parent(mount))
        .filter_map(|&mount| Some((census.mounts.get(mount)?.parent, mount)))
        .collect()
}

/// The top mount of each storm on the node.
pub fn storms(census: &Census) -> Vec<ObjectId> {
    let covers = covers(census);
    let bottoms = covers
        .keys()
        .filter(|&&it| !census.mounts.covers_parent(it));
    let tops = bottoms.filter_map(|&bottom| {
        let pile = std::iter::successors(Some(bottom), |at| covers.get(at).copied());
        pile.take(covers.len() + 1).skip(STORM - 1).last()
    });
    tops.collect()
}

/// The host in `HOST:/export` or `//HOST/share`.
fn server(filesystem: &Filesystem) -> Option<Printable> {
    let source = Some(&filesystem.source).filter(|_| !filesystem.fs_type.starts_with("fuse"))?;
    let share = source.strip_prefix("//").and_then(|it| it.split_once('/'));
    share.or_else(|| source.split_once(":/"))?.0.parse().ok()
}

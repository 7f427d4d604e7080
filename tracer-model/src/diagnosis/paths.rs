//! The reports on what a path stands for: a mount, a directory or a file.

use rustc_hash::FxHashSet;

use super::faults::Faults;
use super::tree::{Builder, Listed};
use super::{Detail, advice, blank};
use crate::census::{Attachment, Failure, Location, Reference, Target};
use crate::propagation::{self, Reach};
use crate::report::{Holder, Report, State};
use crate::volume::{VolumePath, is_ephemeral, volume_path};
use crate::{Basis, MountId, ObjectId, Snapshot, Subject, plan};

const MAX_MOUNTS_BELOW: usize = 5;

/// A report that is `in_use` if anything is in the way, and otherwise `free`.
fn with_holders(
    snapshot: &Snapshot,
    subject: Subject,
    (holders, omitted): Listed,
    detail: Detail,
) -> Option<Report> {
    let state = State::worst([(State::InUse, !holders.iter().all(Holder::is_daemon))]);
    let is_unsure =
        state == State::Free && snapshot.all_gaps().iter().any(|it| it.may_hide_users());
    Some(Report {
        basis: if is_unsure {
            Basis::Inferred
        } else {
            Basis::Proven
        },
        holders,
        omitted,
        ..blank(snapshot, snapshot.describe(subject)?, state, detail)
    })
}

pub(super) fn of_mount(
    snapshot: &Snapshot,
    filesystem: ObjectId,
    id: MountId,
    detail: Detail,
) -> Option<Report> {
    let (census, table) = (&snapshot.census, &snapshot.census.mounts);
    let mount = census.mount_by_id(filesystem, id)?;
    census.examined.get(&mount)?;
    let mut builder = Builder::new(snapshot, detail);
    let (mut entry, mut holders) = builder.in_the_way_of(mount);
    holders.0.extend(builder.daemons(filesystem));
    let device = census.device_of(filesystem);
    let staying = snapshot.staying_without(filesystem, mount);
    let afterwards = (!staying.is_empty())
        .then(|| builder.part_of_filesystem(filesystem, |it| staying.contains(&it)));
    let below = table.children_of(mount).iter().take(MAX_MOUNTS_BELOW);
    let volume = device.and_then(|device| snapshot.volume_of(device));
    let mut report = Report {
        device: device.map(Into::into),
        volume: volume.or_else(|| snapshot.mount_volumes.get(&mount).cloned()),
        afterwards: afterwards.into_iter().map(without_users).collect(),
        mounts_below: below.map(|&child| table.path(child).printable()).collect(),
        ..with_holders(snapshot, Subject::Mount { filesystem, id }, holders, detail)?
    };
    // Its path must be looked up, through every mount on the way.
    let is_dead = |&at: &ObjectId| snapshot.failure_of(at).is_some_and(Failure::stops_look_ups);
    let dead = table.lineage(mount).skip(1).map(|(at, _)| at).find(is_dead);
    let cover = table.covers_on_the_way(mount).next();
    entry.obstacle = cover.or(dead).map(|other| table.path(other).printable());
    if cover.is_some() {
        report.state = State::InUse;
    }
    let mounts = table.with_descendants(vec![mount]).into_iter().chain(dead);
    let faults = Faults::of_mounts(snapshot, &mounts.collect::<Vec<_>>());
    let whole = snapshot.describe(census.whole_of(Subject::Filesystem(filesystem)))?;
    let unmount = advice::Unmount {
        mount: entry,
        name: whole.name().clone(),
        taken_along: builder.taken_along(mount),
        is_frozen: census.filesystems[&filesystem].frozen,
    };
    report.advice = advice::on_mount(&report, &unmount, &faults);
    report.faults = faults.found;
    snapshot.add_failed_unmount(&mut report, filesystem, id);
    Some(report)
}

/// Whoever uses another mount of the filesystem is in the way of nothing that was asked about.
fn without_users(mut filesystem: Holder) -> Holder {
    filesystem.held_by.retain(|holder| !holder.is_daemon());
    for mount in &mut filesystem.held_by {
        if mount.cause == Some(crate::Cause::NodeMount) {
            (mount.held_by, mount.omitted) = Default::default();
        }
    }
    filesystem
}

pub(super) fn of_directory(
    snapshot: &Snapshot,
    location: Location,
    detail: Detail,
) -> Option<Report> {
    let (census, table) = (&snapshot.census, &snapshot.census.mounts);
    let on_node: Vec<_> = table.children_below(location).collect();
    let mut builder = Builder::new(snapshot, detail);
    let (mut holders, omitted) = builder.mounts_below(on_node.clone());
    let left = census.left_below.get(&location.dentry)?.iter();
    let (harmless, left): (Vec<_>, Vec<_>) = left.partition(|&&it| snapshot.is_harmless_copy(it));
    let (copies, more) = builder.left_behind(&left);
    holders.extend(copies);
    let mut report = Report {
        afterwards: builder.left_behind(&harmless).0,
        ..with_holders(
            snapshot,
            Subject::Directory(location),
            (holders, omitted + more),
            detail,
        )?
    };
    let (mut releases, mut doubts) = (Vec::new(), Vec::new());
    for id in snapshot.filesystems_of(&left) {
        let verdict = snapshot.verdict_on_filesystem(id, &census.filesystems[&id]);
        let whole = census.whole_of(Subject::Filesystem(id));
        if verdict.is_leak {
            (report.state, report.basis) = (State::Leaked, report.basis.min(verdict.basis));
        }
        let list = if verdict.is_sure_leak() && plan::would_free(snapshot, whole) {
            &mut releases
        } else {
            &mut doubts
        };
        list.extend(snapshot.describe(whole).map(|it| it.name().clone()));
    }
    let below = table.with_descendants(on_node);
    let faults = Faults::of_mounts(snapshot, &[&below[..], &left].concat());
    report.advice = advice::on_directory(&report, &releases, &doubts, &faults);
    report.faults = faults.found;
    snapshot.add_failed_unmounts(&mut report, detail, |it| {
        (census.mount_by_id(it.filesystem, it.id)).is_some_and(|mount| below.contains(&mount))
    });
    Some(report)
}

pub(super) fn of_file(snapshot: &Snapshot, location: Location, detail: Detail) -> Option<Report> {
    let references = snapshot.census.references_to(Target::File(location.dentry));
    let holders = Builder::new(snapshot, detail).users(references.iter().collect(), None);
    let mut report = with_holders(snapshot, Subject::File(location), holders, detail)?;
    let faults = Faults::of_mounts(snapshot, &[location.mount]);
    report.advice = advice::on_file(&report, &faults);
    report.faults = faults.found;
    Some(report)
}

impl Builder<'_> {
    /// The filesystems of these mounts. One that the node has no mount of is shown whole.
    fn left_behind(&mut self, mounts: &[ObjectId]) -> Listed {
        let (snapshot, wanted) = (self.snapshot, mounts.iter().collect::<FxHashSet<_>>());
        self.list(snapshot.filesystems_of(mounts), |builder, id| {
            let is_left = snapshot.census.node.mounts_of(id).is_empty();
            builder.part_of_filesystem(id, |mount| is_left || wanted.contains(&mount))
        })
    }
}

impl Snapshot {
    /// Those that the census has, each once.
    pub(crate) fn filesystems_of(&self, mounts: &[ObjectId]) -> Vec<ObjectId> {
        let (census, mut seen) = (&self.census, FxHashSet::default());
        let all = mounts
            .iter()
            .filter_map(|&it| Some(census.mounts.get(it)?.filesystem));
        all.filter(|id| census.filesystems.contains_key(id) && seen.insert(*id))
            .collect()
    }

    /// Whether it is the copy of a mount that came and went with a pod or a container.
    pub fn is_harmless_copy(&self, mount: ObjectId) -> bool {
        let (census, table) = (&self.census, &self.census.mounts);
        let Some(found) = table.get(mount) else {
            return false;
        };
        let path = table.path(mount).bytes;
        // A subPath of a config map or an emptyDir is a bind from the disk that the pod is on.
        let is_local = table
            .get(found.parent)
            .is_some_and(|it| it.filesystem == found.filesystem);
        let filesystem = census.filesystems.get(&found.filesystem);
        filesystem.is_some_and(|it| is_ephemeral(&path, &it.fs_type))
            || is_local && volume_path(&path) == Some(VolumePath::Pod)
    }

    /// The mounts that would keep the filesystem once `victim` had been unmounted.
    fn staying_without(&self, id: ObjectId, victim: ObjectId) -> FxHashSet<ObjectId> {
        let (census, table) = (&self.census, &self.census.mounts);
        let filesystem = &census.filesystems[&id];
        let mut going = table.with_descendants(vec![victim]);
        going.extend(Reach::new(table, filesystem.mounts.iter().copied()).taken_by(&going));
        let going: FxHashSet<_> = going.into_iter().collect();
        let followers = propagation::followers(census, id, filesystem);
        let mountpoint = |mount| table.get(mount).map(|found| found.mountpoint);
        let node_stays = census
            .node
            .mounts_of(id)
            .iter()
            .any(|it| !going.contains(it));
        let risky: FxHashSet<_> = self.risky_copies(id).into_iter().collect();
        let stays = |&mount: &ObjectId| {
            let is_kernels = table
                .get(mount)
                .is_some_and(|it| it.attachment == Attachment::Internal)
                && census
                    .references_to(Target::Mount(mount))
                    .iter()
                    .any(Reference::is_kernels);
            // Process accounting ends with the mount by which it was turned on.
            !(going.contains(&mount) || is_kernels)
                // While the node has it mounted, most other mounts make no difference.
                && (!node_stays
                    || census.is_on_node(mount)
                    || risky.contains(&mount)
                    || mountpoint(mount) == mountpoint(victim) && !followers.contains(&mount))
        };
        filesystem.mounts.iter().copied().filter(stays).collect()
    }
}

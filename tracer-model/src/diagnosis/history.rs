//! What history adds to a census. Ids and addresses are reused, so each record is checked first.

use super::copies::MountOrigin;
use super::state::SAMPLE;
use crate::census::{Device, Mount, Namespace};
use crate::history::{Actor, DeviceHistory, FilesystemHistory, MountCreation, MountEvent};
use crate::report::{
    self, Attempt, AttemptOutcome, HistoryEntry, HistoryKind, Holder, Kind, Process, Report, Via,
};
use crate::{Basis, BootTime, Cause, ObjectId, Printable, Snapshot};

const MAX_COPY_ENTRIES: usize = 5;

impl Snapshot {
    pub(super) fn actor(&self, actor: &Actor) -> report::Actor {
        report::Actor::new(actor, self.clock)
    }

    fn reached_node(&self, event: &MountEvent) -> bool {
        self.census
            .node
            .receives(event.namespace, event.parent_group)
    }

    fn last_on_node<'b>(&self, events: &'b [MountEvent]) -> Option<&'b Actor> {
        events
            .iter()
            .rfind(|event| self.reached_node(event))
            .map(|event| &event.actor)
    }

    pub(crate) fn unmounted_on_node(&self, filesystem: ObjectId) -> Option<&Actor> {
        self.last_on_node(&self.history.filesystems.get(&filesystem)?.unmounts)
    }

    /// The oldest that history has.
    pub(super) fn first_mount_on_node(&self, filesystem: ObjectId) -> Option<BootTime> {
        let mounts = self.history.filesystems.get(&filesystem)?.mounts.iter();
        mounts
            .filter(|it| self.reached_node(it))
            .map(|it| it.actor.time)
            .min()
    }

    pub(super) fn was_the_nodes(&self, filesystem: ObjectId) -> bool {
        !self.census.node.mounts_of(filesystem).is_empty()
            || self
                .history
                .filesystems
                .get(&filesystem)
                .is_some_and(|past| {
                    past.node_path.is_some()
                        || !past.node_mountpoints.is_empty()
                        || past
                            .mounts
                            .iter()
                            .chain(&past.unmounts)
                            .any(|event| self.reached_node(event))
                })
    }

    /// Not the opposite of [`Self::was_the_nodes`]: without history, neither is known.
    pub(crate) fn was_never_the_nodes(&self, filesystem: ObjectId) -> bool {
        let past = self.history.filesystems.get(&filesystem);
        past.is_some_and(|past| past.born.is_some() && !past.mounts.is_empty())
            && !self.was_the_nodes(filesystem)
    }

    /// What [`Self::was_never_the_nodes`] rests on. The node may have mounted it while events were
    /// missed, which does not matter while its maker's own mount stands.
    pub(crate) fn basis_of_birth(&self, filesystem: ObjectId) -> Basis {
        let born = self
            .history
            .filesystems
            .get(&filesystem)
            .and_then(|past| past.born.as_ref());
        let found = self.census.filesystems.get(&filesystem);
        let mut mounts = found.into_iter().flat_map(|found| &found.mounts);
        if born.is_some_and(|born| born.time >= self.history.whole_since(filesystem))
            || mounts.any(|&mount| self.was_made_in_place(mount))
        {
            Basis::Observed
        } else {
            Basis::Inferred
        }
    }

    /// Whether the node has, or was seen to have, a mount of this filesystem on the same directory.
    pub(crate) fn node_had_it_there(&self, copy: &Mount) -> bool {
        let past = self.history.filesystems.get(&copy.filesystem);
        past.is_some_and(|past| past.node_mountpoints.contains(&copy.mountpoint))
    }

    /// Where the node has or had the filesystem. A copy still shows that.
    pub(super) fn mount_path(&self, id: ObjectId) -> Option<Printable> {
        let filesystem = self.census.filesystems.get(&id)?;
        let past = self.history.filesystems.get(&id);
        let of_copy = || {
            let mut mounts = filesystem.mounts.iter().take(SAMPLE).copied();
            let copy =
                mounts.find(|&mount| self.classify(mount).origin == MountOrigin::CameAlong)?;
            Some(self.path_on_node(copy)?.printable())
        };
        past.and_then(|past| past.node_path.clone())
            .or_else(|| self.census.first_path_on_node(id))
            .or_else(of_copy)
            .or_else(|| past?.first_path.clone())
    }

    pub(crate) fn namespace_creation(&self, namespace: &Namespace) -> Option<&Actor> {
        let birth = self.history.namespaces.get(&namespace.inode)?;
        (birth.serial == namespace.serial).then_some(&birth.actor)
    }

    pub(super) fn creation(&self, mount: ObjectId) -> Option<&MountCreation> {
        let made = self
            .history
            .mounts
            .get(&self.census.mounts.get(mount)?.id)?;
        let (_, namespace) = self.census.namespace_of(mount)?;
        let in_its_lifetime = self
            .namespace_creation(namespace)
            .is_none_or(|birth| birth.time <= made.event.actor.time);
        (made.mount == mount && made.event.namespace == namespace.inode && in_its_lifetime)
            .then_some(made)
    }

    /// Whether this very mount was asked for inside its namespace, and the node never saw it.
    pub(crate) fn was_made_in_place(&self, mount: ObjectId) -> bool {
        self.creation(mount)
            .is_some_and(|made| !self.reached_node(&made.event))
    }

    /// What put the mount where it is: the latest of the making of its namespace, of a tree that
    /// it is part of, and of the filesystem itself, whose mount may have propagated to it.
    pub(super) fn maker(&self, mount: ObjectId) -> Option<&Actor> {
        let lineage = self.census.mounts.lineage(mount).take(64);
        let trees = lineage
            .filter_map(|(at, _)| self.creation(at))
            .map(|made| &made.event.actor);
        let namespace = self
            .census
            .namespace_of(mount)
            .and_then(|(_, namespace)| self.namespace_creation(namespace));
        let past = self
            .history
            .filesystems
            .get(&self.census.mounts.get(mount)?.filesystem);
        trees
            .chain(namespace)
            .chain(past.and_then(|past| past.born.as_ref()))
            .max_by_key(|actor| actor.time)
    }

    pub(super) fn attempts(&self, past: &DeviceHistory) -> Vec<Attempt> {
        let passer = |actor: &Actor| {
            let report::Actor {
                pid,
                command,
                workload,
                ..
            } = self.actor(actor);
            let process = Process {
                pid,
                tid: None,
                command,
                via: Via::Fd,
                fd: None,
                file: None,
                other_references: 0,
                is_init: false,
                is_main: false,
                serves: None,
                writes: false,
                workload,
            };
            Holder::new(Kind::Process(process), Some(Cause::Transient))
        };
        let attempts = past.attempts.iter().map(|attempt| Attempt {
            actor: self.actor(&attempt.actor),
            tool: attempt.tool,
            outcome: AttemptOutcome::Busy,
            cause: attempt.transient.then_some(Cause::Transient),
            held_by: attempt
                .passers
                .iter()
                .filter(|_| attempt.transient)
                .map(passer)
                .collect(),
        });
        attempts.collect()
    }

    /// The life of the filesystems on the device's stack, or of the last one, oldest first.
    pub(super) fn entries(&self, device: &Device, report: &Report) -> Vec<HistoryEntry> {
        let stack = self.census.stack(device);
        let pasts = stack
            .iter()
            .take(8)
            .flat_map(|device| -> Vec<&FilesystemHistory> {
                let ended = self
                    .history
                    .devices
                    .get(&device.info.key.number)
                    .and_then(|past| past.released.as_deref());
                let living = device
                    .filesystems
                    .iter()
                    .filter_map(|filesystem| self.history.filesystems.get(filesystem));
                living
                    .chain(ended.filter(|_| device.filesystems.is_empty()))
                    .collect()
            });
        self.entries_of(pasts, report)
    }

    pub(super) fn entries_of<'a>(
        &self,
        pasts: impl IntoIterator<Item = &'a FilesystemHistory>,
        report: &Report,
    ) -> Vec<HistoryEntry> {
        let actors = pasts.into_iter().flat_map(|past| {
            [
                (HistoryKind::Mounted, past.born.as_ref()),
                (HistoryKind::Unmounted, self.last_on_node(&past.unmounts)),
                (HistoryKind::Released, past.released.as_ref()),
            ]
        });
        let mut all: Vec<_> = actors
            .filter_map(|(event, actor)| {
                Some(HistoryEntry {
                    event,
                    actor: self.actor(actor?),
                })
            })
            .collect();
        let copies = report
            .all_holders()
            .filter_map(|holder| match &holder.kind {
                Kind::Mount(mount)
                    if !matches!(holder.cause?, Cause::NodeMount | Cause::TrappedMount) =>
                {
                    mount.made.clone()
                }
                _ => None,
            });
        for actor in copies.take(MAX_COPY_ENTRIES) {
            if !all.iter().any(|known| known.actor == actor) {
                all.push(HistoryEntry {
                    event: HistoryKind::Copied,
                    actor,
                });
            }
        }
        all.sort_by_key(|entry| (entry.actor.time, entry.event));
        all
    }
}

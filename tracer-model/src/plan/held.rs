//! What a release is for: a device with all that is stacked on it, or a filesystem on no device.

use rustc_hash::FxHashSet;

use super::{Goal, Reason};
use crate::census::{Census, Device, Failure, Filesystem, Health, Target};
use crate::{ObjectId, Snapshot, Subject};

#[derive(Clone, Copy)]
pub struct Held<'a> {
    census: &'a Census,
    device: Option<&'a Device>,
    subject: Subject,
}

impl<'a> Held<'a> {
    /// `None` if the census has no such device or filesystem.
    pub fn of(census: &'a Census, subject: Subject) -> Option<Self> {
        let subject = census.whole_of(subject);
        let device = match subject {
            Subject::Device(key) => Some(census.devices.get(&key)?),
            _ => census
                .filesystems
                .get(&subject.filesystem()?)
                .map(|_| None)?,
        };
        Some(Self {
            census,
            device,
            subject,
        })
    }

    pub fn device(self) -> Option<&'a Device> {
        self.device
    }

    pub fn subject(self) -> Subject {
        self.subject
    }

    /// Each once.
    pub(super) fn filesystems(self) -> impl Iterator<Item = (ObjectId, &'a Filesystem)> {
        let on_device = self
            .device
            .map(|it| self.census.filesystem_ids_on_stack(it));
        let (ids, mut seen) = (on_device.into_iter().flatten(), FxHashSet::default());
        let ids = ids
            .chain(self.subject.filesystem())
            .filter(move |&id| seen.insert(id));
        ids.filter_map(move |id| Some((id, self.census.filesystems.get(&id)?)))
    }

    pub(super) fn mounts(self) -> Vec<ObjectId> {
        self.filesystems()
            .flat_map(|(_, found)| &found.mounts)
            .copied()
            .collect()
    }

    pub(super) fn is_on_node(self) -> bool {
        self.filesystems()
            .any(|(_, found)| self.census.node_has_any(&found.mounts))
    }

    pub(super) fn is_free(self) -> bool {
        self.device.is_some_and(|device| device.open_count == 0)
    }

    pub(super) fn has_other_holders(self) -> bool {
        let census = self.census;
        let stack = self.device.into_iter().flat_map(|it| census.stack(it));
        let mut targets = self.filesystems().map(|(id, _)| Target::Filesystem(id));
        targets.any(|target| !census.references_to(target).is_empty())
            || stack.into_iter().any(|held| {
                !census
                    .references_to(Target::Device(held.info.key))
                    .is_empty()
                    || held.swap_opens + census.unexplained_opens(held) > 0
            })
    }

    /// Why the last unmount would hang, or lose data.
    pub(super) fn sickness(self) -> Option<Reason> {
        let hangs = |(_, found): (_, &Filesystem)| found.failure.is_some_and(Failure::hangs);
        if self.filesystems().any(hangs) {
            return Some(Reason::Unresponsive);
        }
        let device = self
            .device
            .filter(|device| !self.census.is_cut_off(device))?;
        match self.census.health(device) {
            Health::Usable => None,
            Health::Suspended(_) => Some(Reason::Suspended),
            Health::NoPaths { .. } => Some(Reason::NoPaths),
            Health::Unknown(_) => Some(Reason::PathsUnknown),
        }
    }
}

impl Snapshot {
    /// The devices and filesystems that a release of the subject is for. For a directory, those of
    /// the mounts at or below it that the goal is about.
    pub fn held_in(&self, subject: Subject, goal: Goal) -> Vec<Subject> {
        let (census, table) = (&self.census, &self.census.mounts);
        let filesystems = match (subject, goal) {
            (Subject::Directory(at), Goal::Free) => {
                let left = census
                    .left_below
                    .get(&at.dentry)
                    .into_iter()
                    .flatten()
                    .copied();
                let left: Vec<_> = left
                    .filter(|&mount| !self.is_harmless_copy(mount))
                    .collect();
                self.filesystems_of(&left)
            }
            (Subject::Directory(at), Goal::AtRisk) => {
                let mut all = self
                    .filesystems_of(&table.with_descendants(table.children_below(at).collect()));
                all.retain(|&id| !self.risky_copies(id).is_empty());
                all
            }
            (Subject::File(at), _) => self.filesystems_of(&[at.mount]),
            _ => return vec![census.whole_of(subject)],
        };
        let wholes = filesystems
            .into_iter()
            .map(|id| census.whole_of(Subject::Filesystem(id)));
        wholes.collect()
    }
}

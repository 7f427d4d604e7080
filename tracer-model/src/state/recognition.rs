//! Which of an earlier agent's records are about objects that still exist.

use std::collections::{BTreeMap, BTreeSet};

use super::{FilesystemMark, Leak, Live, Marks};
use crate::history::{History, Opener};
use crate::{BootTime, ObjectId};

/// From each id in the records to the id of the same object now.
#[derive(Default)]
struct Ids(BTreeMap<ObjectId, ObjectId>);

impl Ids {
    fn change(&self, id: &mut ObjectId) -> bool {
        self.0.get(id).map(|&new| *id = new).is_some()
    }
}

/// The marks in a file, beside those of the kernel as it is.
struct Comparison<'a> {
    then: &'a Marks,
    now: &'a Marks,
    ids: Ids,
    /// The mounts that are like earlier ones, by their ids now, and whether each is surely the same.
    known: BTreeMap<ObjectId, bool>,
}

impl<'a> Comparison<'a> {
    fn new(then: &'a Marks, now: &'a Marks) -> Self {
        let (mut ids, mut known) = (BTreeMap::new(), BTreeMap::new());
        let mounts: BTreeMap<_, _> = now.mounts.iter().map(|it| (it.1.id, it)).collect();
        for (&old, mark) in &then.mounts {
            if let Some(&(&new, found)) = mounts.get(&mark.id).filter(|it| mark.is_like(it.1)) {
                ids.insert(old, new);
                known.insert(new, mark.is_surely(found));
            }
        }
        let directories: BTreeMap<_, _> = now.directories.iter().map(|(id, it)| (it, id)).collect();
        ids.extend(
            then.directories
                .iter()
                .filter_map(|(&old, it)| Some((old, **directories.get(it)?))),
        );
        let files: BTreeMap<_, _> = now.files.iter().map(|&(id, mark)| (mark, id)).collect();
        ids.extend(
            then.files
                .iter()
                .filter_map(|(old, mark)| Some((*old, *files.get(mark)?))),
        );

        let mut comparison = Self {
            then,
            now,
            ids: Ids(ids),
            known,
        };
        for (&old, mark) in &then.filesystems {
            let mut all = now.filesystems.iter();
            let same = all.find(|(_, found)| comparison.is_same(mark, found));
            comparison.ids.0.extend(same.map(|(&new, _)| (old, new)));
        }
        comparison
    }

    fn is_same(&self, then: &FilesystemMark, now: &FilesystemMark) -> bool {
        then.device == now.device
            && match now.generation {
                // One that is stuck in its unmount may have lost its generation, and has no mount.
                0 => {
                    now.mounts.is_empty() || now.mounts.iter().any(|id| self.known.contains_key(id))
                }
                generation => generation == then.generation,
            }
    }

    fn sure_mounts(&self, filesystem: &FilesystemMark) -> impl Iterator<Item = bool> {
        filesystem
            .mounts
            .iter()
            .map(|id| self.known.get(id) == Some(&true))
    }

    /// Takes from history what the time without an agent may have made wrong.
    fn mind_the_pause(&self, history: &mut History, now: BootTime) {
        history.whole_since = now;
        for failure in &mut history.failed_unmounts {
            failure.may_be_replaced = true;
        }
        for (old, past) in &mut history.filesystems {
            let found = self
                .ids
                .0
                .get(old)
                .and_then(|new| self.now.filesystems.get(new));
            let Some((mark, found)) = self.then.filesystems.get(old).zip(found) else {
                continue;
            };
            if !self.sure_mounts(found).all(|is_sure| is_sure) {
                past.whole_since = Some(now);
            }
            // A workload may have replaced its copy, and a release must not take that for seen.
            if found.generation == 0 && !self.sure_mounts(found).any(|is_sure| is_sure) {
                past.node_mountpoints.clear();
            }
            // The last unmount was missed, and an earlier one must not pass for it.
            if mark.on_node && !found.on_node {
                past.unmounts.clear();
            }
        }
    }
}

impl Live {
    /// Keeps only what has a mark, since nothing else could be known again.
    pub fn keep_marked(&mut self) {
        let marks = &self.marks;
        let all = (marks.filesystems.keys())
            .chain(marks.mounts.keys())
            .chain(marks.directories.keys())
            .chain(marks.files.iter().map(|(id, _)| id));
        let ids = Ids(all.map(|&id| (id, id)).collect());
        let namespaces = &mut self.history.namespaces;
        namespaces.retain(|_, made| marks.namespaces.contains(&made.serial));
        self.translate(&ids);
        let devices = &self.history.devices;
        self.marks
            .devices
            .retain(|key| devices.contains_key(&key.number));
    }

    /// Keeps only what is about the objects in `present`, by the ids that they have there.
    pub fn recognise(&mut self, present: &Marks, now: BootTime) {
        let comparison = Comparison::new(&self.marks, present);
        comparison.mind_the_pause(&mut self.history, now);
        let ids = comparison.ids;
        self.marks = Marks {
            devices: &self.marks.devices & &present.devices,
            ..Marks::default()
        };
        self.translate(&ids);
    }

    fn translate(&mut self, ids: &Ids) {
        let History {
            devices,
            filesystems,
            mounts,
            failed_unmounts,
            ..
        } = &mut self.history;
        let numbers: BTreeSet<_> = self.marks.devices.iter().map(|key| key.number).collect();
        devices.retain(|number, past| {
            past.claim = None;
            past.opens
                .retain_mut(|open| open.closed.is_none() && ids.change(&mut open.file));
            past.keep_openers(|opener| match opener {
                Opener::Filesystem(id) | Opener::File(id) => ids.change(id),
                Opener::Device(_) | Opener::Kernel => true,
            });
            let is_news = !past.attempts.is_empty() || past.released.is_some();
            numbers.contains(number) && is_news
        });
        let known = filesystems.drain().filter_map(|(mut id, mut past)| {
            past.node_mountpoints.retain_mut(|id| ids.change(id));
            past.node_roots.retain_mut(|id| ids.change(id));
            ids.change(&mut id).then_some((id, past))
        });
        *filesystems = known.collect();
        mounts.retain(|_, made| ids.change(&mut made.mount));
        failed_unmounts.retain_mut(|it| ids.change(&mut it.filesystem));
        let lives_on = |leak: &mut Leak| {
            leak.filesystems.retain_mut(|id| ids.change(id));
            !leak.filesystems.is_empty()
        };
        self.filesystem_leaks.retain_mut(lives_on);
        self.leaks.retain(|_, leak| lives_on(leak));
    }
}

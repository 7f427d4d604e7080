//! The part of a census that a report can show. Only that part is given names and history, since
//! a crowded node has a harmless copy of each volume in every container.

use rustc_hash::FxHashSet;

use super::Detail;
use super::tree::{MAX_ENTRIES, MAX_MEMBERS};
use crate::census::{Census, Referrer, Target, Task, Via};
use crate::{ObjectId, propagation};

pub(crate) fn shown_mounts(census: &Census, detail: Detail) -> impl Iterator<Item = ObjectId> {
    let of_filesystems = census
        .filesystems
        .iter()
        .flat_map(move |(&id, filesystem)| {
            let followers = propagation::followers(census, id, filesystem);
            filesystem.mounts.iter().copied().filter(move |mount| {
                detail == Detail::All || !followers.contains(mount) || census.is_on_node(*mount)
            })
        });
    let binds = census
        .references
        .values()
        .flatten()
        .filter_map(|found| match found.referrer {
            Referrer::Bind(bind) => Some(bind),
            _ => None,
        });
    of_filesystems.chain(binds)
}

/// A task may come more than once.
pub fn shown_tasks(census: &Census, detail: Detail) -> Vec<&Task> {
    let namespaces: FxHashSet<_> = shown_mounts(census, detail)
        .filter_map(|mount| Some(census.namespace_of(mount)?.0))
        .collect();
    let mut tasks: Vec<_> = census
        .filesystems
        .values()
        .filter_map(|found| found.worker.as_deref())
        .collect();
    for (target, references) in &census.references {
        if matches!(target, Target::Namespace(id) if !namespaces.contains(id)) {
            continue;
        }
        let (mut seen, mut members, mut others) = (FxHashSet::default(), 0, 0);
        for found in references {
            let Referrer::Task(task, via) = &found.referrer else {
                continue;
            };
            let (count, limit) = if *via == Via::Member {
                (&mut members, MAX_MEMBERS)
            } else {
                (&mut others, MAX_ENTRIES)
            };
            if seen.insert(task.pid) && (*count < limit || detail == Detail::All) {
                *count += 1;
                tasks.push(task);
            }
        }
    }
    tasks
}

//! How a helper can get into a namespace, also one that has no process.

use serde::{Deserialize, Serialize};

use crate::census::{Census, Referrer, Target, Via};
use crate::{NamespaceInode, ObjectId};

const MAX_HOPS: usize = 32;

/// Namespaces to enter in turn. The first is found under `/proc`, each other inside the last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub hops: Vec<(Vec<u8>, NamespaceInode)>,
}

impl Route {
    /// The same as that there is one [to](Self::to) it, and quicker for one that has a member.
    pub(super) fn exists(census: &Census, namespace: ObjectId) -> bool {
        let first = census.references_to(Target::Namespace(namespace)).first();
        first.is_some_and(|it| matches!(&it.referrer, Referrer::Task(task, Via::Member) if task.pid.outside_node().is_none()))
            || Self::to(census, namespace).is_some()
    }

    pub(super) fn to(census: &Census, mut namespace: ObjectId) -> Option<Self> {
        let mut hops = Vec::new();
        while hops.len() < MAX_HOPS {
            let inode = census.namespaces.get(&namespace)?.inode;
            if let Some(entry) = entry(census, namespace) {
                hops.push((entry.into_bytes(), inode));
                hops.reverse();
                return Some(Self { hops });
            }
            let bind = census
                .references_to(Target::Namespace(namespace))
                .iter()
                .find_map(|found| match found.referrer {
                    Referrer::Bind(bind)
                        if census.is_attached(bind) && !is_covered(census, bind) =>
                    {
                        Some(bind)
                    }
                    _ => None,
                })?;
            hops.push((census.mounts.path(bind).whole()?, inode));
            (namespace, _) = census.namespace_of(bind)?;
        }
        None
    }
}

fn is_covered(census: &Census, bind: ObjectId) -> bool {
    census
        .mounts
        .get(bind)
        .is_none_or(|found| found.child_ends.is_some())
        || census.mounts.covers_on_the_way(bind).next().is_some()
}

fn entry(census: &Census, namespace: ObjectId) -> Option<String> {
    let inode = census.namespaces.get(&namespace)?.inode;
    if census
        .node
        .namespaces
        .first()
        .is_some_and(|init| init.inode == inode)
    {
        return Some("1/ns/mnt".to_owned());
    }
    census
        .references_to(Target::Namespace(namespace))
        .iter()
        .find_map(|found| match &found.referrer {
            Referrer::Task(task, _) if task.pid.outside_node().is_some() => None,
            Referrer::Task(task, Via::Member) => {
                Some(format!("{}/task/{}/ns/mnt", task.pid, task.tid))
            }
            // An open mountinfo has a path, and keeps a namespace without leading into it.
            Referrer::Task(task, Via::Fd(fd)) if found.path.is_none() => {
                Some(format!("{}/task/{}/fd/{fd}", task.pid, task.tid))
            }
            _ => None,
        })
}

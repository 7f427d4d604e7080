//! What a scan keeps of the references that it meets. It does not grow with their number.

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_model::Pid;
use tracer_model::census::{Reference, Referrer, Target};

use super::References;
use super::scan::Use;
use crate::kernel::Address;

/// How many references of one process to one target are kept. The rest are counted.
const MAX_PER_PROCESS: u32 = 64;
/// Past this many in all, that is one.
const PLENTY: usize = 20_000;
/// Past this many, further processes are left out.
const MAX_REFERENCES: usize = 50_000;

/// What a scan looks for, besides namespaces, mount contexts and FUSE daemons, which are few.
#[derive(Clone, Default)]
pub(in crate::collect::census) struct Wanted {
    pub mounts: FxHashSet<Address>,
    /// Any mount of these.
    pub filesystems: FxHashSet<Address>,
    pub devices: bool,
    pub file: Option<WantedFile>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::collect::census) struct WantedFile {
    pub dentry: Address,
    pub inode: Address,
    pub filesystem: Address,
}

impl Wanted {
    pub fn has_mount(&self, mount: Address, filesystem: Address) -> bool {
        self.mounts.contains(&mount) || self.filesystems.contains(&filesystem)
    }
}

#[derive(Default)]
pub(super) struct Index {
    pub references: References,
    /// Whether a process has been left out.
    pub is_cut: bool,
    tallies: FxHashMap<(Target, Pid), Tally>,
    kept: usize,
}

#[derive(Default)]
struct Tally {
    kept: u32,
    /// The place of the last one kept, among the target's.
    last: usize,
    writes: bool,
}

impl Index {
    pub fn add(&mut self, target: Target, Use { held, path, writes }: Use) {
        let key = (target, held.task.pid);
        if self.kept >= MAX_REFERENCES && !self.tallies.contains_key(&key) {
            self.is_cut = true;
            return;
        }
        let (tally, all) = (
            self.tallies.entry(key).or_default(),
            self.references.entry(target).or_default(),
        );
        let room = if self.kept < PLENTY {
            MAX_PER_PROCESS
        } else {
            1
        };
        // A report shows a process by a file that it writes, if there is one.
        if tally.kept >= room && (tally.writes || !writes) {
            let last = &mut all[tally.last];
            last.more = last.more.saturating_add(1);
            return;
        }
        (tally.kept, tally.last) = (tally.kept + 1, all.len());
        tally.writes |= writes;
        self.kept += 1;
        all.push(Reference {
            writes,
            ..Reference::new(Referrer::Task(held.task.clone(), held.via), held.file, path)
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tracer_model::census::{Task, Via};

    use super::super::scan::Held;
    use super::*;

    const TARGET: Target = Target::Mount(Address(8));

    /// Each process has that many files, and writes to its last.
    fn index(processes: u32, files: u32) -> Index {
        let mut index = Index::default();
        for pid in 0..processes {
            let task = &Arc::new(Task {
                pid: Pid(pid),
                ..Task::default()
            });
            for fd in 1..=files {
                let writes = files > 1 && fd == files;
                let held = Held {
                    task,
                    via: Via::Fd(fd),
                    file: Address(fd.into()),
                };
                index.add(
                    TARGET,
                    Use {
                        held,
                        path: None,
                        writes,
                    },
                );
            }
        }
        index
    }

    #[test]
    fn every_reference_is_kept_or_counted_and_so_is_each_writer() {
        let index = index(1000, 200);
        let kept = &index.references[&TARGET];
        assert!(kept.len() < PLENTY + 2000 && !index.is_cut);
        assert_eq!(kept.iter().map(|it| 1 + it.more).sum::<u32>(), 200_000);
        assert_eq!(kept.iter().filter(|it| it.writes).count(), 1000);
    }

    #[test]
    fn a_process_is_left_out_only_past_the_bound_and_that_is_said() {
        let limit = MAX_REFERENCES.try_into().unwrap();
        assert!(!index(limit, 1).is_cut);
        let index = index(limit + 1, 1);
        assert!(index.is_cut && index.references[&TARGET].len() == MAX_REFERENCES);
    }
}

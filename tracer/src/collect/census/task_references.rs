//! When the walk looks at the node's open files and mappings, and what for.
//!
//! That is the costliest part of a census. It is left out where the kernel's own counts show that
//! there is nothing to find, except for a release, which trusts no count.

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_model::Pid;
use tracer_model::census::{Reference, Referrer, Target};

use super::references::{self, References, Wanted, WantedFile};
use super::superblocks::magic;
use super::walk::{Step, Walk};
use crate::kernel::Address;

/// A walk that needs more scans than this has the next take in every filesystem that it has met.
const NARROW_SCANS: usize = 2;
/// A mount's count has a part for each processor. Past this many, a scan is likely to be cheaper.
const MAX_PARTS: usize = 100_000;

#[derive(Default)]
pub(super) struct TaskReferences {
    /// If set, only these processes are looked at.
    suspects: Option<FxHashSet<Pid>>,
    /// What the last scan looked for, and those of its findings that have not been taken.
    scanned: Option<(Wanted, References)>,
    scans: usize,
    /// What the next would look for.
    wanted: Wanted,
    /// The targets that need no scan: they have been taken, or have no such references.
    settled: FxHashSet<Target>,
    parts_read: usize,
    /// How many references to each namespace are its members'.
    members: Option<FxHashMap<Address, u32>>,
}

impl TaskReferences {
    pub fn among(suspects: Option<FxHashSet<Pid>>) -> Self {
        Self {
            suspects,
            ..Self::default()
        }
    }

    /// The FUSE connections that any of these processes was found to serve.
    pub fn served_by(&self, pids: &FxHashSet<Pid>) -> Vec<Target> {
        let is_one = |it: &Reference| matches!(&it.referrer, Referrer::Task(task, _) if pids.contains(&task.pid));
        let found = self.scanned.iter().flat_map(|(_, found)| found);
        let served = found.filter(|(target, all)| {
            matches!(target, Target::Connection(_)) && all.iter().any(is_one)
        });
        served.map(|(&target, _)| target).collect()
    }
}

impl Walk<'_> {
    /// Says that the users of these mounts will be asked for, so that one scan serves for all.
    pub(super) fn expect_users_of(&mut self, mounts: &[Address]) {
        let mut new = mounts.to_vec();
        new.retain(|&mount| {
            let target = Target::Mount(mount);
            !(self.of_tasks.settled.contains(&target)
                || self.of_tasks.wanted.mounts.contains(&mount)
                || self.has_scanned_for(target))
        });
        let unused = self.unused_among(&new);
        new.retain(|mount| !unused.contains(mount));
        self.of_tasks.wanted.mounts.extend(new);
        (self.of_tasks.settled).extend(unused.into_iter().map(Target::Mount));
    }

    /// The tasks' references to the target, other than as members. A second call gives none.
    pub(super) fn take_from_tasks(&mut self, target: Target) -> Vec<Reference> {
        if let Target::Mount(mount) = target {
            self.expect_users_of(&[mount]);
        }
        if !self.of_tasks.settled.insert(target) {
            return Vec::new();
        }
        if !self.has_scanned_for(target) {
            if !self.may_be_referred_to(target) {
                return Vec::new();
            }
            self.of_tasks.wanted.devices |= matches!(target, Target::Device(_));
            self.scan();
        }
        let found = self.of_tasks.scanned.as_mut();
        (found.and_then(|(_, found)| found.remove(&target))).unwrap_or_default()
    }

    /// The same for a file, by any of its names.
    pub(super) fn take_users_of_file(&mut self, file: WantedFile) -> Vec<Reference> {
        self.of_tasks.wanted.file = Some(file);
        self.take_from_tasks(Target::File(file.dentry))
    }

    fn has_scanned_for(&self, target: Target) -> bool {
        let Some((wanted, _)) = &self.of_tasks.scanned else {
            return false;
        };
        match target {
            Target::Mount(mount) => {
                let found = self.context.census.mounts.get(mount);
                wanted.has_mount(mount, found.map(|it| it.filesystem).unwrap_or_default())
            }
            Target::Device(_) => wanted.devices,
            Target::File(dentry) => wanted.file.is_some_and(|it| it.dentry == dentry),
            Target::Filesystem(_) | Target::Namespace(_) | Target::Connection(_) => true,
        }
    }

    /// Also looks for what the steps that are still to come will probably ask about.
    fn scan(&mut self) {
        let (context, state) = (&self.context, &mut self.of_tasks);
        let mut filesystems: Vec<_> = context.superblocks.of_kind(magic::NSFS).collect();
        for step in &self.queued {
            match step {
                Step::Filesystem(filesystem) => filesystems.push(*filesystem),
                Step::Device(key) if let Some(bdev) = context.bdevs.get(key) => {
                    filesystems.extend(&bdev.filesystems);
                    state.wanted.devices |= bdev.open_count as usize > bdev.filesystems.len();
                }
                _ => {}
            }
        }
        filesystems.retain(|&it| {
            state.scans >= NARROW_SCANS
                || !self.in_passing.contains(&it)
                || context.census.node.mounts_of(it).is_empty()
        });
        state.wanted.filesystems.extend(filesystems);
        state.scans += 1;
        let mut tasks = context.tasks.clone();
        tasks.retain(|task| (state.suspects.as_ref()).is_none_or(|it| it.contains(&task.pid)));
        state.scanned = None;
        let found = references::of_tasks(context, &tasks, &state.wanted);
        state.scanned = Some((state.wanted.clone(), found));
    }

    /// On a kernel with a structure that cannot be read, only a scan shows whether a release will
    /// meet that and refuse.
    fn trusts_counts(&self) -> bool {
        let groups = &self.context.kernel.layout.groups;
        !self.context.scope.has_hazards() && groups.unreadable().is_empty()
    }

    /// Those whose only reference is the one for being mounted.
    fn unused_among(&mut self, mounts: &[Address]) -> FxHashSet<Address> {
        let (context, census) = (&self.context, &self.context.census);
        let is_plain = |mount: &Address| {
            let is_childless = census
                .mounts
                .get(*mount)
                .is_some_and(|it| it.child_ends.is_none());
            is_childless && census.is_attached(*mount)
        };
        let mut unused: Vec<_> = mounts.iter().copied().filter(is_plain).collect();
        let any = unused.first().filter(|_| self.trusts_counts());
        let offsets = any.and_then(|_| context.per_cpu_offsets());
        let Some(offsets) = offsets else {
            return FxHashSet::default();
        };
        // A reference that moves between processors while their parts are read can hide another.
        for _ in 0..offsets.len().min(2) {
            self.of_tasks.parts_read += unused.len() * offsets.len();
            let counts = (self.of_tasks.parts_read <= MAX_PARTS)
                .then(|| context.kernel.mount_counts(&unused, offsets));
            let mut counts = counts.flatten().into_iter().flatten();
            unused.retain(|_| counts.next() == Some(1));
        }
        unused.into_iter().collect()
    }

    /// `false` only if the kernel's count of its references is accounted for.
    fn may_be_referred_to(&mut self, target: Target) -> bool {
        let (kernel, layout) = (self.context.kernel, &self.context.kernel.layout);
        let (object, member, accounted) = match target {
            _ if !self.trusts_counts() => return true,
            Target::Namespace(id) => (id, layout.namespace_references, self.members_of(id)),
            Target::Filesystem(id) => (id, layout.superblock_active, self.mount_count_of(id)),
            _ => return true,
        };
        accounted == 0
            || kernel
                .row(object, [member])
                .is_none_or(|[count]| count.u32() != accounted)
    }

    /// Each `nsproxy` has one reference, however many tasks share it: `create_new_namespaces` in
    /// <https://github.com/torvalds/linux/blob/v6.12/kernel/nsproxy.c>.
    fn members_of(&mut self, namespace: Address) -> u32 {
        let (kernel, tasks) = (self.context.kernel, &self.context.tasks);
        let members = self.of_tasks.members.get_or_insert_with(|| {
            let ids: Vec<_> = tasks.iter().map(|task| task.id).collect();
            let (mut seen, mut counts) =
                (FxHashSet::from_iter([Address::NULL]), FxHashMap::default());
            for (task, proxy) in tasks
                .iter()
                .zip(kernel.pointers(&ids, kernel.layout.task_nsproxy))
            {
                *counts.entry(task.namespace).or_default() += u32::from(seen.insert(proxy));
            }
            counts
        });
        members.get(&namespace).copied().unwrap_or(0)
    }

    /// Each mount has one reference to its filesystem: `clone_mnt` in
    /// <https://github.com/torvalds/linux/blob/v6.12/fs/namespace.c>.
    fn mount_count_of(&self, filesystem: Address) -> u32 {
        let found = self.context.census.filesystems.get(&filesystem);
        found.map_or(0, |it| it.mounts.len().try_into().unwrap_or(0))
    }
}

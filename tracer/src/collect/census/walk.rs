//! One pass of a census: from each subject to what holds it, and on to what keeps that.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_model::census::{
    Attachment, Census, Filesystem, Health, Reference, Referrer, Target, Task, Via,
};
use tracer_model::{DeviceKey, Pid, Subject, plan};

use super::bdevs::Bdev;
use super::context::Context;
use super::kernel_users::Served;
use super::mounts::LoadMounts;
use super::references::{self, References};
use super::task_references::TaskReferences;
use super::{health, orchestrators, overlay};
use crate::kernel::Address;

/// With `suspects`, only those processes' files, directories and mappings are looked at.
pub(super) fn from_subjects(
    context: Context,
    subjects: &[Subject],
    suspects: Option<FxHashSet<Pid>>,
) -> Census {
    let walk = Walk {
        context,
        queue: Vec::new(),
        queued: FxHashSet::default(),
        known: References::default(),
        split_cgroups: FxHashSet::default(),
        of_tasks: TaskReferences::among(suspects),
        layers: None,
        detached: FxHashSet::default(),
        in_passing: FxHashSet::default(),
        served: None,
    };
    walk.run(subjects)
}

pub(super) struct Walk<'a> {
    pub context: Context<'a>,
    queue: Vec<Step>,
    pub queued: FxHashSet<Step>,
    /// Members of namespaces, and the files of loop devices and interpreters, which are cheap to know.
    pub known: References,
    /// The filesystems of which only some mounts were asked about.
    pub in_passing: FxHashSet<Address>,
    /// The cgroups that have tasks in more than one namespace.
    split_cgroups: FxHashSet<Address>,
    /// The mounts in no namespace whose references have been recorded.
    detached: FxHashSet<Address>,
    // The rest is read only if the walk comes to need it.
    pub of_tasks: TaskReferences,
    layers: Option<FxHashMap<Address, Address>>,
    pub served: Option<Vec<Served>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Step {
    Device(DeviceKey),
    Filesystem(Address),
    /// `node_unmounted` once the node has let go of the filesystem, when every last reference matters.
    Mount {
        mount: Address,
        node_unmounted: bool,
    },
    Namespace {
        namespace: Address,
        node_unmounted: bool,
    },
}

impl Walk<'_> {
    fn run(mut self, subjects: &[Subject]) -> Census {
        self.known = references::of_loop_devices(
            self.context.kernel,
            self.context.sources.sysfs,
            &mut self.context.bdevs,
        );
        for found in references::interpreters(self.context.kernel, &self.context.superblocks) {
            self.add_known(found);
        }
        let (mut members, mut homes) = (FxHashSet::default(), FxHashMap::default());
        let living = self
            .context
            .tasks
            .iter()
            .filter(|task| task.namespace != Address::NULL);
        for task in living.filter(|task| members.insert((task.pid, task.namespace))) {
            if homes
                .entry(task.cgroups)
                .or_insert_with(|| task.clone())
                .namespace
                != task.namespace
            {
                self.split_cgroups.insert(task.cgroups);
            }
            let member = Reference::by(Referrer::Task(task.clone(), Via::Member));
            self.known
                .entry(Target::Namespace(task.namespace))
                .or_default()
                .push(member);
        }
        for &subject in subjects {
            match subject {
                Subject::Device(key) => self.visit(Step::Device(key)),
                Subject::Filesystem(filesystem) => self.visit_filesystem(filesystem),
                _ => {}
            }
        }
        self.follow();
        let mounts: Vec<_> = subjects
            .iter()
            .filter_map(|&it| self.find_mount(it))
            .collect();
        self.expect_users_of(&mounts);
        for &subject in subjects {
            self.path(subject);
        }
        self.follow();
        let referring = self.context.census.referring_processes();
        // A holder that serves a FUSE filesystem must not be ended before that is unmounted.
        for connection in self.of_tasks.served_by(&referring) {
            self.record(connection, true);
        }
        let oldest = homes.values().map(|task: &Arc<Task>| task.pid);
        self.context.census.main_processes = oldest.filter(|pid| referring.contains(pid)).collect();
        let paths: Vec<_> = self
            .context
            .census
            .references
            .values()
            .flatten()
            .filter_map(|found| found.path)
            .collect();
        self.context.census.mounts.load(
            self.context.kernel,
            &paths.iter().map(|path| path.mount).collect::<Vec<_>>(),
        );
        self.context
            .census
            .mounts
            .load_dentries(self.context.kernel, paths.iter().map(|path| path.dentry));
        self.context.census.has_copies_at_risk = self.context.scope.has_hazards();
        self.context.finish()
    }

    pub fn follow(&mut self) {
        while let Some(step) = self.queue.pop() {
            match step {
                Step::Device(key) => self.device(key),
                Step::Filesystem(address) => self.filesystem(address),
                Step::Mount {
                    mount,
                    node_unmounted,
                } => self.mount(mount, node_unmounted),
                Step::Namespace {
                    namespace,
                    node_unmounted,
                } => self.namespace(namespace, node_unmounted),
            }
        }
    }

    /// For a subject that is a mount. Takes in its filesystem.
    fn find_mount(&mut self, subject: Subject) -> Option<Address> {
        let Subject::Mount { filesystem, id } = subject else {
            return None;
        };
        self.visit_in_passing(vec![filesystem]);
        self.context.census.mount_by_id(filesystem, id)
    }

    /// For a subject that a path stands for.
    fn path(&mut self, subject: Subject) {
        if let Some(at) = subject.location() {
            self.context.load_mounts(&[at.mount]);
            self.context
                .census
                .mounts
                .load_dentries(self.context.kernel, [at.dentry]);
        }
        match subject {
            Subject::Mount { .. } => {
                let mount = Vec::from_iter(self.find_mount(subject));
                self.examine_way_to(&mount);
                self.examine_tree(mount);
            }
            Subject::Directory(at) => self.examine_directory(at),
            Subject::File(at) => drop(self.examine_file(at)),
            Subject::Device(_) | Subject::Filesystem(_) => {}
        }
    }

    /// With its devices.
    pub fn visit_filesystem(&mut self, filesystem: Address) {
        // One that is not on the list of superblocks has been freed.
        if self.context.superblocks.get(filesystem).is_some() {
            self.visit(Step::Filesystem(filesystem));
        }
        let devices = self
            .context
            .devices_of(filesystem)
            .map(|bdev| bdev.info.key);
        for key in devices.collect::<Vec<_>>() {
            self.visit(Step::Device(key));
        }
    }

    fn add_known(&mut self, found: Reference) {
        let target = Target::Mount(found.path.map(|path| path.mount).unwrap_or_default());
        self.known.entry(target).or_default().push(found);
    }

    pub fn visit(&mut self, step: Step) {
        if self.queued.insert(step) {
            self.queue.push(step);
        }
    }

    fn filesystem(&mut self, address: Address) {
        let Some(mut filesystem) = self.context.read_filesystem(address) else {
            return;
        };
        for found in references::accounting(self.context.kernel, address).unwrap_or_default() {
            self.add_known(found);
        }
        let is_asked = self.context.scope.has_faults();
        if is_asked {
            self.find_failure(address, &mut filesystem);
        }
        let mounts = &filesystem.mounts;
        let node_unmounted = !self.context.census.node_has_any(mounts);
        self.context
            .load_mounts_around(address, mounts, node_unmounted);
        if node_unmounted {
            self.expect_users_of(mounts);
        }
        for &mount in mounts {
            self.mount(mount, node_unmounted);
        }
        if node_unmounted && !self.context.is_first_pass {
            filesystem.age = self.context.age_of_filesystem(address);
            let Context { sources, bdevs, .. } = &self.context;
            let is_dead = |it: &Bdev| {
                matches!(
                    health::of(sources, bdevs, &it.info, 0),
                    Health::NoPaths { .. }
                )
            };
            if is_asked && self.context.devices_of(address).any(is_dead) {
                filesystem.returned_as = self.context.returned_as(address);
            }
        }
        let census = &mut self.context.census;
        for (mount, swap) in references::swap_files(self.context.kernel, census, address, mounts) {
            census.add_references(Target::Mount(mount), [swap]);
        }
        if self.context.scope.has_users() && !self.in_passing.contains(&address) {
            let on_node = self.context.census.node.mounts_of(address).to_vec();
            if !on_node.is_empty() {
                self.examine(&on_node, false);
            }
        }
        if !node_unmounted && self.context.scope.has_hazards() {
            self.copies_at_risk(address, &mut filesystem);
        }
        self.context.census.filesystems.insert(address, filesystem);
        if node_unmounted {
            self.record(Target::Filesystem(address), true);
        }
    }

    /// What a release must know of the copies that will outlive the node's mounts.
    fn copies_at_risk(&mut self, address: Address, filesystem: &mut Filesystem) {
        let copies = plan::surviving_copies(&self.context.census, address, filesystem);
        // The census may yet drop a mount that those were worked out from.
        filesystem.followers.take();
        if copies.is_empty() {
            return;
        }
        self.context.load_covers(&copies);
        self.context.load_neighbours(&copies);
        filesystem.age = self.context.age_of_filesystem(address);
        for copy in copies {
            self.mount(copy, true);
        }
        // The helper watches the node's mount from inside its namespace. It knows the way to PID 1's.
        let census = &self.context.census;
        let homes = census.node.mounts_of(address).iter();
        let mut homes = homes.filter_map(|&mount| Some(census.namespace_of(mount)?.0));
        if let Some(home) = homes.next().filter(|&it| it != self.context.init_namespace) {
            self.record(Target::Namespace(home), false);
        }
    }

    fn mount(&mut self, mount: Address, node_unmounted: bool) {
        if self.context.census.is_on_node(mount) {
            return self.record(Target::Mount(mount), false);
        }
        if let Some((namespace, _)) = self.context.census.attached_to(mount) {
            self.visit(Step::Namespace {
                namespace,
                node_unmounted,
            });
            return self.record(Target::Mount(mount), node_unmounted);
        }
        if self
            .context
            .census
            .mounts
            .get(mount)
            .is_some_and(|found| found.attachment == Attachment::Internal)
        {
            let layers = self.layers.get_or_insert_with(|| {
                overlay::layers(self.context.kernel, &self.context.superblocks)
            });
            if let Some(&overlay) = layers.get(&mount) {
                let layer = Reference::by(Referrer::Overlay(overlay));
                self.context
                    .census
                    .references
                    .insert(Target::Mount(mount), vec![layer]);
                return self.visit(Step::Filesystem(overlay));
            }
        }
        let lineage: Vec<_> = self
            .context
            .census
            .mounts
            .lineage(mount)
            .map(|(at, _)| at)
            .take_while(|&at| self.detached.insert(at))
            .collect();
        for holder in lineage {
            self.record(Target::Mount(holder), true);
        }
        // With no other user, it may be an export that keeps it.
        let census = &self.context.census;
        let is_lazy = census
            .mounts
            .get(mount)
            .is_some_and(|it| it.attachment == Attachment::Detached);
        if is_lazy && node_unmounted && census.keepers_of(mount).is_empty() {
            let exports = self.exports_of(mount).unwrap_or_default();
            self.context
                .census
                .add_references(Target::Mount(mount), exports);
        }
    }

    fn namespace(&mut self, namespace: Address, node_unmounted: bool) {
        let target = Target::Namespace(namespace);
        let thorough = node_unmounted || !self.known.contains_key(&target);
        self.record(target, thorough);
        let oldest = match self.context.census.references_to(target).first() {
            Some(Reference {
                referrer: Referrer::Task(first, Via::Member),
                ..
            }) => Some(first.clone()),
            _ => None,
        };
        let is_told = node_unmounted && !self.context.is_first_pass;
        let age = is_told.then(|| self.context.age_of_namespace(namespace, oldest.as_deref()));
        let has_orchestrator = is_told
            && (self.context.census.tasks_of(namespace)).any(|task| {
                task.namespace == namespace && orchestrators::is_nested(self.context.kernel, task)
            });
        if let Some(found) = self.context.census.namespaces.get_mut(&namespace) {
            found.has_orchestrator |= has_orchestrator;
            found.has_whole_cgroup =
                oldest.is_some_and(|first| !self.split_cgroups.contains(&first.cgroups));
            found.age = age.unwrap_or(found.age);
        }
        if !thorough {
            return;
        }
        let binds = self
            .context
            .binds()
            .iter()
            .filter(|&&(_, pinned)| pinned == namespace);
        let binds: Vec<_> = binds.map(|&(bind, _)| bind).collect();

        // A namespace can be reached twice, and its binds count once.
        let is_bind = |found: &Reference| matches!(found.referrer, Referrer::Bind(_));
        self.context
            .census
            .references
            .entry(target)
            .or_default()
            .retain(|found| !is_bind(found));
        self.context.load_mounts(&binds);
        self.context.load_covers(&binds);
        for bind in binds {
            let pin = Reference::by(Referrer::Bind(bind));
            self.context.census.add_references(target, [pin]);
            self.visit(Step::Mount {
                mount: bind,
                node_unmounted,
            });
        }
    }

    /// Moves the uses of `target` into the census: with `thorough`, also those by tasks.
    pub fn record(&mut self, target: Target, thorough: bool) {
        let mut found = self.known.remove(&target).unwrap_or_default();
        if thorough {
            found.extend(self.take_from_tasks(target));
        }
        for found in found {
            if let Referrer::Loop(key) = found.referrer {
                self.visit(Step::Device(key));
            }
            self.context.census.add_references(target, [found]);
        }
    }
}

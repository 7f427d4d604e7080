//! One pass of a census: from each subject to what holds it, and on to what keeps that.

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_model::census::{
    Attachment, Census, Device, Filesystem, Health, Reference, Referrer, Target, Via,
};
use tracer_model::{DeviceKey, DeviceKind, Gap, MountId, Pid, Subject};
use tracer_model::{plan, propagation};

use super::context::Context;
use super::references::{self, References};

use super::mounts::LoadMounts;
use super::{Scope, health, overlay};
use crate::kernel::Address;

/// With `suspects`, only those processes' files, directories and mappings are looked at.
pub(super) fn from_subjects(
    context: Context,
    subjects: &[Subject],
    suspects: Option<FxHashSet<Pid>>,
) -> Census {
    let walk = Walk {
        context,
        suspects,
        queue: Vec::new(),
        queued: FxHashSet::default(),
        known: References::default(),
        split_cgroups: FxHashSet::default(),
        of_tasks: None,
        layers: None,
        detached: FxHashSet::default(),
    };
    walk.run(subjects)
}

struct Walk<'a> {
    context: Context<'a>,
    suspects: Option<FxHashSet<Pid>>,
    queue: Vec<Step>,
    queued: FxHashSet<Step>,
    /// Members of namespaces and the files behind loop devices, which are cheap to know.
    known: References,
    /// The cgroups that have tasks in more than one namespace.
    split_cgroups: FxHashSet<Address>,
    /// The mounts in no namespace whose references have been recorded.
    detached: FxHashSet<Address>,
    // The rest is read only if the walk comes to need it.
    of_tasks: Option<References>,
    layers: Option<FxHashMap<Address, Address>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Step {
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
        let (mut members, mut homes) = (FxHashSet::default(), FxHashMap::default());
        let living = self
            .context
            .tasks
            .iter()
            .filter(|task| task.namespace != Address::NULL);
        for task in living.filter(|task| members.insert((task.pid, task.namespace))) {
            if *homes.entry(task.cgroups).or_insert(task.namespace) != task.namespace {
                self.split_cgroups.insert(task.cgroups);
            }
            let member = Reference {
                referrer: Referrer::Task(task.clone(), Via::Member),
                file: Address::NULL,
                path: None,
            };
            self.known
                .entry(Target::Namespace(task.namespace))
                .or_default()
                .push(member);
        }
        for &subject in subjects {
            match subject {
                Subject::Device(key) => self.visit(Step::Device(key)),
                // One that is not on the list of superblocks has been freed.
                Subject::Filesystem(filesystem) | Subject::Mount { filesystem, .. } => {
                    if self.context.superblocks.get(filesystem).is_some() {
                        self.visit(Step::Filesystem(filesystem));
                    }
                }
            }
        }
        self.follow();
        for &subject in subjects {
            if let Subject::Mount { filesystem, id } = subject {
                self.users_of_mount(filesystem, id);
            }
        }
        self.follow();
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
        self.context.census.has_copies_at_risk = self.context.scope == Scope::Release;
        self.context.finish()
    }

    fn follow(&mut self) {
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

    /// Whatever uses the mount, or a copy that its unmount would reach.
    fn users_of_mount(&mut self, filesystem: Address, id: MountId) {
        let census = &self.context.census;
        let mounts = census
            .filesystems
            .get(&filesystem)
            .map_or(&[][..], |found| &found.mounts);
        let victim = census.mount_by_id(mounts, id).into_iter();
        let reached: Vec<_> = victim
            .flat_map(|victim| propagation::reached(&census.mounts, victim, mounts))
            .collect();
        for mount in reached {
            self.record(Target::Mount(mount), true);
        }
    }

    fn visit(&mut self, step: Step) {
        if self.queued.insert(step) {
            self.queue.push(step);
        }
    }

    fn device(&mut self, key: DeviceKey) {
        let sysfs = self.context.sources.sysfs;
        // Before 5.11 the kernel has no `block_device` for one that is not open. A device is not
        // called free merely because that list could not be read, though.
        let bdev = self.context.bdevs.get(&key);
        if bdev.is_none() && !self.context.has_all_bdevs {
            return;
        }
        let Some(info) = bdev.map(|bdev| &bdev.info).or(sysfs.get(key)).cloned() else {
            if self.context.unlisted.contains(&key.number) {
                self.context.kernel.note(Gap::UnlistedDevice);
            }
            return;
        };
        let open_count = bdev.map_or(0, |bdev| bdev.open_count);
        let listed = open_count > 0 && !info.is_detached();
        let partitions = self.context.bdevs.values().filter(|other| {
            other.info.kind == DeviceKind::Partition
                && info.kind != DeviceKind::Partition
                && other.open_count > 0
                && bdev.is_some_and(|bdev| bdev.disk == other.disk)
        });
        let device = Device {
            open_count,
            filesystems: bdev
                .map(|bdev| bdev.filesystems.clone())
                .unwrap_or_default(),
            above: listed
                .then(|| sysfs.above(&info))
                .into_iter()
                .flatten()
                .map(|upper| upper.key)
                .collect(),
            partitions: partitions.map(|partition| partition.info.key).collect(),
            below: if info.kind == DeviceKind::Multipath {
                sysfs.below(&info).len()
            } else {
                0
            },
            swap_opens: bdev.map_or(0, |bdev| bdev.swap_opens(self.context.kernel)),
            claimed: bdev.is_some_and(|bdev| bdev.holder != Address::NULL),
            health: if open_count > 0 {
                health::of(self.context.sources, &self.context.bdevs, &info, 0)
            } else {
                Health::Usable
            },
            info,
        };
        for upper in device.uppers() {
            self.visit(Step::Device(upper));
        }
        for &filesystem in &device.filesystems {
            self.visit(Step::Filesystem(filesystem));
        }
        self.record(Target::Device(key), false);
        if self.context.census.unexplained_opens(&device) > 0 {
            self.record(Target::Device(key), true);
        }
        self.context.census.devices.insert(key, device);
    }

    fn filesystem(&mut self, address: Address) {
        let Some(mut filesystem) = self.context.read_filesystem(address) else {
            return;
        };
        let mounts = &filesystem.mounts;
        let node_unmounted = !self.context.census.node_has_any(mounts);
        self.context
            .load_mounts_around(address, mounts, node_unmounted);
        for &mount in mounts {
            self.mount(mount, node_unmounted);
        }
        if node_unmounted {
            filesystem.age = self.context.age_of_filesystem(address);
            self.record(Target::Filesystem(address), true);
        }
        let census = &mut self.context.census;
        for (mount, swap) in references::swap_files(self.context.kernel, census, address, mounts) {
            census
                .references
                .entry(Target::Mount(mount))
                .or_default()
                .push(swap);
        }
        if !node_unmounted && self.context.scope == Scope::Release {
            self.copies_at_risk(address, &mut filesystem);
        }
        self.context.census.filesystems.insert(address, filesystem);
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
                let layer = Reference {
                    referrer: Referrer::Overlay(overlay),
                    file: Address::NULL,
                    path: None,
                };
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
        let age =
            node_unmounted.then(|| self.context.age_of_namespace(namespace, oldest.as_deref()));
        if let Some(found) = self.context.census.namespaces.get_mut(&namespace) {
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
            let pin = Reference {
                referrer: Referrer::Bind(bind),
                file: Address::NULL,
                path: None,
            };
            self.context
                .census
                .references
                .entry(target)
                .or_default()
                .push(pin);
            self.visit(Step::Mount {
                mount: bind,
                node_unmounted,
            });
        }
    }

    /// Moves the uses of `target` into the census. Being `thorough` costs, the first time, a look
    /// at every open file and mapping on the node.
    fn record(&mut self, target: Target, thorough: bool) {
        let mut found = self.known.remove(&target).unwrap_or_default();
        if thorough {
            let of_tasks = self.of_tasks.get_or_insert_with(|| {
                let mut tasks = self.context.tasks.clone();
                tasks.retain(|task| {
                    self.suspects
                        .as_ref()
                        .is_none_or(|suspects| suspects.contains(&task.pid))
                });
                references::of_tasks(
                    self.context.kernel,
                    &tasks,
                    &self.context.superblocks,
                    &self.context.bdevs,
                    self.context.init_namespace,
                )
            });
            found.extend(of_tasks.remove(&target).unwrap_or_default());
        }
        for found in found {
            if let Referrer::Loop(key) = found.referrer {
                self.visit(Step::Device(key));
            }
            self.context
                .census
                .references
                .entry(target)
                .or_default()
                .push(found);
        }
    }
}

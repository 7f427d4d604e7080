//! One pass of a census: from each device to what opens it, and on to what keeps that.

use rustc_hash::{FxHashMap, FxHashSet};

use super::pass::{NO_DEVICES, Pass};
use super::uses::{self, Index};
use super::{Census, Device, DeviceKey, DeviceKind, Health, Place, Scope, Target, Use, User, Via};
use super::{health, overlay};
use crate::kernel::{Address, Pid};

/// With `suspects`, only those processes' files, directories and mappings are looked at.
pub(super) fn from_devices(
    pass: Pass,
    subjects: &[DeviceKey],
    suspects: Option<FxHashSet<Pid>>,
) -> Census {
    let walk = Walk {
        pass,
        suspects,
        queue: Vec::new(),
        queued: FxHashSet::default(),
        known: Index::default(),
        split_cgroups: FxHashSet::default(),
        of_tasks: None,
        layers: None,
    };
    walk.run(subjects)
}

struct Walk<'a> {
    pass: Pass<'a>,
    suspects: Option<FxHashSet<Pid>>,
    queue: Vec<Step>,
    queued: FxHashSet<Step>,
    /// Members of namespaces and the files behind loop devices, which are cheap to know.
    known: Index,
    /// The cgroups that have tasks in more than one namespace.
    split_cgroups: FxHashSet<Address>,
    // The rest is read only if the walk comes to need it.
    of_tasks: Option<Index>,
    layers: Option<FxHashMap<Address, Address>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Step {
    Device(DeviceKey),
    Filesystem(Address),
    /// `left` once the node has let go of the filesystem, when every last reference matters.
    Mount {
        mount: Address,
        left: bool,
    },
    Namespace {
        namespace: Address,
        left: bool,
    },
}

impl Walk<'_> {
    fn run(mut self, subjects: &[DeviceKey]) -> Census {
        self.known = uses::of_loop_devices(
            self.pass.kernel,
            self.pass.sources.catalog,
            &mut self.pass.bdevs,
        );
        let (mut members, mut homes) = (FxHashSet::default(), FxHashMap::default());
        let living = self
            .pass
            .tasks
            .iter()
            .filter(|task| task.namespace != Address::NULL);
        for task in living.filter(|task| members.insert((task.pid, task.namespace))) {
            if *homes.entry(task.cgroups).or_insert(task.namespace) != task.namespace {
                self.split_cgroups.insert(task.cgroups);
            }
            let member = Use {
                user: User::Task(task.clone(), Via::Member),
                file: Address::NULL,
                path: None,
            };
            self.known
                .entry(Target::Namespace(task.namespace))
                .or_default()
                .push(member);
        }
        for &subject in subjects {
            self.visit(Step::Device(subject));
        }
        while let Some(step) = self.queue.pop() {
            match step {
                Step::Device(key) => self.device(key),
                Step::Filesystem(address) => self.filesystem(address),
                Step::Mount { mount, left } => self.mount(mount, left),
                Step::Namespace { namespace, left } => self.namespace(namespace, left),
            }
        }
        let paths: Vec<_> = self
            .pass
            .census
            .uses
            .values()
            .flatten()
            .filter_map(|found| found.path)
            .collect();
        self.pass.census.mounts.load(
            self.pass.kernel,
            &paths.iter().map(|path| path.mount).collect::<Vec<_>>(),
        );
        self.pass
            .census
            .mounts
            .load_dentries(self.pass.kernel, paths.iter().map(|path| path.dentry));
        self.pass.census
    }

    fn visit(&mut self, step: Step) {
        if self.queued.insert(step) {
            self.queue.push(step);
        }
    }

    fn device(&mut self, key: DeviceKey) {
        let catalog = self.pass.sources.catalog;
        // Before 5.11 the kernel has no `block_device` for one that is not open. A device is not
        // called free merely because that list could not be read, though.
        let bdev = self.pass.bdevs.get(&key);
        if bdev.is_none() && self.pass.census.gaps.contains(NO_DEVICES) {
            return;
        }
        let Some(info) = bdev.map(|bdev| &bdev.info).or(catalog.get(key)).cloned() else {
            return;
        };
        let open_count = bdev.map_or(0, |bdev| bdev.open_count);
        let listed = open_count > 0 && !info.is_detached();
        let partitions = self.pass.bdevs.values().filter(|other| {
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
                .then(|| catalog.above(&info))
                .into_iter()
                .flatten()
                .map(|upper| upper.key)
                .collect(),
            partitions: partitions.map(|partition| partition.info.key).collect(),
            below: if info.kind == DeviceKind::Multipath {
                catalog.below(&info).len()
            } else {
                0
            },
            swap_opens: bdev.map_or(0, |bdev| bdev.swap_opens(self.pass.kernel)),
            claimed: bdev.is_some_and(|bdev| bdev.holder != Address::NULL),
            health: if open_count > 0 {
                health::of(self.pass.sources, &self.pass.bdevs, &info, 0)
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
        if self.pass.census.unexplained_opens(&device) > 0 {
            self.record(Target::Device(key), true);
        }
        self.pass.census.devices.insert(key, device);
    }

    fn filesystem(&mut self, address: Address) {
        let Some(filesystem) = self.pass.read_filesystem(address) else {
            return;
        };
        let mounts = &filesystem.mounts;
        let left = !self.pass.census.node_has_any(mounts);
        self.pass.load_surroundings(address, mounts, left);
        for &mount in mounts {
            self.mount(mount, left);
        }
        if left {
            self.record(Target::Filesystem(address), true);
        }
        let census = &mut self.pass.census;
        for (mount, swap) in uses::swap_files(self.pass.kernel, census, address, mounts) {
            census
                .uses
                .entry(Target::Mount(mount))
                .or_default()
                .push(swap);
        }
        census.filesystems.insert(address, filesystem);
    }

    fn mount(&mut self, mount: Address, left: bool) {
        if self.pass.census.is_on_node(mount) {
            return self.record(Target::Mount(mount), self.pass.scope == Scope::NodeUsers);
        }
        if let Some((namespace, _)) = self.pass.census.attached_to(mount) {
            self.visit(Step::Namespace { namespace, left });
            return self.record(
                Target::Mount(mount),
                left || self.pass.scope == Scope::NodeUsers,
            );
        }
        if self
            .pass
            .census
            .mounts
            .get(mount)
            .is_some_and(|found| found.place == Place::Internal)
        {
            let layers = self
                .layers
                .get_or_insert_with(|| overlay::layers(self.pass.kernel, &self.pass.superblocks));
            if let Some(&overlay) = layers.get(&mount) {
                let layer = Use {
                    user: User::Overlay(overlay),
                    file: Address::NULL,
                    path: None,
                };
                self.pass
                    .census
                    .uses
                    .insert(Target::Mount(mount), vec![layer]);
                return self.visit(Step::Filesystem(overlay));
            }
        }
        let lineage: Vec<_> = self
            .pass
            .census
            .mounts
            .lineage(mount)
            .map(|(at, _)| at)
            .take(64)
            .collect();
        for holder in lineage {
            self.record(Target::Mount(holder), true);
        }
    }

    fn namespace(&mut self, namespace: Address, left: bool) {
        let target = Target::Namespace(namespace);
        let thorough = left || !self.known.contains_key(&target);
        self.record(target, thorough);
        if let Some(Use {
            user: User::Task(first, Via::Member),
            ..
        }) = self.pass.census.uses_of(target).first()
        {
            let whole = !self.split_cgroups.contains(&first.cgroups);
            self.pass
                .census
                .namespaces
                .entry(namespace)
                .and_modify(|found| found.has_whole_cgroup = whole);
        }
        if !thorough {
            return;
        }
        let binds = self
            .pass
            .binds()
            .iter()
            .filter(|&&(_, pinned)| pinned == namespace);
        let binds: Vec<_> = binds.map(|&(bind, _)| bind).collect();

        // A namespace can be reached twice, and its binds count once.
        let is_bind = |found: &Use| matches!(found.user, User::Bind(_));
        self.pass
            .census
            .uses
            .entry(target)
            .or_default()
            .retain(|found| !is_bind(found));
        self.pass.load_mounts(&binds);
        self.pass.load_covers(&binds);
        for bind in binds {
            let pin = Use {
                user: User::Bind(bind),
                file: Address::NULL,
                path: None,
            };
            self.pass.census.uses.entry(target).or_default().push(pin);
            self.visit(Step::Mount { mount: bind, left });
        }
    }

    /// Moves the uses of `target` into the census. Being `thorough` costs, the first time, a look
    /// at every open file and mapping on the node.
    fn record(&mut self, target: Target, thorough: bool) {
        let mut found = self.known.remove(&target).unwrap_or_default();
        if thorough {
            let of_tasks = self.of_tasks.get_or_insert_with(|| {
                let mut tasks = self.pass.tasks.clone();
                tasks.retain(|task| {
                    self.suspects
                        .as_ref()
                        .is_none_or(|suspects| suspects.contains(&task.pid))
                });
                uses::of_tasks(
                    self.pass.kernel,
                    &tasks,
                    &self.pass.superblocks,
                    &self.pass.bdevs,
                    self.pass.init_namespace,
                )
            });
            found.extend(of_tasks.remove(&target).unwrap_or_default());
        }
        for found in found {
            if let User::Loop(key) = found.user {
                self.visit(Step::Device(key));
            }
            self.pass.census.uses.entry(target).or_default().push(found);
        }
    }
}

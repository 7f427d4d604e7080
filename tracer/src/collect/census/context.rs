//! What every pass of a census starts from: the tasks, filesystems and devices, and the node.

use std::cell::OnceCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracer_model::census::{Attachment, Census, Task};
use tracer_model::{DeviceNumber, Gap, Pid};

use super::bdevs::{self, Bdev, Bdevs};
use super::mounts::LoadMounts;
use super::superblocks::{Superblocks, mounts_of};
use super::{Scope, Sources, namespaces, tasks};
use crate::kernel::{Address, Kernel, ListChanged};

/// A mount that has not been read yet.
#[derive(Clone, Copy)]
pub(super) struct Placed {
    pub mount: Address,
    pub filesystem: Address,
    pub mountpoint: Address,
}

pub(super) struct Context<'a> {
    pub sources: &'a Sources<'a>,
    pub kernel: &'a Kernel,
    pub census: Census,
    pub tasks: Vec<Arc<Task>>,
    pub superblocks: Superblocks,
    pub bdevs: Bdevs,
    /// If so, a device that is not among them is not open.
    pub has_all_bdevs: bool,
    /// Open devices that sysfs did not list. Most are only newer than the listing.
    pub unlisted: Vec<DeviceNumber>,
    pub scope: Scope,
    /// The first pass is only compared with the next, so it leaves out what is not compared.
    pub is_first_pass: bool,
    pub init_namespace: Address,
    /// Mounts that are listed among their parents' children and have not been read, by directory.
    pub unread_siblings: FxHashMap<Address, Vec<Address>>,
    /// Read only if needed.
    binds: Option<Vec<(Address, Address)>>,
    per_cpu_offsets: OnceCell<Option<Vec<u64>>>,
}

impl<'a> Context<'a> {
    pub fn new(sources: &'a Sources<'a>, scope: Scope) -> Self {
        let (kernel, layout) = (sources.kernel, &sources.kernel.layout);
        // What was read before this pass is no part of it.
        kernel.take_gaps();
        let tasks = kernel.or_gap(tasks::all(kernel), Gap::Processes);
        let init = tasks
            .iter()
            .find(|task| task.pid == Pid(1) && task.namespace != Address::NULL);
        let init_namespace = init.map(|task| task.namespace).unwrap_or_default();
        let first = kernel.pointer(
            init_namespace,
            &[layout.namespace_root, layout.mount_superblock],
        );
        let superblocks = first
            .ok_or(ListChanged)
            .and_then(|first| Superblocks::read(kernel, first));
        let superblocks = kernel.or_gap(superblocks, Gap::Filesystems);
        let mut unlisted = Vec::new();
        let bdevs = bdevs::all(kernel, sources.sysfs, &superblocks, &mut unlisted);
        let has_all_bdevs = bdevs.is_ok();
        let bdevs = kernel.or_gap(bdevs, Gap::Devices);
        let mut context = Self {
            sources,
            kernel,
            census: Census::default(),
            has_all_bdevs,
            unlisted,
            tasks,
            superblocks,
            bdevs,
            scope,
            is_first_pass: false,
            init_namespace,
            unread_siblings: FxHashMap::default(),
            binds: None,
            per_cpu_offsets: OnceCell::new(),
        };
        context.find_node(init_namespace);
        context
    }

    /// The census, with every gap that was noted on the way.
    pub fn finish(mut self) -> Census {
        self.census.gaps = self.kernel.take_gaps();
        self.census.gaps.extend(self.sources.sysfs.take_gap());
        self.census
    }

    /// Reads the mounts, and the namespaces that they are in.
    pub fn load_mounts(&mut self, mounts: &[Address]) {
        let Census {
            mounts: table,
            namespaces,
            ..
        } = &mut self.census;
        table.load(self.kernel, mounts);
        let places = mounts
            .iter()
            .filter_map(|&mount| match table.get(mount)?.attachment {
                Attachment::Namespace(namespace) => Some(namespace),
                Attachment::Detached | Attachment::Internal => None,
            });
        namespaces::load(self.kernel, namespaces, places);
    }

    /// What each processor adds to a per-CPU pointer.
    pub fn per_cpu_offsets(&self) -> Option<&[u64]> {
        let offsets = self.per_cpu_offsets.get_or_init(|| {
            let threads = self
                .tasks
                .iter()
                .filter(|task| task.command.starts_with("ksoftirqd/"));
            (self.kernel).per_cpu_offsets(&threads.map(|task| task.id).collect::<Vec<_>>())
        });
        offsets.as_deref()
    }

    /// How many users each of these mounts has by the kernel's own count.
    pub fn count_users(&mut self, mounts: &[Address]) -> Option<Vec<u32>> {
        let counts = self.kernel.mount_counts(mounts, self.per_cpu_offsets()?)?;
        let (kernel, table) = (self.kernel, &mut self.census.mounts);
        table.load_children(kernel, mounts);
        // A mount that is attached has one reference for that, and on older kernels one for each child.
        let users = mounts.iter().zip(counts).map(|(&mount, count)| {
            let is_attached = table
                .get(mount)
                .is_some_and(|it| it.attachment != Attachment::Detached);
            let children = kernel
                .layout
                .mount_cover
                .map_or(table.children_of(mount).len(), |_| 0);
            count
                .saturating_sub(u32::try_from(children).unwrap_or(u32::MAX))
                .saturating_sub(is_attached.into())
        });
        Some(users.collect())
    }

    /// Every mount of every filesystem. Only the directories that they are on are read.
    pub fn all_mounts(&mut self) -> Vec<Placed> {
        let (kernel, layout) = (self.kernel, &self.kernel.layout);
        let all: Vec<_> = self
            .superblocks
            .all()
            .iter()
            .map(|found| found.address)
            .collect();
        // This leaves out the head of their list, and those that are being made or ended.
        let owners = kernel.pointers(
            &kernel.pointers(&all, layout.superblock_root),
            layout.dentry_superblock,
        );
        let (mut filesystems, mut mounts) = (Vec::new(), Vec::new());
        for (filesystem, _) in all.into_iter().zip(owners).filter(|(a, b)| a == b) {
            match mounts_of(kernel, filesystem) {
                Ok(found) => mounts.extend(found),
                Err(ListChanged) if kernel.has_ended(filesystem) => {}
                Err(ListChanged) => kernel.note(Gap::FilesystemMounts),
            }
            filesystems.resize(mounts.len(), filesystem);
        }
        let mountpoints = kernel.pointers(&mounts, layout.mount_mountpoint);
        self.census
            .mounts
            .load_dentries(kernel, mountpoints.iter().copied());
        let rows = mounts.into_iter().zip(filesystems).zip(mountpoints);
        rows.map(|((mount, filesystem), mountpoint)| Placed {
            mount,
            filesystem,
            mountpoint,
        })
        .collect()
    }

    /// The devices that a filesystem is on.
    pub fn devices_of(&self, filesystem: Address) -> impl Iterator<Item = &Bdev> {
        (self.bdevs.values()).filter(move |bdev| bdev.filesystems.contains(&filesystem))
    }

    /// Each bind of a namespace's file, with that namespace.
    pub fn binds(&mut self) -> &[(Address, Address)] {
        self.binds.get_or_insert_with(|| {
            let binds = namespaces::binds(self.kernel, &self.superblocks, self.init_namespace);
            self.kernel.or_gap(binds, Gap::NamespaceBinds)
        })
    }

    /// Reads every namespace that has a task or a bind.
    pub fn load_all_namespaces(&mut self) {
        let mut all: Vec<_> = self
            .binds()
            .iter()
            .map(|&(_, namespace)| namespace)
            .collect();
        all.extend(self.tasks.iter().map(|task| task.namespace));
        namespaces::load(self.kernel, &mut self.census.namespaces, all);
    }
}

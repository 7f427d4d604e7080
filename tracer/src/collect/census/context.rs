//! What every pass of a census starts from: the tasks, filesystems and devices, and the node.

use std::sync::Arc;

use tracer_model::census::{Attachment, Census, Task};
use tracer_model::{DeviceNumber, Gap, Pid};

use super::bdevs::{self, Bdevs};
use super::mounts::LoadMounts;
use super::superblocks::Superblocks;
use super::{Scope, Sources, namespaces, tasks};
use crate::kernel::{Address, Kernel, ListChanged};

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
    pub init_namespace: Address,
    /// Read only if needed.
    binds: Option<Vec<(Address, Address)>>,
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
            init_namespace,
            binds: None,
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

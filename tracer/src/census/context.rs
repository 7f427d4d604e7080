//! What every pass of a census starts from: the tasks, filesystems and devices, and the node.

use std::sync::Arc;

use super::bdevs::{self, Bdevs};
use super::superblocks::Superblocks;
use super::{Attachment, Census, Scope, Sources, Task, namespaces, tasks};
use crate::kernel::{Address, Kernel, ListChanged, Pid};

pub(super) const NO_DEVICES: &str = "the list of block devices kept changing";

pub(super) struct Context<'a> {
    pub sources: &'a Sources<'a>,
    pub kernel: &'a Kernel,
    pub census: Census,
    pub tasks: Vec<Arc<Task>>,
    pub superblocks: Superblocks,
    pub bdevs: Bdevs,
    pub scope: Scope,
    pub init_namespace: Address,
    /// Read only if needed.
    binds: Option<Vec<(Address, Address)>>,
}

/// The value, or its default and a note of the gap.
pub(super) fn or_gap<T: Default>(
    census: &mut Census,
    result: Result<T, ListChanged>,
    gap: &'static str,
) -> T {
    result.unwrap_or_else(|ListChanged| {
        census.gaps.insert(gap);
        T::default()
    })
}

impl<'a> Context<'a> {
    pub fn new(sources: &'a Sources<'a>, scope: Scope) -> Self {
        let (kernel, layout) = (sources.kernel, &sources.kernel.layout);
        let mut census = Census::default();
        let tasks = or_gap(
            &mut census,
            tasks::all(kernel),
            "the list of processes kept changing",
        );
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
        let superblocks = or_gap(
            &mut census,
            superblocks,
            "the list of filesystems kept changing",
        );
        let bdevs = bdevs::all(kernel, sources.sysfs, &superblocks);
        let bdevs = or_gap(&mut census, bdevs, NO_DEVICES);
        let mut context = Self {
            sources,
            kernel,
            census,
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
            or_gap(
                &mut self.census,
                binds,
                "the binds of namespaces kept changing",
            )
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

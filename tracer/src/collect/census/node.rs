//! Which mount namespaces are "the node": PID 1's, and kubelet's or Nomad's where that differs.

use tracer_model::census::{Node, NodeNamespace};
use tracer_model::propagation;
use tracer_model::{Gap, NamespaceInode, Pid};

use super::context::Context;
use super::mounts::LoadMounts;
use super::superblocks::magic;
use super::{namespaces, orchestrators};
use crate::kernel::{Address, Nested};

/// Where OpenShift pins the namespace that it gives to kubelet and CRI-O.
const KUBENS: &str = "/run/kubens/mnt";
/// Why a namespace is the node, if the operator has said so.
pub const NAMED: &str = "--node.mount-namespace";
const MAX_NAMESPACES: usize = 16;

/// What is known of the node before a census.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodeChoice<'a> {
    /// The operator's own choice.
    pub named: Option<NamespaceInode>,
    /// Earlier findings: kubelet's namespace stays the node while kubelet is stopped.
    pub remembered: &'a [NodeNamespace],
}

impl Context<'_> {
    pub(super) fn find_node(&mut self, init: Address) {
        let (kernel, choice) = (self.kernel, self.sources.node);
        self.join_node(init, "PID 1");
        // A node that is a container stands on its host, whose own mounts are no leaks.
        let host = self.tasks.iter().find(|task| task.pid == Nested::HOST_INIT);
        if let Some(host) = host.map(|task| task.namespace) {
            self.join_node(host, "the host of this container");
        }
        let named = self
            .tasks
            .iter()
            .filter(|task| task.namespace != init && orchestrators::is_named_like_one(task));
        for task in named.cloned().collect::<Vec<_>>() {
            if orchestrators::is_genuine(kernel, &task) {
                self.join_node(task.namespace, &task.command);
            }
        }

        let Self {
            census,
            superblocks,
            ..
        } = &*self;
        let binds = superblocks
            .of_kind(magic::NSFS)
            .flat_map(|nsfs| census.node.mounts_of(nsfs));
        let kubens = binds.filter(|&&bind| census.mounts.path(bind).bytes == KUBENS.as_bytes());
        let kubens: Vec<_> = kubens
            .filter_map(|&bind| Some(census.mounts.get(bind)?.root))
            .collect();
        for namespace in namespaces::behind(kernel, &kubens, init) {
            self.join_node(namespace, KUBENS);
        }

        let missing = |node: &Node| {
            choice.named.is_some()
                || choice
                    .remembered
                    .iter()
                    .any(|earlier| !node.has(earlier.serial))
        };
        if missing(&self.census.node) {
            self.load_all_namespaces();
            let chosen = self
                .census
                .namespaces
                .iter()
                .filter_map(|(&address, found)| {
                    let earlier = choice
                        .remembered
                        .iter()
                        .find(|earlier| earlier.serial == found.serial);
                    let named = (Some(found.inode) == choice.named).then_some(NAMED);
                    Some((
                        address,
                        named.or(earlier.map(|earlier| earlier.reason.as_str()))?,
                    ))
                });
            for (namespace, reason) in chosen.collect::<Vec<_>>() {
                self.join_node(namespace, reason);
            }
        }

        let layout = &kernel.layout;
        let first = self.tasks.iter().find(|task| task.pid == Pid(1));
        let root =
            first.and_then(|task| kernel.pointer(task.id, &[layout.task_fs, layout.fs_root + 8]));
        self.census.node.root = root.unwrap_or_default();
    }

    fn join_node(&mut self, address: Address, reason: &str) {
        namespaces::load(self.kernel, &mut self.census.namespaces, [address]);
        let Some(namespace) = self.census.namespaces.get(&address) else {
            return;
        };
        let node = &mut self.census.node;
        if node.has(namespace.serial) {
            return;
        }
        if node.namespaces.len() == MAX_NAMESPACES {
            return self.kernel.note(Gap::NodeNamespaces);
        }
        let (inode, serial) = (namespace.inode, namespace.serial);
        node.namespaces.push(NodeNamespace {
            inode,
            serial,
            reason: reason.into(),
        });
        let table = &mut self.census.mounts;
        for address in table.load_tree(self.kernel, namespace.root) {
            let Some(mount) = table.get(address) else {
                continue;
            };
            node.mounts
                .entry(mount.filesystem)
                .or_default()
                .push(address);
            node.by_root.entry(mount.root).or_default().push(address);
            node.senders.extend(propagation::senders(table, address));
        }
    }
}

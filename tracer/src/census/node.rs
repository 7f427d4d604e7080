//! Which mount namespaces are "the node": PID 1's, and kubelet's or Nomad's where that differs.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::context::Context;
use super::superblocks::magic;
use super::{Task, namespaces};
use crate::kernel::{Address, Kernel, NamespaceInode, Pid};
use crate::text::printable;

const ORCHESTRATORS: [&[u8]; 6] = [
    b"kubelet",
    b"k3s",
    b"k3s-server",
    b"k3s-agent",
    b"kubelite",
    b"nomad",
];
/// Where OpenShift pins the namespace that it gives to kubelet and CRI-O.
const KUBENS: &str = "/run/kubens/mnt";
const MAX_REMEMBERED: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeNamespace {
    pub inode: NamespaceInode,
    pub serial: u64,
    /// Why it counts as the node.
    pub reason: String,
}

/// What is known of the node before a census.
#[derive(Clone, Debug, Default)]
pub struct NodeChoice {
    /// The operator's own choice.
    pub named: Option<NamespaceInode>,
    /// Earlier findings: kubelet's namespace stays the node while kubelet is stopped.
    pub remembered: Vec<NodeNamespace>,
}

#[derive(Debug, Default)]
pub struct Node {
    /// PID 1's comes first.
    pub namespaces: Vec<NodeNamespace>,
    /// Its mounts of each filesystem, parents before children.
    pub mounts: FxHashMap<Address, Vec<Address>>,
    /// Its mounts by the directory that each shows, parents before children.
    pub by_root: FxHashMap<Address, Vec<Address>>,
    /// The peer groups whose mounts and unmounts reach it.
    pub senders: FxHashSet<u32>,
    /// PID 1's root directory.
    pub root: Address,
}

impl Node {
    pub fn has(&self, serial: u64) -> bool {
        self.namespaces
            .iter()
            .any(|namespace| namespace.serial == serial)
    }

    pub fn mounts_of(&self, filesystem: Address) -> &[Address] {
        self.mounts.get(&filesystem).map_or(&[], Vec::as_slice)
    }
}

/// Any user can name a program `kubelet`, and any container can run one.
fn is_root_on_node(kernel: &Kernel, task: &Task) -> bool {
    let layout = &kernel.layout;
    let is_zero = |path: &[u32], member| {
        let value = kernel
            .pointer(task.address, path)
            .and_then(|found| kernel.row(found, [member]));
        value.is_some_and(|[value]| value.u32() == 0)
    };
    is_zero(&[layout.task_cred], layout.cred_uid)
        && is_zero(
            &[layout.task_cred, layout.cred_user_namespace],
            layout.user_namespace_level,
        )
        && kernel
            .innermost_pid(task.address)
            .is_some_and(|(depth, _)| depth == 0)
}

impl Context<'_> {
    pub(super) fn find_node(&mut self, init: Address) {
        let (kernel, choice) = (self.kernel, self.sources.node);
        self.join_node(init, "PID 1");
        let orchestrators = self.tasks.iter().filter(|task| {
            task.pid == task.tid
                && task.namespace != init
                && ORCHESTRATORS.contains(&&task.command[..])
                && is_root_on_node(kernel, task)
        });
        let orchestrators: Vec<_> = orchestrators
            .map(|task| (task.namespace, printable(&task.command)))
            .collect();
        for (namespace, command) in orchestrators {
            self.join_node(namespace, &command);
        }

        let Self {
            census,
            superblocks,
            ..
        } = &*self;
        let binds = superblocks
            .of_kind(magic::NSFS)
            .flat_map(|nsfs| census.node.mounts_of(nsfs));
        let kubens = binds.filter(|&&bind| census.mounts.path(bind) == KUBENS.as_bytes());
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
                    let named =
                        (Some(found.inode) == choice.named).then_some("--node.mount-namespace");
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
        let root = first
            .and_then(|task| kernel.pointer(task.address, &[layout.task_fs, layout.fs_root + 8]));
        self.census.node.root = root.unwrap_or_default();
    }

    fn join_node(&mut self, address: Address, reason: &str) {
        namespaces::load(self.kernel, &mut self.census.namespaces, [address]);
        let Some(namespace) = self.census.namespaces.get(&address) else {
            return;
        };
        let node = &mut self.census.node;
        if node.has(namespace.serial) || node.namespaces.len() == MAX_REMEMBERED {
            return;
        }
        let (inode, serial) = (namespace.inode, namespace.serial);
        node.namespaces.push(NodeNamespace {
            inode,
            serial,
            reason: reason.to_owned(),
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
            node.senders.extend(table.senders(address));
        }
    }
}

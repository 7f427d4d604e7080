//! Takes snapshots: a census of the kernel, with its history and its names.
//!
//! | File | Does |
//! |---|---|
//! | `census/` | reads who holds what from the kernel's lists |
//! | `identity/`, `names`, `volumes` | name workloads and volumes, from cgroups and the runtimes' files |
//! | `lookup` | finds the subject that an operator means |
//! | `settings` | says what the settings come to on this node |
//! | `suspects` | picks the devices and filesystems that may be in trouble |
//! | `list` | the rows of `list` |
//! | `resumption` | ties a state file to the kernel's objects, and back |
//! | `reloads` | tells a suspended map from one that is being reloaded |
//! | `questions`, `checking` | answer `why`, `snapshot` and `check`, for the agent and for a lone command |

pub mod census;
mod checking;
pub mod confined;
pub mod identity;
mod list;
mod lookup;
mod names;
mod nearest;
pub mod paths;
mod questions;
mod reloads;
mod resumption;
mod settings;
mod suspects;
#[cfg(test)]
pub mod tests;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use regex_lite::Regex;
use tracer_model::census::{Census, Node, NodeNamespace};
use tracer_model::history::History;
use tracer_model::{
    Clock, Detail, DeviceInfo, DeviceKey, NamespaceInode, Printable, Snapshot, Subject, Volume,
};

use self::census::{NodeChoice, NodeSummary, Scope, Sources, Sysfs};
pub use self::checking::{Checking, Extent, Found};
pub use self::lookup::query;
use self::names::Names;
pub use self::questions::{Background, report_on};
pub use self::reloads::{RELOAD_LOOKS, RELOAD_PAUSE};
pub use self::settings::SettingsInForce;
pub use self::suspects::StagedVolume;
use crate::kernel::{self, Kernel};

/// How long a census may go on taking passes while something is in doubt.
const CENSUS_PATIENCE: Duration = Duration::from_millis(700);
/// How many devices one census takes on when there are many. It bounds memory, and the time for
/// which the agent sees to nothing else.
pub const BATCH: usize = 32;

/// What an operator can say about the node.
#[derive(Clone, Debug, Default)]
pub struct NodeSettings {
    pub node_namespace: Option<NamespaceInode>,
    pub volume_directories: Vec<Printable>,
    pub exclude: Option<Regex>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Kernel(#[from] kernel::Error),
    #[error("cannot list the block devices in /sys/class/block: {0}. Mount sysfs at /sys")]
    Sysfs(io::Error),
    #[error(
        "no process or bind keeps a mount namespace {0}. Correct --node.mount-namespace; `lsns -t mnt` lists them"
    )]
    NoNamespace(NamespaceInode),
}

pub struct Collector {
    pub kernel: Kernel,
    pub sysfs: Sysfs,
    /// The node's root directory.
    root: PathBuf,
    names: Names,
    learnt: Learnt,
    settings: NodeSettings,
    logged_as_excluded: Option<BTreeSet<Printable>>,
}

/// What one look at the node leaves for the next.
#[derive(Clone, Default)]
struct Learnt {
    /// Without its mounts. kubelet's namespace stays the node while kubelet is stopped.
    node: Node,
    /// kubelet deletes a volume's name before the flush is tried.
    volumes: BTreeMap<DeviceKey, Volume>,
    /// For each volume whose name could not be read, the paths to try again.
    unread: BTreeMap<DeviceKey, Vec<Vec<u8>>>,
}

impl Collector {
    /// Of the running kernel.
    pub fn open(settings: NodeSettings) -> Result<Self, Error> {
        let (mut kernel, sysfs) = (Kernel::open()?, Sysfs::new("/sys"));
        kernel.nested = census::nested_node(&kernel);
        sysfs.check().map_err(Error::Sysfs)?;
        let mut collector = Self::new(kernel, sysfs, paths::NODE_ROOT.into(), settings);
        // An inode is reused, so from here on the namespace is remembered by its serial.
        if let Some(inode) = collector.settings.node_namespace {
            let node = collector.node_summary().node;
            if node.namespaces.iter().all(|found| found.inode != inode) {
                return Err(Error::NoNamespace(inode));
            }
            collector.add_to_node(&node.namespaces);
            collector.settings.node_namespace = None;
        }
        collector.resolve_volume_directories();
        Ok(collector)
    }

    pub fn new(
        kernel: Kernel,
        mut sysfs: Sysfs,
        node_root: PathBuf,
        settings: NodeSettings,
    ) -> Self {
        sysfs.refresh();
        Self {
            kernel,
            sysfs,
            names: Names::new(node_root.clone()),
            root: node_root,
            learnt: Learnt::default(),
            settings,
            logged_as_excluded: None,
        }
    }

    /// The node as it was last seen, without its mounts.
    pub fn node(&self) -> &Node {
        &self.learnt.node
    }

    /// The volumes' names that have been read so far.
    pub fn volumes(&self) -> &BTreeMap<DeviceKey, Volume> {
        &self.learnt.volumes
    }

    /// Takes an agent's word on which namespaces are the node.
    pub fn add_to_node(&mut self, namespaces: &[NodeNamespace]) {
        self.learnt.node.namespaces.extend_from_slice(namespaces);
    }

    pub fn is_excluded(&self, info: &DeviceInfo) -> bool {
        let exclude = self.settings.exclude.as_ref();
        exclude.is_some_and(|pattern| {
            pattern.is_match(&info.name) || pattern.is_match(&info.sysfs_name)
        })
    }

    /// Runs `look`, and forgets whatever that learnt, so that it changes no later answer.
    pub fn without_learning<T>(&mut self, look: impl FnOnce(&mut Self) -> T) -> T {
        let learnt = self.learnt.clone();
        let found = look(self);
        self.learnt = learnt;
        found
    }

    fn sources(&self) -> Sources<'_> {
        let node = NodeChoice {
            named: self.settings.node_namespace,
            remembered: &self.learnt.node.namespaces,
        };
        Sources {
            kernel: &self.kernel,
            sysfs: &self.sysfs,
            node,
            root: &self.root,
        }
    }

    /// Reads files of the node's that the kernel or udev keeps. What is late is missing.
    pub fn read_files<T: Default + Send + 'static>(
        &self,
        read: impl FnOnce(&identity::Files) -> T + Send + 'static,
    ) -> T {
        self.sources().read(read)
    }

    /// Notices devices that came or went, and if one of these has been renamed.
    pub fn refresh_names(&mut self, keys: &[DeviceKey]) {
        let mut known = keys.iter().filter_map(|&key| self.sysfs.get(key));
        if known.all(|info| self.sysfs.is_current(info)) {
            self.sysfs.refresh();
        } else {
            self.sysfs.reload();
        }
    }

    /// Makes room in history, once that needs it.
    pub fn forget_gone_mounts(&self, history: &mut History) {
        if history.has_many_mounts() {
            let known: Vec<_> = history
                .mounts
                .iter()
                .map(|(&id, it)| (id, it.mount))
                .collect();
            for id in census::gone_mounts(&self.kernel, &known) {
                history.mounts.remove(&id);
            }
        }
    }

    pub fn node_summary(&mut self) -> NodeSummary {
        self.summarise(false)
    }

    /// With the filesystems on no device, and what history needs to know.
    pub fn full_node_summary(&mut self) -> NodeSummary {
        self.summarise(true)
    }

    fn summarise(&mut self, in_full: bool) -> NodeSummary {
        self.sysfs.reload();
        let summary = NodeSummary::take(&self.sources(), in_full);
        if summary.gaps.is_empty() {
            self.learnt
                .node
                .namespaces
                .clone_from(&summary.node.namespaces);
            self.learnt.node.senders.clone_from(&summary.node.senders);
            self.learnt
                .unread
                .retain(|key, _| summary.devices.contains_key(key));
            // A device that was detached keeps its number, and loses its generation.
            self.learnt.volumes.retain(|&key, _| {
                [
                    key,
                    DeviceKey {
                        generation: 0,
                        ..key
                    },
                ]
                .iter()
                .any(|key| summary.devices.contains_key(key))
            });
        }
        summary
    }

    pub fn census(&mut self, subjects: &[Subject], scope: Scope) -> Census {
        let census = census::take(
            &self.sources(),
            subjects,
            scope,
            Instant::now() + CENSUS_PATIENCE,
        );
        if census.gaps.is_empty() {
            self.learnt
                .node
                .namespaces
                .clone_from(&census.node.namespaces);
        }
        self.names.start();
        for device in census.devices.values() {
            self.learn_volume_from(&census, device);
        }
        census
    }

    /// A fresh snapshot of what is broken.
    pub fn snapshot_of_faults(
        &mut self,
        subjects: Vec<Subject>,
        history: &History,
        clock: Clock,
    ) -> Snapshot {
        let census = self.census(&subjects, Scope::Faults);
        self.name(
            Snapshot::new(subjects, census, history, clock, Detail::Grouped),
            Detail::Grouped,
        )
    }

    /// A fresh snapshot, with the names that a report in this detail needs.
    pub fn snapshot(
        &mut self,
        subjects: Vec<Subject>,
        history: &History,
        clock: Clock,
        detail: Detail,
    ) -> Snapshot {
        let census = self.census(&subjects, Scope::Holders);
        self.name(
            Snapshot::new(subjects, census, history, clock, detail),
            detail,
        )
    }
}

pub fn subjects(devices: &[DeviceKey]) -> Vec<Subject> {
    devices.iter().copied().map(Subject::Device).collect()
}

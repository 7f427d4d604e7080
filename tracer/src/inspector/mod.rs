//! Puts census, history and names together. The agent keeps one; a lone command makes its own.

mod lookup;
mod namer;
mod paths;
mod suspects;
mod targets;
mod volumes;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use regex_lite::Regex;
use rustc_hash::{FxHashMap, FxHashSet};

pub use lookup::{DeviceQuery, Unknown};
pub use paths::{NAME_ONLY, NODE_ROOT, namespace_at, namespace_of, reach_node_root};
pub use suspects::Staged;
pub use targets::{RemovalTarget, names_map};

use crate::census::{
    Census, DeviceInfo, DeviceKey, NodeChoice, NodeNamespace, NodeSummary, Scope, Sources, Sysfs,
};
use crate::diagnosis::{
    Assessment, Clock, Detail, Evidence, Report, RiskyNamespace, openers, report,
};
use crate::history::{Actor, History};
use crate::identity::Volume;
use crate::kernel::{self, BootTime, Kernel, NamespaceInode};

/// How long a census may go on taking passes while something is in doubt.
const CENSUS_PATIENCE: Duration = Duration::from_millis(700);
/// How many devices one census takes on when there are many. It bounds memory, and the time for
/// which the agent sees to nothing else.
pub const BATCH: usize = 32;

/// What an operator can say about the node.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub node_namespace: Option<NamespaceInode>,
    pub volume_directories: Vec<Vec<u8>>,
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

/// What a census says of one device.
pub struct Finding {
    pub info: Arc<DeviceInfo>,
    pub standing: Assessment,
    pub endangerers: Vec<Arc<RiskyNamespace>>,
    /// Only if it was asked for.
    pub report: Option<Report>,
}

pub struct Inspector {
    pub kernel: Kernel,
    pub sysfs: Sysfs,
    pub history: History,
    /// When history begins; `None` where nothing records it.
    pub since: Option<BootTime>,
    node: NodeChoice,
    /// The peer groups whose mounts reached the node when it was last looked at.
    senders: FxHashSet<u32>,
    namer: namer::Namer,
    /// kubelet deletes a volume's name before the flush is tried.
    volumes: BTreeMap<DeviceKey, Volume>,
    settings: Settings,
}

impl Inspector {
    pub fn open(settings: Settings) -> Result<Self, Error> {
        let kernel = Kernel::open()?;
        let mut sysfs = Sysfs::new("/sys");
        sysfs.refresh().map_err(Error::Sysfs)?;
        let mut inspector = Self {
            kernel,
            sysfs,
            history: History::default(),
            since: None,
            node: NodeChoice {
                named: settings.node_namespace,
                remembered: Vec::new(),
            },
            senders: FxHashSet::default(),
            namer: namer::Namer::new(),
            volumes: BTreeMap::new(),
            settings,
        };
        // An inode is reused, so from here on the namespace is remembered by its serial.
        if let Some(inode) = inspector.node.named {
            inspector.summary();
            inspector.node.named = None;
            if !inspector.node().iter().any(|found| found.inode == inode) {
                return Err(Error::NoNamespace(inode));
            }
        }
        Ok(inspector)
    }

    /// The namespaces that count as the node, as last seen.
    pub fn node(&self) -> &[NodeNamespace] {
        &self.node.remembered
    }

    /// Takes an agent's word on which namespaces are the node.
    pub fn add_to_node(&mut self, namespaces: &[NodeNamespace]) {
        self.node.remembered.extend_from_slice(namespaces);
    }

    pub fn is_excluded(&self, info: &DeviceInfo) -> bool {
        let exclude = self.settings.exclude.as_ref();
        exclude.is_some_and(|pattern| {
            pattern.is_match(&info.name) || pattern.is_match(&info.sysfs_name)
        })
    }

    fn sources(&self) -> Sources<'_> {
        Sources {
            kernel: &self.kernel,
            sysfs: &self.sysfs,
            node: &self.node,
        }
    }

    /// Notices devices that came or went. If sysfs cannot be read just now, the last list serves.
    pub fn refresh(&mut self) {
        let _ = self.sysfs.refresh();
    }

    /// Also notices if one of these has been renamed.
    pub fn refresh_names(&mut self, keys: &[DeviceKey]) {
        let is_current = keys
            .iter()
            .filter_map(|&key| self.sysfs.get(key))
            .all(|info| self.sysfs.is_current(info));
        let _ = if is_current {
            self.sysfs.refresh()
        } else {
            self.sysfs.reload()
        };
    }

    pub fn summary(&mut self) -> NodeSummary {
        let _ = self.sysfs.reload();
        let mut summary = NodeSummary::take(&self.sources());
        if summary.gaps.is_empty() {
            self.node.remembered.clone_from(&summary.node);
            self.senders = std::mem::take(&mut summary.senders);
            self.volumes.retain(|key, _| {
                summary.devices.keys().any(|found| {
                    found.number == key.number && (found == key || found.generation == 0)
                })
            });
        }
        for (key, device) in &summary.devices {
            for mounts in device.mounts.chunk_by(|a, b| a.filesystem == b.filesystem) {
                let mountpoints = mounts.iter().map(|mount| mount.mountpoint);
                self.history
                    .saw(mounts[0].filesystem, key.number, mountpoints);
            }
        }
        summary
    }

    pub fn census(&mut self, subjects: &[DeviceKey], scope: Scope) -> Census {
        let census = Census::take(
            &self.sources(),
            subjects,
            scope,
            Instant::now() + CENSUS_PATIENCE,
        );
        self.namer.start();
        let complete = census.gaps.is_empty();
        if complete {
            self.node.remembered.clone_from(&census.node.namespaces);
        }
        for (key, device) in &census.devices {
            for &filesystem in &device.filesystems {
                self.history
                    .saw(filesystem, key.number, census.node_mountpoints(filesystem));
            }
            if let Some(past) = self
                .history
                .devices
                .get_mut(&key.number)
                .filter(|_| complete)
            {
                past.saw_openers(&openers(&census, device), BootTime::now());
            }
            self.learn_volume_from(&census, device);
        }
        census
    }

    /// Lends `census` to `diagnose`, together with history and names.
    pub fn with_evidence<T>(&self, census: &Census, diagnose: impl FnOnce(&Evidence) -> T) -> T {
        diagnose(&Evidence {
            census,
            history: &self.history,
            since: self.since,
            names: &self.namer.with(&self.kernel),
            clock: Clock::now(),
            volume_directories: &self.settings.volume_directories,
        })
    }

    /// One for each of `subjects` that still exists, with a report where `detail` asks for one.
    pub fn findings(
        &self,
        census: &Census,
        subjects: &[DeviceKey],
        detail: impl Fn(DeviceKey, &Assessment) -> Option<Detail>,
    ) -> Vec<Finding> {
        self.with_evidence(census, |evidence| {
            let mut known = FxHashMap::default();
            let findings = subjects
                .iter()
                .filter_map(|key| census.devices.get(key))
                .map(|device| {
                    let standing = evidence.standing(device);
                    let endangerers =
                        standing
                            .endangered_by
                            .iter()
                            .filter_map(|(&namespace, &copy)| {
                                known
                                    .entry(namespace)
                                    .or_insert_with(|| evidence.endangerer(copy).map(Arc::new))
                                    .clone()
                            });
                    let endangerers = endangerers.collect();
                    let report = detail(device.info.key, &standing).map(|detail| {
                        let mut report = evidence.report(
                            device,
                            &standing,
                            self.volume_of(&evidence.stack(device)),
                            detail,
                        );
                        if self.namer.was_late() {
                            report.add_gap(
                                "a runtime's files did not answer in time, so names may be missing",
                            );
                        }
                        report
                    });
                    Finding {
                        info: device.info.clone(),
                        standing,
                        endangerers,
                        report,
                    }
                });
            findings.collect()
        })
    }

    /// Fresh findings on any number of devices.
    pub fn examine(
        &mut self,
        subjects: &[DeviceKey],
        detail: impl Fn(DeviceKey, &Assessment) -> Option<Detail>,
    ) -> Vec<Finding> {
        let batches = subjects.chunks(BATCH).flat_map(|batch| {
            let census = self.census(batch, Scope::Holders);
            self.findings(&census, batch, &detail)
        });
        batches.collect()
    }

    /// The actor with its workload's name.
    pub fn name(&self, actor: &Actor) -> report::Actor {
        self.namer.start();
        self.with_evidence(&Census::default(), |evidence| evidence.actor(actor))
    }

    /// A fresh report on the device that an operator has named.
    pub fn why(&mut self, spelling: &DeviceQuery, detail: Detail) -> Result<Finding, Unknown> {
        let key = self.find(spelling)?.key;
        let census = self.census(&[key], Scope::Holders);
        // A block volume's name is in the path of a bind of its node, which only a summary reads.
        let is_raw = census
            .devices
            .get(&key)
            .is_some_and(|device| device.open_count > 0 && device.filesystems.is_empty());
        if is_raw && self.since.is_none() {
            let summary = self.summary();
            self.name_volumes(summary.devices.get(&key));
        }
        self.findings(&census, &[key], |_, _| Some(detail))
            .pop()
            .ok_or_else(|| Unknown::missed_by(&census, spelling))
    }
}

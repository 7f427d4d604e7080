//! The events of `busymount trace`, which has probes of its own and needs no agent.

mod filter;
mod line;

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tracer_model::diagnosis::summarise;
use tracer_model::history::Actor;
use tracer_model::{
    Detail, DeviceInfo, DeviceNumber, NamespaceInode, Pid, Printable, Snapshot, Subject, diagnose,
    printable,
};

pub use self::filter::Filter;
use self::line::{Details, Line};
use crate::collect::census::Scope;
use crate::events::{EventReader, Host};
use crate::kernel::event::{Event, EventKind, Mount};
use crate::removals::{Verdict, Verdicts, names_device};

// <https://github.com/torvalds/linux/blob/v6.12/include/linux/fs.h>
const MNT_FORCE: u32 = 1;
const MNT_DETACH: u32 = 2;
const MAX_PATHS: usize = 4096;

pub struct Trace<H> {
    pub reader: EventReader<H>,
    only: Option<Filter>,
    /// Also those that have gone, until their number is used again.
    devices: BTreeMap<DeviceNumber, Arc<DeviceInfo>>,
    /// The device and path of each thread's mount or unmount under way.
    paths: FxHashMap<Pid, (Printable, Printable)>,
    /// Devices are announced a moment before sysfs lists them.
    unlisted: FxHashSet<DeviceNumber>,
    lost: u64,
}

impl<H: Host> Trace<H> {
    pub fn new(reader: EventReader<H>, only: Option<Filter>) -> Self {
        let mut trace = Self {
            reader,
            only,
            devices: BTreeMap::new(),
            paths: FxHashMap::default(),
            unlisted: FxHashSet::default(),
            lost: 0,
        };
        trace.read_devices();
        trace
    }

    fn read_devices(&mut self) {
        self.reader.collector.sysfs.refresh();
        self.devices.extend(
            self.reader
                .collector
                .sysfs
                .all()
                .map(|info| (info.key.number, info.clone())),
        );
    }

    /// What has happened since the last call, oldest first.
    pub fn lines(&mut self) -> Vec<Line> {
        let events = self.reader.events();
        for event in &events {
            match event.kind {
                EventKind::DeviceAdded(number) => self.unlisted.insert(number),
                EventKind::DeviceGone(number) => self.unlisted.remove(&number),
                _ => continue,
            };
        }
        if !self.unlisted.is_empty() {
            self.read_devices();
            self.unlisted
                .retain(|&number| self.reader.collector.sysfs.by_number(number).is_none());
        }
        let has_copies = events
            .iter()
            .any(|event| matches!(event.kind, EventKind::NamespaceCopied(_)));
        let homes = if has_copies {
            self.homes()
        } else {
            FxHashSet::default()
        };
        let mut lines: Vec<_> = events
            .iter()
            .filter_map(|event| self.line(event, &homes))
            .collect();
        let Verdicts { verdicts, snapshot } = self.reader.verdicts();
        for verdict in &verdicts {
            lines.extend(self.removal(verdict, &snapshot));
        }
        lines.retain(|line| self.only.as_ref().is_none_or(|only| only.passes(line)));
        lines.sort_by_key(|line| line.actor.time);
        let lost = self.reader.lost() - std::mem::replace(&mut self.lost, self.reader.lost());
        if lost > 0 {
            let now = self.reader.named(&Actor {
                time: self.reader.host.now(),
                ..Actor::default()
            });
            lines.push(Line {
                details: Details::Lost { lost },
                ..Line::new("lost", now, -libc::ENOBUFS)
            });
        }
        lines
    }

    /// The namespaces that have a mount of the one traced device or filesystem.
    fn homes(&mut self) -> FxHashSet<NamespaceInode> {
        let Some(only) = &self.only else {
            return FxHashSet::default();
        };
        let subjects: Vec<_> = self
            .devices
            .values()
            .filter(|info| Some(&info.name) == only.name.as_ref())
            .map(|info| Subject::Device(info.key))
            .chain(only.filesystem.map(Subject::Filesystem))
            .collect();
        let census = self.reader.collector.census(&subjects, Scope::Holders);
        let mounts = census
            .filesystems
            .values()
            .flat_map(|filesystem| &filesystem.mounts);
        mounts
            .filter_map(|&mount| Some(census.namespace_of(mount)?.1.inode))
            .collect()
    }

    fn name(&self, number: DeviceNumber) -> Option<Printable> {
        self.devices.get(&number).map(|info| info.name.clone())
    }

    /// What stands for the device of a filesystem that is on none.
    fn number_if_traced(&self, number: DeviceNumber) -> Option<Printable> {
        let is_traced = self
            .only
            .as_ref()
            .is_some_and(Filter::needs_all_filesystems);
        (is_traced && number.major == 0).then(|| printable(number.to_string()))
    }

    fn name_in_sysfs(&self, sysfs_name: &str) -> Option<Printable> {
        self.devices
            .values()
            .find(|info| info.sysfs_name == sysfs_name)
            .map(|info| info.name.clone())
    }

    fn line(&mut self, event: &Event, homes: &FxHashSet<NamespaceInode>) -> Option<Line> {
        let new = |trace: &mut Self, name, result| {
            let actor = trace.reader.actor(event);
            Line::new(name, trace.reader.named(&actor), result)
        };
        let of_mount = |trace: &mut Self, name, mount: &Mount| {
            let (on, path) = trace.paths.remove(&event.origin.tid).unzip();
            let device = trace
                .name(mount.device?)
                .or_else(|| trace.name_in_sysfs(on.as_ref()?))
                .or_else(|| trace.number_if_traced(mount.device?))
                .or(on);
            Some(Line {
                device,
                path: path.filter(|_| mount.result == 0 || name != "mount"),
                namespace: Some(mount.namespace),
                ..new(trace, name, mount.result)
            })
        };
        match &event.kind {
            EventKind::Path { device, path } => {
                if self.paths.len() >= MAX_PATHS {
                    self.paths.clear();
                }
                self.paths
                    .insert(event.origin.tid, (device.clone(), path.clone()));
                None
            }
            EventKind::Mounted { mount, .. } => of_mount(self, "mount", mount),
            EventKind::Unmounted { mount, flags, .. } => {
                let details = Details::Unmount {
                    lazy: flags & MNT_DETACH != 0,
                    force: flags & MNT_FORCE != 0,
                };
                Some(Line {
                    details,
                    ..of_mount(self, "unmount", mount)?
                })
            }
            EventKind::MountRefused { source, result } => {
                let source = printable(source);
                let known = self.devices.values().find(|info| {
                    source == info.node() || source.strip_prefix("/dev/") == Some(&info.sysfs_name)
                });
                let device = known.map_or(source.clone(), |info| info.name.clone());
                Some(Line {
                    device: Some(device),
                    ..new(self, "mount", *result)
                })
            }
            EventKind::NamespaceCopied(copy) => {
                let has_it = homes.contains(&copy.parent) || homes.contains(&copy.inode);
                Some(Line {
                    device: self
                        .only
                        .as_ref()
                        .filter(|_| has_it)
                        .and_then(|only| only.name.clone()),
                    namespace: Some(copy.inode).filter(|_| copy.result == 0),
                    details: Details::Copy {
                        parent_namespace: copy.parent,
                        mounts: copy.mounts,
                    },
                    ..new(self, "copy", copy.result)
                })
            }
            EventKind::Released { device, .. } => Some(Line {
                device: Some(
                    self.name(*device)
                        .or_else(|| self.number_if_traced(*device))?,
                ),
                ..new(self, "released", 0)
            }),
            EventKind::DeviceGone(device) => Some(Line {
                device: Some(self.name(*device)?),
                ..new(self, "gone", 0)
            }),
            _ => None,
        }
    }

    /// One line for each device that it failed on, or else one for each that it named.
    fn removal(&mut self, verdict: &Verdict, snapshot: &Snapshot) -> Vec<Line> {
        let Verdict {
            removal,
            failed,
            left_any,
            gap,
        } = verdict;
        let (tool, actor) = (removal.intent.tool, self.reader.named(&removal.end()));
        let line = |device, result: &str, holders| Line {
            device,
            result: result.to_owned(),
            details: Details::Removal { tool, holders },
            ..Line::new("remove", actor.clone(), 0)
        };
        if !failed.is_empty() {
            let reports = failed
                .iter()
                .filter_map(|&key| diagnose(snapshot, Subject::Device(key), Detail::Grouped));
            return reports
                .map(|report| line(Some(report.name().clone()), "busy", summarise(&report)))
                .collect();
        }
        let result = if removal.complained() {
            "error"
        } else if gap.is_some() || removal.status.is_none() && *left_any {
            "unknown"
        } else {
            "ok"
        };
        let named = removal.intent.wanted.iter().map(|wanted| {
            let word = printable(wanted.word()?);
            Some(
                self.devices
                    .values()
                    .find(|info| names_device(tool, &word, info))
                    .map_or(word, |info| info.name.clone()),
            )
        });
        let mut devices: Vec<_> = named.collect();
        devices.resize(devices.len().max(1), None);
        devices
            .into_iter()
            .map(|device| line(device, result, Vec::new()))
            .collect()
    }
}

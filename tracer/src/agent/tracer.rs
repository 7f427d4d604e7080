//! The events of `busymount trace`, which has probes of its own and needs no agent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::observer::{Observer, Verdict, Verdicts};
use crate::census::{DeviceInfo, Scope};
use crate::diagnosis::culprits;
use crate::export::traced::{Particulars, Traced};
use crate::history::{Actor, Wanted};
use crate::inspector::names_map;
use crate::kernel::event::{Event, Mount, What};
use crate::kernel::{BootTime, DeviceNumber, NamespaceInode, Pid};
use crate::text::printable;

const MNT_FORCE: u32 = 1;
const MNT_DETACH: u32 = 2;
const MAX_PLACES: usize = 4096;

pub struct Tracer {
    observer: Observer,
    /// Followed by its name, so that it is still traced when it has been made anew.
    only: Option<Arc<DeviceInfo>>,
    /// Also those that have gone, until their number is used again.
    devices: BTreeMap<DeviceNumber, Arc<DeviceInfo>>,
    /// The device and path of each thread's mount or unmount under way.
    places: FxHashMap<Pid, (String, String)>,
    lost: u64,
}

impl Tracer {
    pub fn new(observer: Observer, only: Option<Arc<DeviceInfo>>) -> Self {
        let mut tracer = Self {
            observer,
            only,
            devices: BTreeMap::new(),
            places: FxHashMap::default(),
            lost: 0,
        };
        tracer.read_devices();
        tracer
    }

    fn read_devices(&mut self) {
        self.observer.inspector.refresh();
        self.devices.extend(
            self.observer
                .inspector
                .sysfs
                .all()
                .map(|info| (info.key.number, info.clone())),
        );
    }

    /// Waits for something to happen, and returns it oldest first.
    pub fn next_events(&mut self) -> Vec<Traced> {
        self.observer
            .wait(None, true, BootTime::now() + Duration::from_secs(5));
        let events = self.observer.events();
        if events
            .iter()
            .any(|event| matches!(event.what, What::DeviceAdded(_)))
        {
            self.read_devices();
        }
        let has_copies = events
            .iter()
            .any(|event| matches!(event.what, What::NamespaceCopied(_)));
        let homes = if has_copies {
            self.homes()
        } else {
            FxHashSet::default()
        };
        let mut lines: Vec<_> = events
            .iter()
            .filter_map(|event| self.line(event, &homes))
            .collect();
        let Verdicts { verdicts, findings } = self.observer.judge(false);
        for verdict in &verdicts {
            lines.extend(self.removal(verdict, &findings));
        }
        lines.retain(|line| {
            self.only
                .as_ref()
                .is_none_or(|only| line.device.as_ref() == Some(&only.name))
        });
        lines.sort_by_key(|line| line.actor.time);
        let lost = self.observer.lost() - std::mem::replace(&mut self.lost, self.observer.lost());
        if lost > 0 {
            let now = self.observer.inspector.name(&Actor {
                time: BootTime::now(),
                ..Actor::default()
            });
            lines.push(Traced {
                particulars: Particulars::Lost { lost },
                ..Traced::new("lost", now, -libc::ENOBUFS)
            });
        }
        lines
    }

    /// The namespaces that have a mount of the one traced device.
    fn homes(&mut self) -> FxHashSet<NamespaceInode> {
        let Some(only) = &self.only else {
            return FxHashSet::default();
        };
        let subjects: Vec<_> = self
            .devices
            .values()
            .filter(|info| info.name == only.name)
            .map(|info| info.key)
            .collect();
        let census = self.observer.inspector.census(&subjects, Scope::Holders);
        let mounts = census
            .filesystems
            .values()
            .flat_map(|filesystem| &filesystem.mounts);
        mounts
            .filter_map(|&mount| Some(census.namespace_of(mount)?.1.inode))
            .collect()
    }

    fn name(&self, number: DeviceNumber) -> Option<String> {
        self.devices.get(&number).map(|info| info.name.clone())
    }

    fn name_in_sysfs(&self, sysfs_name: &str) -> Option<String> {
        self.devices
            .values()
            .find(|info| info.sysfs_name == sysfs_name)
            .map(|info| info.name.clone())
    }

    fn line(&mut self, event: &Event, homes: &FxHashSet<NamespaceInode>) -> Option<Traced> {
        let new = |tracer: &mut Self, name, result| {
            let actor = tracer.observer.actor(event);
            Traced::new(name, tracer.observer.inspector.name(&actor), result)
        };
        let of_mount = |tracer: &mut Self, name, mount: &Mount| {
            let (on, path) = tracer.places.remove(&event.origin.tid).unzip();
            let device = tracer
                .name(mount.device?)
                .or_else(|| tracer.name_in_sysfs(on.as_ref()?))
                .or(on);
            Some(Traced {
                device,
                path: path.filter(|_| mount.result == 0 || name != "mount"),
                namespace: Some(mount.namespace),
                ..new(tracer, name, mount.result)
            })
        };
        match &event.what {
            What::Place { device, path } => {
                if self.places.len() >= MAX_PLACES {
                    self.places.clear();
                }
                self.places
                    .insert(event.origin.tid, (printable(device), printable(path)));
                None
            }
            What::Mounted { mount, .. } => of_mount(self, "mount", mount),
            What::Unmounted { mount, flags, .. } => {
                let particulars = Particulars::Unmount {
                    lazy: flags & MNT_DETACH != 0,
                    force: flags & MNT_FORCE != 0,
                };
                Some(Traced {
                    particulars,
                    ..of_mount(self, "unmount", mount)?
                })
            }
            What::MountRefused { source, result } => {
                let source = printable(source);
                let known = self.devices.values().find(|info| {
                    source == info.node() || source == format!("/dev/{}", info.sysfs_name)
                });
                let device = known.map_or(source.clone(), |info| info.name.clone());
                Some(Traced {
                    device: Some(device),
                    ..new(self, "mount", *result)
                })
            }
            What::NamespaceCopied(copy) => {
                let has_it = homes.contains(&copy.parent) || homes.contains(&copy.inode);
                Some(Traced {
                    device: self
                        .only
                        .as_ref()
                        .filter(|_| has_it)
                        .map(|only| only.name.clone()),
                    namespace: Some(copy.inode).filter(|_| copy.result == 0),
                    particulars: Particulars::Copy {
                        parent_namespace: copy.parent,
                        mounts: copy.mounts,
                    },
                    ..new(self, "copy", copy.result)
                })
            }
            What::Released { device, .. } => Some(Traced {
                device: Some(self.name(*device)?),
                ..new(self, "released", 0)
            }),
            What::DeviceGone(device) => Some(Traced {
                device: Some(self.name(*device)?),
                ..new(self, "gone", 0)
            }),
            _ => None,
        }
    }

    /// One line for each device that it failed on, or else one for each that it named.
    fn removal(
        &self,
        Verdict { removal, failed }: &Verdict,
        findings: &[crate::inspector::Finding],
    ) -> Vec<Traced> {
        let tool = removal.intent.tool;
        let line = |device, result: &str, holders| Traced {
            device,
            result: result.to_owned(),
            particulars: Particulars::Removal { tool, holders },
            ..Traced::new("remove", self.observer.inspector.name(&removal.end()), 0)
        };
        if !failed.is_empty() {
            let reports = findings
                .iter()
                .filter(|finding| failed.contains(&finding.info.key))
                .filter_map(|finding| finding.report.as_ref());
            return reports
                .map(|report| line(Some(report.device.name.clone()), "busy", culprits(report)))
                .collect();
        }
        let named = removal.intent.wanted.iter().map(|wanted| {
            let (Wanted::Map(word)
            | Wanted::Lvm(word)
            | Wanted::PartitionsOf(word)
            | Wanted::Uuid(word)) = wanted
            else {
                return None;
            };
            let word = printable(word);
            Some(
                self.devices
                    .values()
                    .find(|info| names_map(tool, &word, info))
                    .map_or(word, |info| info.name.clone()),
            )
        });
        let mut devices: Vec<_> = named.collect();
        devices.resize(devices.len().max(1), None);
        devices
            .into_iter()
            .map(|device| {
                line(
                    device,
                    if removal.complained() { "error" } else { "ok" },
                    Vec::new(),
                )
            })
            .collect()
    }
}

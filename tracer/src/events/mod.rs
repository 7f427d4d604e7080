//! Reads the probes, for the agent and for `trace`: events become history, and removals verdicts.

mod cgroups;
#[cfg(test)]
pub mod fake;
mod host;
mod mount_paths;

use tracer_model::history::{Actor, History, Loss, MountCreation, MountEvent, NamespaceCreation};
use tracer_model::{BootTime, DeviceNumber, report};

use self::cgroups::RecentCgroups;
pub use self::host::{Host, LiveHost};
use self::mount_paths::MountPaths;
use crate::collect::census::{directory_path, running_processes};
use crate::collect::{self, Collector};
use crate::kernel::event::{Event, EventKind, Mount};
use crate::kernel::{self, Address, Probe, Probes};
use crate::removals::{Commands, Judge, Verdicts};

pub struct EventReader<H> {
    pub host: H,
    pub collector: Collector,
    pub history: History,
    commands: Commands,
    judge: Judge,
    /// Recorded in history, and not yet handed on.
    unread: Vec<Event>,
    lost: u64,
    paths: MountPaths,
    cgroups: RecentCgroups,
}

impl EventReader<LiveHost> {
    pub fn attach(collector: Collector, options: kernel::Options) -> Result<Self, collect::Error> {
        let probes = Probes::attach(&collector.kernel, options)?;
        crate::heap::trim();
        Ok(Self::new(LiveHost(probes), collector))
    }
}

impl<H: Host> EventReader<H> {
    pub fn new(host: H, collector: Collector) -> Self {
        Self {
            history: History {
                since: Some(host.now()),
                ..History::default()
            },
            host,
            collector,
            commands: Commands::default(),
            judge: Judge::default(),
            unread: Vec::new(),
            lost: 0,
            paths: MountPaths::default(),
            cgroups: RecentCgroups::default(),
        }
    }

    /// When there is something to do without a further event.
    pub fn next_due(&self) -> Option<BootTime> {
        let unread = self.unread.first().map(|_| BootTime::default());
        [unread, self.judge.next_due(), self.commands.next_due()]
            .into_iter()
            .flatten()
            .min()
    }

    /// Whether a removal that had ended by `time` has no verdict yet.
    pub fn is_behind(&self, time: BootTime) -> bool {
        self.judge.is_behind(time)
    }

    /// How many events the probes had dropped by the last [`Self::events`].
    pub fn lost(&self) -> u64 {
        self.lost
    }

    /// All that has happened since the last call. History has it already.
    pub fn events(&mut self) -> Vec<Event> {
        let now = self.host.now();
        let vanished = self
            .commands
            .vanished(now, || running_processes(&self.collector.kernel));
        // A process sends its last event before it goes, so that is among these or it is lost.
        self.drain();
        for pid in vanished {
            self.commands.ended(pid, now, None);
        }
        std::mem::take(&mut self.unread)
    }

    /// The ends of filesystems that history has, and [`Self::events`] has yet to hand on.
    pub fn unread_releases(&self) -> Vec<Event> {
        let is_release = |event: &&Event| matches!(event.kind, EventKind::Released { .. });
        self.unread.iter().filter(is_release).cloned().collect()
    }

    /// Whether it has yet to hand on this filesystem's end.
    pub fn is_newly_released(&self, id: Address) -> bool {
        let is_its_end = |event: &Event| matches!(event.kind, EventKind::Released { filesystem, .. } if filesystem == id);
        self.unread.iter().any(is_its_end)
    }

    /// Whether it has yet to hand on this device's going.
    pub fn is_newly_gone(&self, device: DeviceNumber) -> bool {
        let gone = EventKind::DeviceGone(device);
        self.unread.iter().any(|event| event.kind == gone)
    }

    /// On the removals that have finished.
    pub fn verdicts(&mut self) -> Verdicts {
        let now = self.host.now();
        let finished = self.commands.take_finished(now);
        let Some(cases) = self.judge.investigate(finished, &mut self.collector, now) else {
            return Verdicts::default();
        };
        self.drain();
        self.judge.decide(
            cases,
            &mut self.collector,
            &mut self.history,
            self.host.clock(),
        )
    }

    pub fn actor(&mut self, event: &Event) -> Actor {
        let origin = event.origin;
        Actor {
            time: event.time,
            pid: origin.pid,
            command: origin.command,
            cgroups: self.cgroups.of(&self.collector.kernel, origin),
            workload: None,
        }
    }

    /// The actor with its workload's name.
    pub fn named(&mut self, actor: &Actor) -> report::Actor {
        self.collector.name_actor(actor, self.host.clock())
    }

    /// Whether the node has this mount too.
    pub fn reaches_node(&self, mount: &Mount) -> bool {
        self.collector
            .node()
            .receives(mount.namespace, mount.parent_group)
    }

    /// The filesystem that this event is the start or the first known mount of.
    fn new_filesystem(&self, event: &Event) -> Option<Address> {
        match event.kind {
            EventKind::Created { filesystem, .. } => Some(filesystem),
            EventKind::Mounted { mount, .. } if mount.result == 0 => {
                let past = self.history.filesystems.get(&mount.filesystem)?;
                past.mounts.is_empty().then_some(mount.filesystem)
            }
            _ => None,
        }
    }

    /// Brings history up to date. Returns the filesystems that have begun, or been first mounted,
    /// since the last call: a census that was taken meanwhile may have them without their history.
    pub fn drain(&mut self) -> Vec<Address> {
        let (mut events, mut new_filesystems) = (self.host.events(), Vec::new());
        let mut mounted = Vec::new();
        if let Some(first) = events.first() {
            self.cgroups.expire(first.time);
        }
        for event in &events {
            new_filesystems.extend(self.new_filesystem(event));
            self.record(event);
            mounted.extend(self.follow_path(event));
        }
        self.name_volumes(mounted);
        if events
            .iter()
            .any(|event| matches!(event.kind, EventKind::DeviceAdded(_)))
        {
            self.host.follow_dm();
        }
        // What no probe sees is as good as lost.
        for (probe, loss) in [
            (Probe::Mount, Loss::AnyMount),
            (Probe::Release, Loss::AnyFilesystem),
        ] {
            if self.host.lacks(probe) {
                self.history.lose(loss, self.host.now());
            }
        }
        let lost = self.host.lost();
        if std::mem::replace(&mut self.lost, lost) != lost {
            for loss in self.host.take_losses() {
                self.history.lose(loss, self.host.now());
            }
            self.paths = MountPaths::default();
        }
        if self.unread.is_empty() {
            self.unread = events;
        } else {
            self.unread.append(&mut events);
        }
        new_filesystems
    }

    fn record(&mut self, event: &Event) {
        if let EventKind::Cgroups(paths) = &event.kind {
            return self
                .cgroups
                .copied(&self.collector.kernel, event.origin, paths);
        }
        let actor = self.actor(event);
        let history = &mut self.history;
        let on_device = |mount: &Mount| Some((mount.filesystem, mount.device?));
        let at = |mount: &Mount, actor| MountEvent {
            namespace: mount.namespace,
            parent_group: mount.parent_group,
            actor,
        };
        match event.kind {
            EventKind::CommandStarted(ref command) => {
                let kernel = &self.collector.kernel;
                let directories =
                    || [command.root, command.cwd].map(|path| directory_path(kernel, path).bytes);
                self.judge.note_command(&actor);
                self.commands.started(actor, command, directories);
            }
            EventKind::CommandEnded { status } => {
                self.judge.note_command(&actor);
                self.commands.ended(actor.pid, actor.time, Some(status));
            }
            EventKind::Removal {
                ref name,
                refused,
                deferred,
            } => self.commands.decided(actor, name, refused && !deferred),
            EventKind::Created { filesystem, device } => {
                history.filesystem_created(filesystem, device, actor);
            }
            EventKind::Mounted { ref mount, .. } if mount.result == 0 => {
                let creation = MountCreation {
                    mount: mount.address,
                    event: at(mount, actor),
                };
                history.mounted(mount.id, creation, on_device(mount));
            }
            EventKind::Unmounted { ref mount, .. } if mount.result == 0 => {
                history.unmount_succeeded(mount.filesystem, mount.id);
                history.unmounted(mount.id, at(mount, actor), on_device(mount));
            }
            EventKind::Released { filesystem, device } => {
                history.filesystem_released(filesystem, device, actor);
            }
            EventKind::NamespaceCopied(copy) if copy.result == 0 => {
                history.namespace_created(
                    copy.inode,
                    NamespaceCreation {
                        serial: copy.serial,
                        actor,
                    },
                );
            }
            EventKind::DeviceAdded(device) => history.device_added(device, actor.time),
            EventKind::DeviceGone(device) => drop(history.devices.remove(&device)),
            EventKind::Opened { device, file } => history.device(device).opened(file, actor),
            EventKind::Closed { device, file } => {
                if let Some(past) = history.devices.get_mut(&device) {
                    past.closed(file, &actor);
                }
            }
            EventKind::Claimed(device) => history.device(device).claim = Some(actor),
            _ => {}
        }
    }
}

//! A node on which things happen, with the events that its probes would send.

use std::time::Duration;

use proptest::prelude::*;
use tracer_model::DeviceNumber;
use tracer_model::history::Loss;

use crate::collect::census::fake::{Directory, FakeNode, NUMBER, Space};
use crate::events::fake::FakeHost;
use crate::kernel::Address;
use crate::kernel::event::{EventKind, Mount};

/// One that cannot be taken just now does nothing.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    NodeMounts(Directory),
    NodeUnmounts,
    /// A private namespace is made, with a copy of what the node has.
    Copy,
    /// A container gets the node's mount at `/data`.
    Bind,
    /// A new namespace mounts the disk for itself.
    JobMounts(Directory),
    /// Something else is mounted in the nth namespace, which no probe reports.
    Change(usize),
    /// The nth namespace is copied, and left for the copy.
    Nest(usize),
    /// The nth namespace ends.
    End(usize),
    /// A process opens the device itself, or closes it.
    OpenOrClose,
    FlushFails,
    /// Events about another device are lost.
    LoseOthers,
    SetClock(i64),
}

/// A flush that fails on a private copy.
pub const BLOCKED: [Step; 4] = [
    Step::NodeMounts(Directory::Staging),
    Step::Copy,
    Step::NodeUnmounts,
    Step::FlushFails,
];

pub fn steps() -> impl Strategy<Value = Step> {
    let directory = || prop_oneof![Just(Directory::Staging), Just(Directory::Plain)];
    prop_oneof![
        4 => directory().prop_map(Step::NodeMounts),
        4 => Just(Step::NodeUnmounts),
        3 => Just(Step::Copy),
        2 => Just(Step::Bind),
        1 => directory().prop_map(Step::JobMounts),
        2 => (0..3_usize).prop_map(Step::Change),
        1 => (0..2_usize).prop_map(Step::Nest),
        3 => (0..2_usize).prop_map(Step::End),
        1 => Just(Step::OpenOrClose),
        3 => Just(Step::FlushFails),
        1 => Just(Step::LoseOthers),
        1 => (-86_400..86_400_i64).prop_map(Step::SetClock),
    ]
}

pub struct World {
    pub node: FakeNode,
    on_node: Option<(Mount, Directory)>,
    /// Each with its process and its pid.
    spaces: Vec<(Space, Address, u32)>,
    /// The process that has the device open, its pid, and its file.
    opener: Option<(Address, u32, Address)>,
    has_filesystem: bool,
    last_pid: u32,
    events: Vec<(u32, EventKind)>,
}

impl World {
    pub fn new(unique_ids: bool) -> Self {
        Self {
            node: FakeNode::unmounted(unique_ids),
            on_node: None,
            spaces: Vec::new(),
            opener: None,
            has_filesystem: false,
            last_pid: 100,
            events: Vec::new(),
        }
    }

    /// Takes the step, and tells these hosts.
    pub fn take<'a>(&mut self, step: Step, hosts: impl IntoIterator<Item = &'a mut FakeHost>) {
        self.last_pid += 1;
        self.change_kernel(step);
        let opens = u32::from(self.has_filesystem) + u32::from(self.opener.is_some());
        self.node.set_open_count(opens);
        for host in hosts {
            for (pid, event) in &self.events {
                host.now = host.now + Duration::from_millis(1);
                host.send(*pid, "holder", event.clone());
            }
            match step {
                Step::FlushFails if opens > 0 => host.fail_flush(self.last_pid),
                Step::LoseOthers => {
                    let other = DeviceNumber { major: 8, minor: 0 };
                    host.lost += 1;
                    host.losses.extend(
                        [Loss::Mount, Loss::Filesystem, Loss::Open, Loss::Device]
                            .map(|loss| loss(other)),
                    );
                }
                Step::SetClock(seconds) => host.step += jiff::SignedDuration::from_secs(seconds),
                _ => {}
            }
        }
        self.events.clear();
    }

    /// The last namespace ends, and the kernel is left writing the filesystem out.
    pub fn end_holder_slowly(&mut self, host: &mut FakeHost) {
        let (space, task, pid) = self.spaces.remove(0);
        self.node.end_task(task);
        self.node.unmount(space.volume, false);
        let references = (self.node.layout.superblock_active, 0);
        self.node.pages().set(self.node.filesystem, &[references]);
        host.send(pid, "holder", EventKind::NamespaceEnded);
    }

    fn change_kernel(&mut self, step: Step) {
        let (pid, own) = (self.last_pid, self.node.own);
        match (step, self.on_node) {
            (Step::NodeMounts(on), None) => self.on_node = Some((self.mount(own, on), on)),
            (Step::NodeUnmounts, Some((mount, _))) => {
                self.node.unmount(mount.address, false);
                self.node.change(own);
                self.on_node = None;
                self.events.push((
                    pid,
                    EventKind::Unmounted {
                        mount,
                        flags: 0,
                        privileged: false,
                        on_device: true,
                    },
                ));
                self.release_if_unused(pid);
            }
            (Step::Copy, Some((_, on))) => {
                self.unshare(false, |world, space| world.node.copy_volume(space, on));
            }
            (Step::Bind, Some(_)) => self.unshare(true, |world, space| {
                world.mount(space, Directory::InContainer).address
            }),
            (Step::JobMounts(on), None) => {
                self.unshare(false, |world, space| world.mount(space, on).address);
            }
            (Step::Change(nth), _) if nth < self.spaces.len() => {
                self.node.change(self.spaces[nth].0);
            }
            (Step::End(nth), _) if nth < self.spaces.len() => {
                let (space, task, pid) = self.spaces.remove(nth);
                self.node.end_task(task);
                self.node.unmount(space.volume, false);
                self.events.push((pid, EventKind::NamespaceEnded));
                self.release_if_unused(pid);
            }
            (Step::Nest(nth), _) if nth < self.spaces.len() => {
                self.unshare(false, |world, space| {
                    world.node.copy_volume(space, Directory::Plain)
                });
                self.change_kernel(Step::End(nth));
            }
            (Step::OpenOrClose, _) => self.open_or_close(),
            _ => {}
        }
    }

    fn unshare(&mut self, is_container: bool, mount: impl FnOnce(&mut Self, Space) -> Address) {
        let (space, task, event) = self.node.unshare(self.last_pid, is_container);
        self.events
            .push((self.last_pid, EventKind::NamespaceCopied(event)));
        let volume = mount(self, space);
        self.spaces
            .push((Space { volume, ..space }, task, self.last_pid));
    }

    fn mount(&mut self, space: Space, on: Directory) -> Mount {
        if !std::mem::replace(&mut self.has_filesystem, true) {
            self.node.start_filesystem();
            let filesystem = self.node.filesystem;
            self.events.push((
                self.last_pid,
                EventKind::Created {
                    filesystem,
                    device: NUMBER,
                },
            ));
            let (device, path) = ("dm-3".into(), on.path().into());
            self.events
                .push((self.last_pid, EventKind::Path { device, path }));
        }
        let mount = self.node.mount_volume(space, on);
        self.events.push((
            self.last_pid,
            EventKind::Mounted {
                mount,
                namespace_mounts: 2,
            },
        ));
        mount
    }

    fn release_if_unused(&mut self, pid: u32) {
        if self.on_node.is_none() && self.spaces.is_empty() {
            self.has_filesystem = false;
            self.node.end_filesystem();
            let filesystem = self.node.filesystem;
            self.events.push((
                pid,
                EventKind::Released {
                    filesystem,
                    device: NUMBER,
                },
            ));
        }
    }

    fn open_or_close(&mut self) {
        if let Some((task, pid, file)) = self.opener.take() {
            self.node.end_task(task);
            self.events.push((
                pid,
                EventKind::Closed {
                    device: NUMBER,
                    file,
                },
            ));
        } else {
            let task = self
                .node
                .task(self.last_pid, "holder", self.node.own.address);
            let slot = self.node.open(task, None);
            let file = self.node.pages().get(slot).unwrap();
            self.opener = Some((task, self.last_pid, file));
            self.events.push((
                self.last_pid,
                EventKind::Opened {
                    device: NUMBER,
                    file,
                },
            ));
        }
    }
}

//! The holder tree: what opens a device, what keeps that, and so on down to processes.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Detail;
use super::advice::{describe_kernel_user, is_daemon};
use super::unmount::Unmounts;
use crate::census::{self, Device, Health, Reference, Referrer, Target, Task};
use crate::report::{self, Holder, Io, Kind, Process, Upper, Via};
use crate::{Cause, DeviceKey, ObjectId, Printable, Snapshot};

/// The most entries under one holder.
pub(super) const MAX_ENTRIES: usize = 50;
pub(super) const MAX_MEMBERS: usize = 10;
/// The most entries in a report; beyond it, each list shows only its first.
const MAX_TOTAL: usize = 1000;
/// The same for a report that lists everything.
const MAX_TOTAL_OF_ALL: usize = 1_000_000;
const MAX_DEPTH: usize = 256;

/// Entries, and how many more there are.
pub(super) type Listed = (Vec<Holder>, usize);

pub(super) struct Builder<'a> {
    pub snapshot: &'a Snapshot,
    pub detail: Detail,
    total: usize,
    depth: usize,
    /// What has been shown with its holders, as a filesystem on two stacked devices may have.
    expanded: FxHashSet<Target>,
    /// The namespaces on the way down to here. A torn read can make one seem to keep itself.
    entered: Vec<ObjectId>,
    pub unmounts: Unmounts<'a>,
}

impl From<&Device> for report::Device {
    fn from(device: &Device) -> Self {
        let info = &device.info;
        Self {
            name: info.name.clone(),
            sysfs_name: info.sysfs_name.clone(),
            major: info.key.number.major,
            minor: info.key.number.minor,
            uuid: info.uuid.clone(),
            wwid: info.wwid().and_then(|wwid| wwid.parse().ok()),
            kind: info.kind,
            open_count: device.open_count,
            io: match device.health {
                _ if info.is_detached() => Io::Detached,
                Health::Usable => Io::Usable,
                Health::Unknown(_) => Io::Unknown,
                Health::NoPaths { queueing: true, .. } => Io::Queued,
                Health::NoPaths {
                    queueing: false, ..
                } => Io::Failing,
                Health::Suspended(_) => Io::Suspended,
            },
        }
    }
}

impl Holder {
    pub(super) fn with(self, (held_by, omitted): Listed) -> Self {
        Self {
            held_by,
            omitted,
            ..self
        }
    }

    pub(super) fn unexplained() -> Self {
        Self::unexplained_reference(false)
    }

    /// A reference of the kernel's, where it is not known for what.
    pub(super) fn kernel(description: &str) -> Self {
        let kernel = report::Kernel {
            description: description.into(),
            ..report::Kernel::default()
        };
        Self::new(Kind::Kernel(kernel), None)
    }

    fn unexplained_reference(after_last_mount: bool) -> Self {
        Self::new(
            Kind::Unexplained {
                opens: 0,
                references: 0,
                opened: None,
                after_last_mount,
            },
            Some(Cause::Unexplained),
        )
    }
}

impl<'a> Builder<'a> {
    pub fn new(snapshot: &'a Snapshot, detail: Detail) -> Self {
        Self {
            snapshot,
            detail,
            total: 0,
            depth: 0,
            expanded: FxHashSet::default(),
            entered: Vec::new(),
            unmounts: Unmounts::default(),
        }
    }

    /// Builds entries for as many of `items` as the report has room for.
    pub fn list<T>(
        &mut self,
        items: Vec<T>,
        mut build: impl FnMut(&mut Self, T) -> Holder,
    ) -> Listed {
        let count = items.len();
        let mut entries = Vec::new();
        self.depth += 1;
        for item in items {
            let room = entries.is_empty()
                || self.detail == Detail::All && self.total < MAX_TOTAL_OF_ALL
                || entries.len() < MAX_ENTRIES && self.total < MAX_TOTAL;
            if !room || self.depth > MAX_DEPTH {
                break;
            }
            self.total += 1;
            entries.push(build(self, item));
        }
        self.depth -= 1;
        let omitted = count - entries.len();
        (entries, omitted)
    }

    pub fn openers(&mut self, device: &Device) -> Listed {
        let census = &self.snapshot.census;
        let mut holders: Vec<_> = device
            .filesystems
            .iter()
            .map(|&id| self.filesystem(id))
            .collect();
        let above = device.uppers().collect();
        let (above, mut omitted) = self.list(above, |builder, key| {
            builder.device(key, Cause::StackedDevice, None)
        });
        holders.extend(above);
        let cause = if device.health.is_sick() {
            Cause::NoPaths
        } else {
            Cause::RawOpen
        };
        let (users, more) = self.users(
            census
                .references_to(Target::Device(device.info.key))
                .iter()
                .collect(),
            Some(cause),
        );
        holders.extend(users);
        omitted += more;
        if device.swap_opens > 0 {
            holders.push(Holder::new(
                Kind::Swap {
                    path: device.info.node(),
                },
                Some(Cause::Swap),
            ));
        }
        let opens = census.unexplained_opens(device);
        if opens > 0 {
            let opened = self
                .hidden_opener(device)
                .map(|actor| self.snapshot.actor(actor));
            holders.push(Holder::new(
                Kind::Unexplained {
                    opens,
                    references: 0,
                    opened,
                    after_last_mount: false,
                },
                Some(Cause::Unexplained),
            ));
        }
        (holders, omitted)
    }

    /// Who made the open or claim that the census could not find, if the agent saw it.
    fn hidden_opener(&self, device: &Device) -> Option<&'a crate::history::Actor> {
        let past = self.snapshot.history.devices.get(&device.info.key.number)?;
        let found = self
            .snapshot
            .census
            .references_to(Target::Device(device.info.key));
        let open = past.opens.iter().rfind(|open| {
            open.closed.is_none() && found.iter().all(|found| found.file != open.file)
        });
        let claim_is_explained =
            !device.filesystems.is_empty() || !device.above.is_empty() || device.swap_opens > 0;
        open.map(|open| &open.actor).or(past
            .claim
            .as_ref()
            .filter(|_| device.claimed && !claim_is_explained))
    }

    fn device(&mut self, key: DeviceKey, cause: Cause, file: Option<Printable>) -> Holder {
        let Some(device) = self.snapshot.census.devices.get(&key) else {
            return Holder::unexplained();
        };
        let upper = Upper {
            device: device.into(),
            file,
            info: device.info.clone(),
            paths: device.below,
        };
        let holder = Holder::new(Kind::Device(upper), Some(cause));
        if self.expanded.insert(Target::Device(key)) {
            holder.with(self.openers(device))
        } else {
            holder
        }
    }

    pub fn filesystem(&mut self, id: ObjectId) -> Holder {
        self.part_of_filesystem(id, |_| true)
    }

    /// With only those of its mounts that are `wanted`.
    pub fn part_of_filesystem(
        &mut self,
        id: ObjectId,
        wanted: impl Fn(ObjectId) -> bool,
    ) -> Holder {
        let snapshot = self.snapshot;
        let Some(filesystem) = snapshot.census.filesystems.get(&id) else {
            return Holder::unexplained();
        };
        let on_node = snapshot.census.node_has_any(&filesystem.mounts);
        let kind = Kind::Filesystem(report::Filesystem {
            fs_type: filesystem.fs_type.clone(),
            read_only: filesystem.read_only,
            became_read_only: snapshot.census.became_read_only(filesystem),
            on_node,
            unmounted: snapshot
                .unmounted_on_node(id)
                .filter(|_| !on_node)
                .map(|actor| snapshot.actor(actor)),
        });
        let cause = filesystem
            .dying
            .then_some(Cause::StuckUnmount)
            .or(filesystem.frozen.then_some(Cause::Frozen));
        let holder = Holder::new(kind, cause);
        if !self.expanded.insert(Target::Filesystem(id)) {
            return holder;
        }
        let mut holder = holder.with(self.mounts(id, filesystem, &wanted));
        let contexts = snapshot
            .census
            .references_to(Target::Filesystem(id))
            .iter()
            .collect();
        holder
            .held_by
            .extend(self.users(contexts, Some(Cause::DetachedTree)).0);
        if let Some(task) = &filesystem.worker {
            let via = if filesystem.dying {
                Via::Unmounting
            } else {
                Via::Mounting
            };
            holder
                .held_by
                .push(Holder::new(Kind::Process(self.process(task, via)), None));
        }
        if holder.held_by.is_empty() && cause.is_none() {
            holder
                .held_by
                .push(Holder::unexplained_reference(filesystem.awaits_unmount()));
        }
        holder.held_by.extend(self.daemons(id));
        holder
    }

    pub fn daemons(&mut self, filesystem: ObjectId) -> Vec<Holder> {
        let references = self
            .snapshot
            .census
            .references_to(Target::Connection(filesystem));
        self.users(references.iter().collect(), None).0
    }

    pub fn namespace(&mut self, id: ObjectId, namespace: &census::Namespace) -> Holder {
        let snapshot = self.snapshot;
        let references = snapshot.census.references_to(Target::Namespace(id));
        let kind = Kind::Namespace(report::Namespace {
            inode: namespace.inode,
            created: snapshot.namespace_creation(namespace).map(|actor| snapshot.actor(actor)),
            is_workloads: namespace.has_whole_cgroup,
            has_daemon: references.iter().any(|found| {
                matches!(&found.referrer, Referrer::Task(task, census::Via::Member) if is_daemon(task.pid, &task.command))
            }),
        });
        if self.entered.contains(&id) {
            return Holder::new(kind, None);
        }
        self.entered.push(id);
        let (mut held_by, omitted) = self.users(references.iter().collect(), None);
        self.entered.pop();
        if held_by.is_empty() && omitted == 0 {
            held_by.push(Holder::unexplained());
        }
        Holder::new(kind, None).with((held_by, omitted))
    }

    fn process(&self, task: &Task, via: Via) -> Process {
        Process {
            pid: task.pid,
            tid: (task.tid != task.pid).then_some(task.tid),
            command: task.command.clone(),
            via,
            fd: None,
            file: None,
            other_references: 0,
            writes: false,
            serves: (via != Via::Serving)
                .then(|| self.snapshot.served_by(task.pid))
                .flatten(),
            is_main: self.snapshot.census.main_processes.contains(&task.pid),
            is_init: self.snapshot.init_processes.contains(&task.pid),
            workload: self.snapshot.workload_of(task),
        }
    }

    /// One entry for each process, however many references it has, and for each other user.
    /// `cause` is given to the processes.
    pub fn users(&mut self, references: Vec<&Reference>, cause: Option<Cause>) -> Listed {
        let mut entries: Vec<(&Reference, usize)> = Vec::new();
        let mut positions = FxHashMap::default();
        for found in references {
            let position = match &found.referrer {
                Referrer::Task(task, _) => *positions.entry(task.pid).or_insert(entries.len()),
                _ => entries.len(),
            };
            match entries.get_mut(position) {
                Some((shown, others)) => {
                    *others += 1 + found.more as usize;
                    if self.weight(found) > self.weight(shown) {
                        *shown = found;
                    }
                }
                None => entries.push((found, found.more as usize)),
            }
        }
        // Members beyond the first few say nothing new, but any other holder outlasts them all.
        let is_member =
            |found: &Reference| matches!(found.referrer, Referrer::Task(_, census::Via::Member));
        let (mut members, before) = (0, entries.len());
        entries.retain(|(found, _)| {
            members += usize::from(is_member(found));
            !is_member(found) || members <= MAX_MEMBERS || self.detail == Detail::All
        });
        let dropped = before - entries.len();
        let (holders, omitted) = self.list(entries, |builder, (found, others)| {
            builder.referrer(found, others, cause)
        });
        (holders, omitted + dropped)
    }

    /// Which of a process's references says most. A deleted file, or one that is being written,
    /// also keeps a filesystem from becoming read-only.
    fn weight(&self, found: &Reference) -> [bool; 4] {
        let is = |wanted| matches!(found.referrer, Referrer::Task(_, via) if via == wanted);
        let table = &self.snapshot.census.mounts;
        let is_deleted = found.path.is_some_and(|it| table.is_deleted(it.dentry));
        [
            is(census::Via::Member),
            is(census::Via::Waiting),
            is_deleted,
            found.writes,
        ]
    }

    fn referrer(
        &mut self,
        found: &Reference,
        other_references: usize,
        cause: Option<Cause>,
    ) -> Holder {
        let census = &self.snapshot.census;
        let file = found
            .path
            .map(|path| census.mounts.path_of_file(path).printable());
        match found.referrer {
            Referrer::Task(ref task, via) => {
                let process = Process {
                    fd: via.fd(),
                    file,
                    other_references,
                    writes: found.writes,
                    ..self.process(task, via.into())
                };
                Holder::new(Kind::Process(process), cause)
            }
            Referrer::Loop(key) => self.device(key, Cause::LoopDevice, file),
            Referrer::SwapFile => Holder::new(
                Kind::Swap {
                    path: file.unwrap_or_default(),
                },
                Some(Cause::Swap),
            ),
            Referrer::Overlay(overlay) => self.filesystem(overlay),
            Referrer::Bind(mount) => self.bind(mount),
            Referrer::Kernel(ref user) => Holder::new(
                Kind::Kernel(describe_kernel_user(user, file)),
                Some(Cause::InKernel),
            ),
        }
    }
}

impl From<census::Via> for Via {
    fn from(via: census::Via) -> Self {
        match via {
            census::Via::Member => Self::Member,
            census::Via::Fd(_) => Self::Fd,
            census::Via::Cwd => Self::Cwd,
            census::Via::Root => Self::Root,
            census::Via::Executable => Self::Executable,
            census::Via::Mapping => Self::Mapping,
            census::Via::Socket(_) => Self::Socket,
            census::Via::InFlight(_) => Self::InFlight,
            census::Via::IoUring(_) => Self::IoUring,
            census::Via::Waiting => Self::Waiting,
            census::Via::Serving(_) => Self::Serving,
        }
    }
}

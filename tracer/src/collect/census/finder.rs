//! From a path, a source, a number or a pod's UID to a subject.

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::FileType;
use tracer_model::census::Location;
use tracer_model::history::History;
use tracer_model::volume::{is_ephemeral, volume_path};
use tracer_model::{DeviceNumber, Gap, Pid, Printable, Query, Subject, Unknown};

use super::context::{Context, Placed};
use super::path_walk::Lost;
use super::superblocks::{source_of, type_of};
use super::{Scope, Sources};
use crate::kernel::{Address, Pointer};

/// Where a container is commonly given the node's root.
const PREFIXES: [&[u8]; 2] = [b"/host/", b"/rootfs/"];
/// How many of a filesystem's mounts outside the node are asked for their source and their path.
const SAMPLE: usize = 8;

pub struct Finder<'a> {
    context: Context<'a>,
    query: &'a Query,
    /// The namespace in which the query was typed, unless that is the node.
    asker: Option<Address>,
    all_mounts: Option<Vec<Placed>>,
}

impl<'a> Finder<'a> {
    pub fn new(sources: &'a Sources<'a>, query: &'a Query) -> Self {
        let mut context = Context::new(sources, Scope::Holders);
        let node = &context.census.node.namespaces;
        let inode = query
            .namespace
            .filter(|&it| node.iter().all(|own| own.inode != it));
        if inode.is_some() {
            context.load_all_namespaces();
        }
        let mut namespaces = context.census.namespaces.iter();
        let asker = namespaces
            .find(|(_, found)| Some(found.inode) == inode)
            .map(|(&id, _)| id);
        Self {
            context,
            query,
            asker,
            all_mounts: None,
        }
    }

    /// Why something that was not found may exist all the same.
    pub fn gap(self) -> Option<Gap> {
        self.context.finish().gaps.first().copied()
    }

    /// `Ok(None)` if there is no such path.
    pub fn at_path(&mut self, history: &History) -> Result<Option<Subject>, Unknown> {
        let Some(path) = self.query.path.as_ref().map(Printable::to_bytes) else {
            return Ok(None);
        };
        let found = self
            .follow(&path)
            .and_then(|at| self.subject_at(at).ok_or(Lost::Missing));
        let found = found.or_else(|lost| self.in_any_namespace().ok_or(lost));
        if let Ok(Subject::Directory(_)) | Err(_) = found
            && let Some(left) = self.once_mounted_there(history)
        {
            return Ok(Some(left));
        }
        let text = || self.query.text.clone();
        match found {
            Ok(subject) => Ok(Some(subject)),
            Err(Lost::Missing) => Ok(None),
            Err(Lost::NotLookedUp) => Err(Unknown::NotLookedUp(text())),
            Err(Lost::UnreadLink(link)) => Err(Unknown::UnreadLink(link)),
            Err(Lost::LinkLoop) => Err(Unknown::LinkLoop(text())),
        }
    }

    /// On the node, or else where it was typed. A container's own device nodes come first.
    fn follow(&mut self, path: &[u8]) -> Result<Location, Lost> {
        if let Some((start, rest)) = self.through_proc(path) {
            return self.context.follow_path(start, rest);
        }
        let own = self
            .askers_root()
            .and_then(|root| self.context.follow_path(root, path).ok());
        let is_device = |at: &Location| {
            matches!(
                self.context.kind_of(at.dentry),
                Some((FileType::BlockDevice, _))
            )
        };
        if let Some(device) = own.filter(is_device) {
            return Ok(device);
        }
        let root = self.context.node_root().ok_or(Lost::Missing)?;
        match (self.context.follow_path(root, path), own) {
            (Ok(found), _) | (_, Some(found)) => Ok(found),
            (Err(lost), None) => match PREFIXES.iter().find_map(|it| path.strip_prefix(*it)) {
                Some(rest) => self.context.follow_path(root, rest),
                None => Err(lost),
            },
        }
    }

    fn askers_root(&mut self) -> Option<Location> {
        let mount = self.context.census.namespaces.get(&self.asker?)?.root;
        self.context.load_mounts(&[mount]);
        let dentry = self.context.census.mounts.get(mount)?.root;
        Some(self.context.topmost(Location { mount, dentry }))
    }

    /// Where `/proc/PID/root`, `cwd` or `fd/N` leads, and the rest of the path.
    fn through_proc<'p>(&mut self, path: &'p [u8]) -> Option<(Location, &'p [u8])> {
        let (kernel, layout) = (self.context.kernel, &self.context.kernel.layout);
        let number = |digits: &[u8]| str::from_utf8(digits).ok()?.parse::<u32>().ok();
        let mut names = path
            .strip_prefix(b"/proc/")?
            .splitn(3, |&byte| byte == b'/');
        let pid = Pid(number(names.next()?)?);
        let task = self.context.tasks.iter().find(|task| task.tid == pid)?.id;
        let (link, rest) = (names.next()?, names.next().unwrap_or_default());
        let fs = |member| {
            Some((
                kernel.pointer(task, &[layout.task_fs])?.member(member),
                rest,
            ))
        };
        let (path, rest) = match link {
            b"root" => fs(layout.fs_root)?,
            b"cwd" => fs(layout.fs_cwd)?,
            b"fd" => {
                let table = kernel.pointer(task, &[layout.task_files, layout.files_table])?;
                let [size] = kernel.row(table, [layout.fd_table_size])?;
                let slot = number(rest).filter(|&fd| fd < size.u32())?.checked_mul(8)?;
                let file = kernel.pointer(table, &[layout.fd_table_files, slot])?;
                (file.member(layout.file_vfsmount), &[][..])
            }
            _ => return None,
        };
        Some((self.context.location_at(path)?, rest))
    }

    fn subject_at(&mut self, at: Location) -> Option<Subject> {
        let (kind, number) = self.context.kind_of(at.dentry)?;
        if kind == FileType::BlockDevice
            && let Some(info) = self.context.sources.sysfs.by_number(number)
        {
            return Some(Subject::Device(info.key));
        }
        let census = &self.context.census;
        let (is_root, on_node) = (
            census.mounts.get(at.mount)?.root == at.dentry,
            census.is_on_node(at.mount),
        );
        let plain = if kind == FileType::Directory {
            Subject::Directory(at)
        } else {
            Subject::File(at)
        };
        match (is_root, on_node) {
            (true, true) => self.mount(at.mount),
            (true, false) => self.outside_the_node(at.mount),
            (false, true) => self.mounted_elsewhere_on(at).or(Some(plain)),
            (false, false) => self
                .on_node(at.dentry)
                .map_or(Some(plain), |at| self.subject_at(at)),
        }
    }

    fn mount(&self, mount: Address) -> Option<Subject> {
        let found = self.context.census.mounts.get(mount)?;
        Some(Subject::Mount {
            filesystem: found.filesystem,
            id: found.id,
        })
    }

    /// What the node sees at a directory that another namespace has too.
    fn on_node(&mut self, dentry: Address) -> Option<Location> {
        let census = &self.context.census;
        let mount = *(census.mounts.directories(dentry))
            .find_map(|it| census.node.by_root.get(&it)?.first())?;
        Some(self.context.topmost(Location { mount, dentry }))
    }

    /// A copy stands for the node's own directory, and a workload's own mount for itself.
    fn outside_the_node(&mut self, mount: Address) -> Option<Subject> {
        let census = &self.context.census;
        let found = *census.mounts.get(mount)?;
        let is_left = census.node.mounts_of(found.filesystem).is_empty();
        let is_askers = census.namespace_of(mount).map(|(id, _)| id) == self.asker;
        if !census.is_container_root(found.parent)
            && !census.is_at_root(mount)
            && let Some(at) = self.on_node(found.mountpoint)
        {
            return self.subject_at(at);
        }
        if is_left && !is_askers {
            Some(Subject::Filesystem(found.filesystem))
        } else {
            self.mount(mount)
        }
    }

    fn all_mounts(&mut self) -> Vec<Placed> {
        self.all_mounts
            .get_or_insert_with(|| self.context.all_mounts())
            .clone()
    }

    /// Reads these mounts, and returns those that are in a namespace.
    fn attached(&mut self, placed: impl Iterator<Item = Placed>) -> Vec<Address> {
        let mut mounts: Vec<_> = placed.map(|found| found.mount).collect();
        self.context.load_mounts(&mounts);
        mounts.retain(|&mount| self.context.census.is_attached(mount));
        mounts
    }

    /// For a place where PID 1 has no mount.
    fn mounted_elsewhere_on(&mut self, at: Location) -> Option<Subject> {
        let all = self.all_mounts().into_iter();
        let mounts = self.attached(all.filter(|found| found.mountpoint == at.dentry));
        let census = &self.context.census;
        let is_askers = |&mount: &Address| {
            mounts.len() == 1 && census.namespace_of(mount).map(|(id, _)| id) == self.asker
        };
        let filesystem = census.mounts.get(*mounts.first()?)?.filesystem;
        if let Some(&mount) = mounts.iter().find(|&&it| census.is_on_node(it)) {
            return self.mount(mount);
        }
        let path = census.mounts.path_of(at).bytes;
        let is_only = |&mount: &Address| {
            census
                .mounts
                .get(mount)
                .is_some_and(|it| it.filesystem == filesystem)
        };
        if mounts.iter().any(is_askers) && volume_path(&path).is_none() {
            return self.mount(mounts[0]);
        }
        (mounts.iter().all(is_only)
            && census.node.mounts_of(filesystem).is_empty()
            && !is_ephemeral(&path, &type_of(self.context.kernel, filesystem)))
        .then_some(Subject::Filesystem(filesystem))
    }

    /// A mount that has this very path in its own namespace, as a report prints it.
    fn in_any_namespace(&mut self) -> Option<Subject> {
        let path = self.query.clean_path()?.to_bytes();
        let name = path.rsplit(|&byte| byte == b'/').next()?;
        let mut all = self.all_mounts();
        let dentries = &self.context.census.mounts.dentries;
        all.retain(|found| {
            dentries
                .get(&found.mountpoint)
                .is_some_and(|it| *it.name == *name)
        });
        let mut mounts = self.attached(all.into_iter());
        mounts.retain(|&mount| self.context.census.mounts.path(mount).bytes == path);
        let subjects: FxHashSet<_> = mounts
            .into_iter()
            .filter_map(|it| self.outside_the_node(it))
            .collect();
        // Many containers have a `/data` of their own.
        subjects
            .iter()
            .next()
            .copied()
            .filter(|_| subjects.len() == 1)
    }

    /// A filesystem that the node was seen to have there, and that lives on without it.
    fn once_mounted_there(&self, history: &History) -> Option<Subject> {
        let (path, context) = (self.query.clean_path(), &self.context);
        let mut left = history.filesystems.iter().filter(|&(&id, past)| {
            path.is_some()
                && (past.node_path == path || past.first_path == path)
                && context
                    .superblocks
                    .get(id)
                    .is_some_and(|it| past.devices.contains(&it.device))
                && context.census.node.mounts_of(id).is_empty()
        });
        left.next().map(|(&id, _)| Subject::Filesystem(id))
    }

    pub fn numbered(&self, number: DeviceNumber) -> Option<Subject> {
        let mut all = self.context.superblocks.all().iter();
        let found = all.find(|it| it.device == number && number != DeviceNumber::default());
        found.map(|found| Subject::Filesystem(found.address))
    }

    /// The node's mounts of each filesystem that is on no device, or a few others where it has none.
    fn without_device(&mut self) -> Vec<Address> {
        let (mut all, mut counts) = (self.all_mounts(), FxHashMap::default());
        let Context {
            census,
            superblocks,
            ..
        } = &self.context;
        all.retain(|found| {
            let count: &mut usize = counts.entry(found.filesystem).or_default();
            *count += 1;
            let is_left = census.node.mounts_of(found.filesystem).is_empty();
            superblocks
                .get(found.filesystem)
                .is_some_and(|it| !it.is_on_device())
                && (census.is_on_node(found.mount) || is_left && *count <= SAMPLE)
        });
        let mounts: Vec<_> = all.into_iter().map(|found| found.mount).collect();
        self.context.load_mounts(&mounts);
        mounts
    }

    /// The filesystems that were mounted from what the query names, each with its number and a path.
    pub fn mounted_from(&mut self) -> Vec<(Subject, Printable)> {
        let mut mounts = self.without_device();
        let (context, table, mut seen) = (
            &self.context,
            &self.context.census.mounts,
            FxHashSet::default(),
        );
        mounts.retain(|&mount| self.query.is_source(&source_of(context.kernel, mount)));
        let found = mounts.into_iter().filter_map(|mount| {
            let id = Some(table.get(mount)?.filesystem).filter(|&id| seen.insert(id))?;
            let name = format!(
                "{} ({})",
                context.superblocks.get(id)?.device,
                table.path(mount).printable()
            );
            Some((Subject::Filesystem(id), name.parse().ok()?))
        });
        found.collect()
    }

    /// The mounts in a volume's directory of the filesystems that are on no device, with their paths.
    pub fn volume_mounts(&mut self) -> Vec<(Subject, Vec<u8>)> {
        let mounts = self.without_device().into_iter();
        let paths = mounts
            .filter_map(|it| Some((self.mount(it)?, self.context.census.mounts.path(it).bytes)));
        paths
            .filter(|(_, path)| volume_path(path).is_some())
            .collect()
    }

    /// The directory of the pod or allocation that has this id, if anything is mounted below it, or
    /// it is in kubelet's usual place.
    pub fn pod_directory(&mut self) -> Option<Subject> {
        let id = self.query.text.to_ascii_lowercase();
        if id.contains('/') || id.trim_matches('.').is_empty() {
            return None;
        }
        self.all_mounts();
        let dentries = &self.context.census.mounts.dentries;
        let is_it = |found: &tracer_model::census::Dentry| {
            let parent = dentries.get(&found.parent).map(|it| &*it.name);
            *found.name == *id.as_bytes() && matches!(parent, Some(b"pods" | b"per-alloc"))
        };
        let dentry = dentries
            .iter()
            .find(|(_, found)| is_it(found))
            .map(|(&dentry, _)| dentry);
        let at = dentry.and_then(|dentry| self.on_node(dentry)).or_else(|| {
            let root = self.context.node_root()?;
            self.context
                .follow_path(root, format!("/var/lib/kubelet/pods/{id}").as_bytes())
                .ok()
        });
        self.subject_at(at?)
    }
}

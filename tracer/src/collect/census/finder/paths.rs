//! What a path stands for: on the node, where it was typed, or in any other namespace.

use rustc_hash::FxHashSet;
use rustix::fs::FileType;
use tracer_model::census::Location;
use tracer_model::history::History;
use tracer_model::propagation::Position;
use tracer_model::volume::{is_ephemeral, volume_path};
use tracer_model::{Pid, Printable, Subject, Unknown};

use super::Finder;
use crate::collect::census::context::Placed;
use crate::collect::census::path_walk::Lost;
use crate::collect::census::superblocks::type_of;
use crate::kernel::{Address, Pointer};

/// Where a container is commonly given the node's root.
const PREFIXES: [&[u8]; 2] = [b"/host/", b"/rootfs/"];

impl Finder<'_> {
    /// `Ok(None)` if there is no such path.
    pub fn at_path(&mut self, history: &History) -> Result<Option<Subject>, Unknown> {
        let Some(path) = self.query.path.as_ref().map(Printable::to_bytes) else {
            return Ok(None);
        };
        if let Some(own) = self.askers_own_mount(&path) {
            return Ok(Some(own));
        }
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

    /// The real path on the node of as much of `path` as is there, and the rest.
    pub fn real_start<'p>(&mut self, path: &'p [u8]) -> (Option<Vec<u8>>, &'p [u8]) {
        let root = self.context.node_root();
        let mut ends = (0..=path.len())
            .rev()
            .filter(|&end| path.get(end).is_none_or(|&it| it == b'/'));
        let found = ends.find_map(|end| {
            let at = self.context.follow_path(root?, &path[..end]).ok()?;
            Some((self.context.census.mounts.path_of(at).whole(), &path[end..]))
        });
        found.unwrap_or((None, path))
    }

    /// In a shell under `unshare`, the mount that `umount` would take there, where the node has
    /// another whose unmount does not reach it. A container's paths are taken as the node's.
    fn askers_own_mount(&mut self, path: &[u8]) -> Option<Subject> {
        let root = self
            .askers_root()
            .filter(|it| it.dentry == self.context.census.node.root)?;
        let own = self.context.follow_path(root, path).ok()?;
        let root = self.context.node_root()?;
        let nodes = self.context.follow_path(root, path).ok()?;
        let table = &self.context.census.mounts;
        let position = |at: Location| {
            Position::of(table, at.mount)
                .filter(|_| table.get(at.mount).is_some_and(|it| it.root == at.dentry))
        };
        let is_device = self.is_block_device(own);
        (!is_device && !position(nodes)?.reaches(table, position(own)?))
            .then(|| self.mount(own.mount))?
    }

    /// On the node, or else where it was typed. A container's own device nodes come first.
    fn follow(&mut self, path: &[u8]) -> Result<Location, Lost> {
        if let Some((start, rest)) = self.through_proc(path) {
            return self.context.follow_path(start, &rest);
        }
        let own = self
            .askers_root()
            .and_then(|root| self.context.follow_path(root, path).ok());
        if let Some(device) = own.filter(|&at| self.is_block_device(at)) {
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

    fn is_block_device(&self, at: Location) -> bool {
        matches!(
            self.context.kind_of(at.dentry),
            Some((FileType::BlockDevice, _))
        )
    }

    fn askers_root(&mut self) -> Option<Location> {
        let mount = self.context.census.namespaces.get(&self.asker?)?.root;
        self.context.load_mounts(&[mount]);
        let dentry = self.context.census.mounts.get(mount)?.root;
        Some(self.context.topmost(Location { mount, dentry }))
    }

    /// Where `/proc/PID/root`, `cwd`, `exe` or `fd/N` leads, and the rest of the path.
    fn through_proc(&mut self, path: &[u8]) -> Option<(Location, Vec<u8>)> {
        let (kernel, layout) = (self.context.kernel, &self.context.kernel.layout);
        let number = |digits: &[u8]| str::from_utf8(digits).ok()?.parse::<u32>().ok();
        let names: Vec<_> = path
            .split(|&byte| byte == b'/')
            .filter(|it| !it.is_empty())
            .collect();
        let ([b"proc", _, b"task", id, link, ref rest @ ..] | [b"proc", id, link, ref rest @ ..]) =
            names[..]
        else {
            return None;
        };
        let id = Pid(number(id)?);
        let task = self.context.tasks.iter().find(|task| task.tid == id)?.id;
        let fs = |member| Some(kernel.pointer(task, &[layout.task_fs])?.member(member));
        let of_file =
            |from, way: &[u32]| Some(kernel.pointer(from, way)?.member(layout.file_vfsmount));
        let (path, rest) = match (link, rest) {
            (b"root", _) => (fs(layout.fs_root)?, rest),
            // A walk never goes above its start.
            (b"cwd", _) if !rest.contains(&&b".."[..]) => (fs(layout.fs_cwd)?, rest),
            (b"exe", []) => (
                of_file(task, &[layout.task_mm, layout.mm_executable])?,
                rest,
            ),
            (b"fd", [fd]) => {
                let table = kernel.pointer(task, &[layout.task_files, layout.files_table])?;
                let [size] = kernel.row(table, [layout.fd_table_size])?;
                let slot = number(fd).filter(|&fd| fd < size.u32())?.checked_mul(8)?;
                (of_file(table, &[layout.fd_table_files, slot])?, &[][..])
            }
            _ => return None,
        };
        Some((self.context.location_at(path)?, rest.join(&b'/')))
    }

    pub(super) fn subject_at(&mut self, at: Location) -> Option<Subject> {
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
}

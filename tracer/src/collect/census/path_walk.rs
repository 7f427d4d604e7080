//! Following a path through the kernel's own mounts and its cache of names.
//!
//! A real look-up can hang, triggers automounts, and holds the mount that it ends in. So one is
//! made only for a name that is not cached, in a local and healthy filesystem whose mount cannot be
//! unmounted anyway.

use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::FileType;
use tracer_model::census::{Location, Mount};
use tracer_model::{DeviceNumber, Printable};

use super::context::Context;
use super::mounts::LoadMounts;
use super::superblocks::magic;
use super::{health, references};
use crate::collect::paths;
use crate::kernel::{Address, Pointer, Word};

/// `MAXSYMLINKS` in <https://github.com/torvalds/linux/blob/v6.12/include/linux/namei.h>.
const MAX_LINKS: usize = 40;
/// How many of a directory's cached names are searched, newest first.
const MAX_NAMES: usize = 100_000;

/// Why a path leads nowhere.
#[derive(Debug)]
pub(super) enum Lost {
    Missing,
    NotLookedUp,
    UnreadLink(Printable),
    LinkLoop,
}

impl Context<'_> {
    /// PID 1's root directory.
    pub(super) fn node_root(&mut self) -> Option<Location> {
        let first = self.tasks.iter().find(|task| task.pid.0 == 1)?;
        let fs = self
            .kernel
            .pointer(first.id, &[self.kernel.layout.task_fs])?;
        self.location_at(fs.member(self.kernel.layout.fs_root))
    }

    /// Reads the `struct path` at this address.
    pub(super) fn location_at(&mut self, path: Address) -> Option<Location> {
        let [vfsmount, dentry] = self.kernel.row(path, [0, 8])?.map(Word::address);
        let mount = vfsmount.container(self.kernel.layout.mount_vfsmount);
        self.load_mounts(&[mount]);
        self.census.mounts.load_dentries(self.kernel, [dentry]);
        self.census
            .mounts
            .get(mount)
            .map(|_| Location { mount, dentry })
    }

    pub(super) fn kind_of(&self, dentry: Address) -> Option<(FileType, DeviceNumber)> {
        let layout = &self.kernel.layout;
        let inode = self.kernel.pointer(dentry, &[layout.dentry_inode])?;
        let [mode, device] = self
            .kernel
            .row(inode, [layout.inode_mode, layout.inode_rdev])?;
        Some((
            FileType::from_raw_mode(mode.u16().into()),
            DeviceNumber::from_kernel(device.u32()),
        ))
    }

    /// Follows `path` from `root`, through any symbolic links, to the topmost mount at its end.
    pub(super) fn follow_path(&mut self, root: Location, path: &[u8]) -> Result<Location, Lost> {
        let split =
            |path: &[u8]| -> Vec<_> { path.rsplit(|&it| it == b'/').map(<[u8]>::to_vec).collect() };
        let (mut names, mut way, mut links) = (split(path), Vec::new(), 0);
        while let Some(name) = names.pop() {
            let directory = way.last().copied().unwrap_or(root);
            match &name[..] {
                b"" | b"." => continue,
                b".." => {
                    way.pop();
                    continue;
                }
                _ => {}
            }
            let dentry = self.child(directory, &name)?;
            let found = self.topmost(Location {
                dentry,
                ..directory
            });
            if self.kind_of(found.dentry).ok_or(Lost::Missing)?.0 != FileType::Symlink {
                way.push(found);
                continue;
            }
            links += 1;
            if links > MAX_LINKS {
                return Err(Lost::LinkLoop);
            }
            let text = self.link_text(found)?;
            if text.starts_with(b"/") {
                way.clear();
            }
            names.extend(split(&text));
        }
        Ok(way.pop().unwrap_or(root))
    }

    /// What is seen at a place, where something may be mounted on it.
    pub(super) fn topmost(&mut self, mut at: Location) -> Location {
        let table = &mut self.census.mounts;
        // Only a torn read makes a cycle.
        for _ in 0..1 << 20 {
            let mut children = table.load_children(self.kernel, &[at.mount]).into_iter();
            let on_it = children.find_map(|mount| {
                let found = table
                    .get(mount)
                    .filter(|found| found.mountpoint == at.dentry)?;
                Some(Location {
                    mount,
                    dentry: found.root,
                })
            });
            let Some(next) = on_it else { break };
            at = next;
        }
        at
    }

    fn child(&mut self, directory: Location, name: &[u8]) -> Result<Address, Lost> {
        if self
            .kind_of(directory.dentry)
            .is_none_or(|(kind, _)| kind != FileType::Directory)
        {
            return Err(Lost::Missing);
        }
        let dentry = match self.towards_a_mount(directory, name) {
            Some(dentry) => dentry,
            None => match self.cached(directory, name) {
                Err(Lost::NotLookedUp) => {
                    let file = self.look_up(directory, name)?;
                    let file = self
                        .kernel
                        .own_file(file.as_raw_fd())
                        .ok_or(Lost::NotLookedUp)?;
                    let found = self.location_at(file.member(self.kernel.layout.file_vfsmount));
                    found
                        .filter(|found| found.mount == directory.mount)
                        .ok_or(Lost::NotLookedUp)?
                        .dentry
                }
                cached => cached?,
            },
        };
        self.census.mounts.load_dentries(self.kernel, [dentry]);
        Ok(dentry)
    }

    /// The directories on the way to each mount have been read already.
    fn towards_a_mount(&mut self, directory: Location, name: &[u8]) -> Option<Address> {
        let table = &mut self.census.mounts;
        let children = table
            .load_children(self.kernel, &[directory.mount])
            .into_iter();
        let mountpoints = children.filter_map(|child| Some(table.get(child)?.mountpoint));
        mountpoints
            .flat_map(|it| table.directories(it))
            .find(|&at| {
                let found = table.dentries.get(&at).filter(|_| at != directory.dentry);
                found.is_some_and(|it| {
                    it.parent == directory.dentry && *it.name == *name && !it.deleted
                })
            })
    }

    fn cached(&self, directory: Location, name: &[u8]) -> Result<Address, Lost> {
        let (kernel, layout) = (self.kernel, &self.kernel.layout);
        let names = layout.groups.cached_names.get().ok_or(Lost::NotLookedUp)?;
        let head = directory.dentry.member(names.dentry_children);
        let (all, _) = kernel.list_front(head, names.dentry_sibling, MAX_NAMES);
        let members = [
            layout.dentry_parent,
            layout.dentry_hashed,
            layout.dentry_name_length,
            layout.dentry_name,
        ];
        let candidates = all
            .iter()
            .zip(kernel.rows(&all, members))
            .filter_map(|(&dentry, row)| {
                let [parent, hashed, length, text] = row?;
                let is_live =
                    parent.address() == directory.dentry && hashed.address() != Address::NULL;
                (is_live && length.u32() as usize == name.len()).then_some((dentry, text.address()))
            });
        let (dentries, texts): (Vec<_>, Vec<_>) = candidates.unzip();
        let mut found = None;
        kernel.ranges(texts, name.len(), |index, text| {
            found = found.or((text == name).then_some(dentries[index]));
        });
        found.ok_or(Lost::NotLookedUp)
    }

    fn link_text(&mut self, link: Location) -> Result<Vec<u8>, Lost> {
        let layout = &self.kernel.layout;
        // A short one is in its inode.
        if let Some(names) = layout.groups.cached_names.get()
            && let Some(text) = self
                .kernel
                .pointer(link.dentry, &[layout.dentry_inode, names.inode_link_text])
        {
            return Ok(self.kernel.string(text, 512));
        }
        let text = self.look_up(link, b"").ok().and_then(paths::read_link);
        text.ok_or_else(|| Lost::UnreadLink(self.census.mounts.path_of(link).printable()))
    }

    /// Names `name` in the directory at `from`, or with no name, that place itself.
    fn look_up(&mut self, from: Location, name: &[u8]) -> Result<OwnedFd, Lost> {
        let path = self.census.mounts.path_of(from).whole();
        let mut path = path
            .filter(|_| self.may_look_up_in(from.mount))
            .ok_or(Lost::NotLookedUp)?;
        if !name.is_empty() {
            path.extend([b"/", name].concat());
        }
        let found = paths::open_name(self.sources.root, path);
        found.map_err(|_| Lost::NotLookedUp)?.ok_or(Lost::Missing)
    }

    fn may_look_up_in(&mut self, mount: Address) -> bool {
        let has_users = self
            .count_users(&[mount])
            .is_some_and(|counts| counts != [0]);
        references::of_loop_devices(self.kernel, self.sources.sysfs, &mut self.bdevs);
        let (census, table) = (&self.census, &self.census.mounts);
        let is_local = |(at, found): (Address, &Mount)| {
            let Some(superblock) = self
                .superblocks
                .get(found.filesystem)
                .filter(|it| !it.is_remote())
            else {
                return false;
            };
            let mut devices = self.devices_of(found.filesystem);
            (census.is_at_root(at)
                || superblock.is_on_device()
                || [magic::TMPFS, magic::SYSFS, magic::ZFS].contains(&superblock.magic))
                && devices.all(|it| health::is_sure_to_answer(self.sources, &self.bdevs, &it.info))
        };
        census
            .namespace_of(mount)
            .is_some_and(|(id, _)| id == self.init_namespace)
            && (has_users || !table.children_of(mount).is_empty())
            && table.lineage(mount).all(is_local)
    }
}

//! Who uses a mount, a file or what is below a directory, held against the kernel's own count.

use rustc_hash::FxHashSet;
use tracer_model::Gap;
use tracer_model::census::{Location, Mount, Referrer, Target};
use tracer_model::propagation::Reach;

use super::kernel_users::Served;
use super::mounts::LoadMounts;
use super::references::{self, WantedFile};
use super::superblocks::magic;
use super::walk::Walk;
use crate::kernel::Address;

/// The most mounts below one path whose users are looked for, and the most filesystems.
const MAX_MOUNTS: usize = 4096;
const MAX_FILESYSTEMS: usize = 256;
/// An open file of an overlay can take a reference for each layer too, and one of FUSE for a file
/// that it passes through to. See `backing_file_open` in
/// <https://github.com/torvalds/linux/blob/v6.12/fs/backing-file.c>.
const MAX_PER_STACKED_FILE: u32 = 3;

impl Walk<'_> {
    /// All that is in the way of unmounting these mounts, and those below them.
    pub(super) fn examine_tree(&mut self, tops: Vec<Address>) {
        self.context.load_descendants(tops.clone());
        let table = &self.context.census.mounts;
        let mut mounts = table.with_descendants(tops);
        if mounts.len() > MAX_MOUNTS {
            self.context.kernel.note(Gap::TooManyMounts);
            mounts.truncate(MAX_MOUNTS);
        }
        // One that is broken cannot be unmounted in the usual way, and a volume may be at risk.
        let filesystems = mounts
            .iter()
            .filter_map(|&it| self.context.superblocks.get(table.get(it)?.filesystem));
        let storage = filesystems.filter(|it| it.is_remote() || it.is_on_device());
        self.visit_in_passing(storage.map(|it| it.address).collect());
        if !self.examine(&mounts, true) && self.context.scope.has_users() {
            self.context.kernel.note(Gap::MountCount);
        }
    }

    /// What covers the path of these mounts, and the servers that a look-up of it would ask.
    pub(super) fn examine_way_to(&mut self, mounts: &[Address]) {
        self.context.load_covers(mounts);
        let above = mounts
            .iter()
            .flat_map(|&it| self.context.census.mounts.lineage(it).skip(1));
        let above = above.filter_map(|(_, it)| self.context.superblocks.get(it.filesystem));
        self.visit_in_passing(
            above
                .filter(|it| it.is_remote())
                .map(|it| it.address)
                .collect(),
        );
    }

    /// Takes in filesystems that a path only touches, so without the users of their other mounts.
    pub(super) fn visit_in_passing(&mut self, filesystems: Vec<Address>) {
        let mut seen = FxHashSet::default();
        for filesystem in filesystems
            .into_iter()
            .filter(|&it| seen.insert(it))
            .take(MAX_FILESYSTEMS)
        {
            self.in_passing.insert(filesystem);
            self.visit_filesystem(filesystem);
        }
        if seen.len() >= MAX_FILESYSTEMS {
            self.context.kernel.note(Gap::TooManyMounts);
        }
        self.follow();
    }

    /// Records the users of these mounts and of the copies that their unmounts would reach. Returns
    /// whether the kernel's counts could be read.
    pub(super) fn examine(&mut self, mounts: &[Address], count_copies: bool) -> bool {
        let was_unknown = std::mem::take(&mut self.context.census.covers_unknown);
        let neighbours = self.context.load_neighbours(mounts);
        if std::mem::replace(&mut self.context.census.covers_unknown, was_unknown) {
            self.context.kernel.note(Gap::ChildMounts);
        }
        let reached = Reach::new(&self.context.census.mounts, neighbours).reached_by(mounts);
        let copies: Vec<_> = reached.into_iter().map(|(_, copy)| copy).collect();
        let counted = [
            mounts,
            &copies[..if count_copies { copies.len() } else { 0 }],
        ]
        .concat();
        let counts = self.context.count_users(&counted);
        let mut counts = counts.map(Vec::into_iter);
        let mut busy_copies = Vec::new();
        self.expect_users_of(&[mounts, &copies].concat());
        for (index, &mount) in mounts.iter().chain(&copies).enumerate() {
            self.record(Target::Mount(mount), true);
            let count = counts.as_mut().and_then(Iterator::next).unwrap_or(0);
            let is_copy = index >= mounts.len();
            if !is_copy || count > 0 || self.context.census.explained_users(mount) > 0 {
                self.reconcile(mount, count);
                busy_copies.extend(is_copy.then_some(mount));
            }
        }
        self.context.load_descendants(busy_copies);
        counts.is_some()
    }

    /// Where the kernel counts more users than were found, looks for them inside the kernel.
    fn reconcile(&mut self, mount: Address, mut count: u32) {
        let census = &mut self.context.census;
        let (found, filesystem) = (
            census.explained_users(mount),
            census.mounts.get(mount).map(|it| it.filesystem),
        );
        let magic = self
            .context
            .superblocks
            .magic_of(filesystem.unwrap_or_default());
        if [magic::OVERLAY, magic::FUSE].contains(&magic)
            && count <= found.saturating_mul(MAX_PER_STACKED_FILE)
        {
            count = count.min(found);
        }
        census.examined.insert(mount, count);
        let is_rough = census.has_counted_references(Target::Mount(mount));
        let found = if is_rough { 1 } else { found };
        if count <= found {
            return;
        }
        let served = self
            .served()
            .iter()
            .filter(|it| it.path.is_some_and(|path| path.mount == mount));
        let mut users: Vec<_> = served.map(Served::reference).collect();
        if count - found > users.len().try_into().unwrap_or(u32::MAX) {
            users.extend(self.exports_of(mount).unwrap_or_default());
        }
        self.context
            .census
            .add_references(Target::Mount(mount), users);
    }

    pub(super) fn examine_directory(&mut self, directory: Location) {
        let all = self.context.all_mounts();
        self.context
            .census
            .mounts
            .load_children(self.context.kernel, &[directory.mount]);
        let (census, table) = (&self.context.census, &self.context.census.mounts);
        let tops: Vec<_> = table.children_below(directory).collect();
        // A copy can be left in any filesystem that the node has below it, but for a container's own.
        let below = table
            .with_descendants(tops.clone())
            .into_iter()
            .filter_map(|it| table.get(it));
        let place = |it: &Mount| (it.filesystem, it.mountpoint);
        let listed: FxHashSet<_> = below.clone().map(place).collect();
        let below =
            below.filter(|it| self.context.superblocks.magic_of(it.filesystem) != magic::OVERLAY);
        let roots: FxHashSet<_> = below.map(|it| it.root).collect();
        let nodes = census
            .node
            .mounts
            .values()
            .flatten()
            .filter_map(|&it| table.get(it));
        let nodes: FxHashSet<_> = nodes.map(place).collect();
        let left = all.into_iter().filter(|it| {
            let place = (it.filesystem, it.mountpoint);
            // The node can have a mount in the directory itself by way of a bind elsewhere.
            let has_it =
                |at| at == directory.dentry || roots.contains(&at) && !nodes.contains(&place);
            !listed.contains(&place) && table.directories(it.mountpoint).any(has_it)
        });
        let mut left: Vec<_> = left.map(|it| it.mount).collect();
        self.context.load_mounts(&left);
        let (census, table) = (&self.context.census, &self.context.census.mounts);
        left.retain(|&mount| {
            census.is_attached(mount)
                && !census.is_at_root(mount)
                && table
                    .get(mount)
                    .is_some_and(|it| !census.is_container_root(it.parent))
        });
        let filesystems = left
            .iter()
            .filter_map(|&it| Some(table.get(it)?.filesystem))
            .collect();
        self.context
            .census
            .left_below
            .insert(directory.dentry, left);
        self.visit_in_passing(filesystems);
        self.examine_tree(tops);
    }

    /// Whoever has the file by any of its names, on any mount.
    pub(super) fn examine_file(&mut self, file: Location) -> Option<()> {
        let (kernel, layout) = (self.context.kernel, &self.context.kernel.layout);
        let filesystem = self.context.census.mounts.get(file.mount)?.filesystem;
        self.visit_in_passing(vec![filesystem]);
        let mut all: Vec<_> = self.served().iter().map(Served::reference).collect();
        for mount in self
            .context
            .census
            .filesystems
            .get(&filesystem)?
            .mounts
            .clone()
        {
            let target = Target::Mount(mount);
            let recorded = self.context.census.references_to(target).iter();
            all.extend(
                recorded
                    .filter(|it| !matches!(it.referrer, Referrer::Task(..)))
                    .cloned(),
            );
            all.extend(self.known.get(&target).into_iter().flatten().cloned());
        }
        let dentries: Vec<_> = all
            .iter()
            .map(|it| it.path.map(|path| path.dentry).unwrap_or_default())
            .collect();
        let inode = kernel.pointer(file.dentry, &[layout.dentry_inode])?;
        let users = all
            .into_iter()
            .zip(kernel.pointers(&dentries, layout.dentry_inode));
        let mut users: Vec<_> = users
            .filter(|&(_, own)| own == inode)
            .map(|(user, _)| user)
            .collect();
        users.extend(self.take_users_of_file(WantedFile {
            dentry: file.dentry,
            inode,
            filesystem,
        }));
        let mount_point = self.context.census.mounts.path(file.mount).printable();
        users.extend(references::quota_files(kernel, file, &mount_point).unwrap_or_default());
        (self.context.census).add_references(Target::File(file.dentry), users);
        Some(())
    }
}

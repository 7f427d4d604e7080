//! Filling a [`MountTable`] from the kernel, a generation at a time.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use tracer_model::census::{Attachment, Dentry, Location, Mount, MountTable};
use tracer_model::{Gap, MountId, RawPath};

use super::superblocks::mounts_of;
use crate::kernel::{Address, Kernel, Pointer};

/// `MNT_NS_INTERNAL`, which is `ERR_PTR(-EINVAL)`:
/// <https://github.com/torvalds/linux/blob/v6.12/fs/mount.h>.
const INTERNAL: Address = Address(22_u64.wrapping_neg());
const NAME_MAX: usize = 255;
const STORM_DEPTH: usize = 256;

/// What a mount's `mnt_ns` says.
pub(super) fn attachment(namespace: Address) -> Attachment {
    match namespace {
        Address::NULL => Attachment::Detached,
        INTERNAL => Attachment::Internal,
        _ => Attachment::Namespace(namespace),
    }
}

/// Each plausible address once, unless it is `known`.
fn unknown(
    addresses: impl IntoIterator<Item = Address>,
    known: impl Fn(&Address) -> bool,
) -> Vec<Address> {
    let mut seen = FxHashSet::default();
    addresses
        .into_iter()
        .filter(|at| at.is_plausible() && !known(at) && seen.insert(*at))
        .collect()
}

pub(super) trait LoadMounts {
    /// Reads these mounts, their ancestors and masters, and the directories that name them all.
    fn load(&mut self, kernel: &Kernel, mounts: &[Address]);

    /// Notes which mounts are attached to these, and returns them.
    fn list_children(&mut self, kernel: &Kernel, parents: &[Address]) -> Vec<Address>;

    /// The same, and reads them.
    fn load_children(&mut self, kernel: &Kernel, parents: &[Address]) -> Vec<Address>;

    /// Reads the whole tree under `root`, and returns its mounts, parents before children.
    fn load_tree(&mut self, kernel: &Kernel, root: Address) -> Vec<Address>;

    /// Reads these files or directories, and all above them.
    fn load_dentries(&mut self, kernel: &Kernel, dentries: impl IntoIterator<Item = Address>);
}

impl LoadMounts for MountTable {
    fn load(&mut self, kernel: &Kernel, mounts: &[Address]) {
        let layout = &kernel.layout;
        let members = [
            layout.mount_id,
            layout.mount_serial,
            layout.mount_superblock,
            layout.mount_root,
            layout.mount_parent,
            layout.mount_mountpoint,
            layout.mount_namespace,
            layout.mount_group,
            layout.mount_master,
            layout.mount_flags,
            layout.mount_children,
            layout.mount_children + 8,
        ];
        let mut wanted = unknown(mounts.iter().copied(), |mount| {
            self.mounts.contains_key(mount)
        });
        let mut dentries = FxHashSet::default();
        self.mounts.reserve(wanted.len());
        while !wanted.is_empty() {
            let mut relatives = Vec::new();
            for batch in wanted.chunks(4096) {
                for (&address, row) in batch.iter().zip(kernel.rows(batch, members)) {
                    let Some(
                        [
                            id,
                            serial,
                            filesystem,
                            root,
                            parent,
                            mountpoint,
                            namespace,
                            group,
                            master,
                            flags,
                            first,
                            last,
                        ],
                    ) = row
                    else {
                        continue;
                    };
                    let childless = first.address() == address.member(layout.mount_children);
                    let mount = Mount {
                        id: MountId(id.u32()),
                        serial: if layout.mount_serial == layout.mount_id {
                            id.u32().into()
                        } else {
                            serial.0
                        },
                        filesystem: filesystem.address(),
                        root: root.address(),
                        parent: parent.address(),
                        mountpoint: mountpoint.address(),
                        attachment: attachment(namespace.address()),
                        group: group.u32(),
                        master: master.address(),
                        flags: flags.u32(),
                        child_ends: (!childless).then(|| {
                            [first, last]
                                .map(|link| link.address().container(layout.mount_child_link))
                        }),
                    };
                    relatives.extend([mount.parent, mount.master]);
                    dentries.extend([mount.root, mount.mountpoint]);
                    self.mounts.insert(address, mount);
                }
            }
            wanted = unknown(relatives, |mount| self.mounts.contains_key(mount));
        }
        self.load_dentries(kernel, dentries);
    }

    fn list_children(&mut self, kernel: &Kernel, parents: &[Address]) -> Vec<Address> {
        let layout = &kernel.layout;
        let mut all = Vec::new();
        for &parent in parents {
            let Some([first, last]) = self.get(parent).and_then(|mount| mount.child_ends) else {
                continue;
            };
            all.extend_from_slice(self.children.entry(parent).or_insert_with(|| {
                if first == last {
                    return vec![first];
                }
                let children = kernel.list(
                    parent.member(layout.mount_children),
                    layout.mount_child_link,
                );
                children.unwrap_or_else(|_| {
                    kernel.note(Gap::ChildMounts);
                    // Its ends at least show that the list is not empty.
                    vec![first, last]
                })
            }));
        }
        all
    }

    fn load_children(&mut self, kernel: &Kernel, parents: &[Address]) -> Vec<Address> {
        let all = self.list_children(kernel, parents);
        self.load(kernel, &all);
        all
    }

    fn load_tree(&mut self, kernel: &Kernel, root: Address) -> Vec<Address> {
        self.load(kernel, &[root]);
        let (mut tree, mut generation) = (Vec::new(), vec![root]);
        let mut seen = FxHashSet::default();
        let mut depth = 0;
        while let Some(first) = generation.first().and_then(|&mount| self.get(mount)) {
            depth += 1;
            // A storm piles up thousands of one filesystem's mounts, which are quicker read at once.
            // If that fails, the walk below reads them one by one.
            if depth == STORM_DEPTH {
                self.load(
                    kernel,
                    &mounts_of(kernel, first.filesystem).unwrap_or_default(),
                );
            }
            let mut next = self.load_children(kernel, &generation);
            next.retain(|&child| self.get(child).is_some() && seen.insert(child));
            tree.append(&mut generation);
            generation = next;
        }
        tree
    }

    fn load_dentries(&mut self, kernel: &Kernel, dentries: impl IntoIterator<Item = Address>) {
        let layout = &kernel.layout;
        let members = [
            layout.dentry_parent,
            layout.dentry_name,
            layout.dentry_name_length,
            layout.dentry_hashed,
        ];
        let mut wanted = unknown(dentries, |dentry| self.dentries.contains_key(dentry));
        while !wanted.is_empty() {
            // A read past a name's end could leave its page, so each length is a batch of its own.
            let mut by_length: BTreeMap<usize, Vec<(Address, Address)>> = BTreeMap::new();
            let mut parents = Vec::new();
            for (&address, row) in wanted.iter().zip(kernel.rows(&wanted, members)) {
                let Some([parent, name, length, hashed]) = row else {
                    continue;
                };
                let parent = parent.address();
                let deleted = hashed.address() == Address::NULL && parent != address;
                self.dentries.insert(
                    address,
                    Dentry {
                        parent,
                        name: Box::default(),
                        deleted,
                    },
                );
                let length = (length.u32() as usize).min(NAME_MAX);
                by_length
                    .entry(length)
                    .or_default()
                    .push((address, name.address()));
                parents.push(parent);
            }
            for (length, names) in by_length.range(1..) {
                kernel.ranges(
                    names.iter().map(|&(_, name)| name),
                    *length,
                    |index, name| {
                        self.dentries
                            .entry(names[index].0)
                            .and_modify(|dentry| dentry.name = name.into());
                    },
                );
            }
            wanted = unknown(parents, |dentry| self.dentries.contains_key(dentry));
        }
    }
}

/// The path, from its namespace's root, of a directory given as a `vfsmount` and a `dentry`.
pub fn directory_path(kernel: &Kernel, [vfsmount, dentry]: [Address; 2]) -> RawPath {
    let mount = vfsmount.container(kernel.layout.mount_vfsmount);
    let mut table = MountTable::default();
    table.load(kernel, &[mount]);
    table.load_dentries(kernel, [dentry]);
    table.path_of(Location { mount, dentry })
}

/// Those of these mounts that are in no namespace, or whose memory is another's by now.
pub fn gone_mounts(kernel: &Kernel, known: &[(MountId, Address)]) -> Vec<MountId> {
    let addresses: Vec<_> = known.iter().map(|&(_, mount)| mount).collect();
    let members = [kernel.layout.mount_id, kernel.layout.mount_namespace];
    let all = known.iter().zip(kernel.rows(&addresses, members));
    let gone = all.filter(|&(&(id, _), row)| {
        row.is_some_and(|[now, namespace]| now.u32() != id.0 || !namespace.address().is_plausible())
    });
    gone.map(|(&(id, _), _)| id).collect()
}

//! Mount namespaces, and the binds of their files that keep them alive without a process.

use rustc_hash::FxHashMap;
use tracer_model::NamespaceInode;
use tracer_model::census::Namespace;

use super::superblocks::{Superblocks, magic, mounts_of};
use crate::kernel::{Address, Kernel, ListChanged, Pointer};

/// Adds those of `addresses` that are not yet in `namespaces`.
pub(super) fn load(
    kernel: &Kernel,
    namespaces: &mut FxHashMap<Address, Namespace>,
    addresses: impl IntoIterator<Item = Address>,
) {
    let layout = &kernel.layout;
    let wanted = addresses
        .into_iter()
        .filter(|at| at.is_plausible() && !namespaces.contains_key(at));
    let mut wanted: Vec<_> = wanted.collect();
    wanted.sort_unstable();
    wanted.dedup();
    let flag = layout
        .namespace_anonymous
        .unwrap_or(layout.namespace_serial);
    let members = [
        layout.namespace_inode,
        layout.namespace_serial,
        layout.namespace_root,
        layout.namespace_mounts,
        layout.namespace_changes,
        flag,
    ];
    for (&address, row) in wanted.iter().zip(kernel.rows(&wanted, members)) {
        let Some([inode, serial, root, mounts, changes, flag]) = row else {
            continue;
        };
        namespaces.insert(
            address,
            Namespace {
                inode: NamespaceInode(inode.u32()),
                serial: serial.0,
                anonymous: if layout.namespace_anonymous.is_some() {
                    flag.u8() != 0
                } else {
                    serial.0 == 0
                },
                root: root.address(),
                mount_count: mounts.u32(),
                changes: changes.0,
                ..Namespace::default()
            },
        );
    }
}

/// For each file of nsfs, the mount namespace that it stands for; null for one of another kind.
/// `sample` is any mount namespace.
pub(super) fn behind(kernel: &Kernel, dentries: &[Address], sample: Address) -> Vec<Address> {
    let layout = &kernel.layout;
    let common = kernel.pointers(
        &kernel.pointers(dentries, layout.dentry_inode),
        layout.inode_private,
    );
    let candidates: Vec<_> = common
        .iter()
        .map(|found| found.container(layout.namespace_common))
        .collect();
    keep_real(kernel, candidates, sample)
}

/// The candidates, with null in place of each that is no mount namespace.
pub(super) fn keep_real(
    kernel: &Kernel,
    candidates: Vec<Address>,
    sample: Address,
) -> Vec<Address> {
    let member = kernel.layout.namespace_operations;
    let expected = kernel.pointer(sample, &[member]);
    let operations = kernel.pointers(&candidates, member);
    let checked = candidates.into_iter().zip(operations);
    checked
        .map(|(candidate, found)| {
            if Some(found) == expected {
                candidate
            } else {
                Address::NULL
            }
        })
        .collect()
}

/// Each mount of a mount namespace's file, with that namespace.
pub(super) fn binds(
    kernel: &Kernel,
    superblocks: &Superblocks,
    sample: Address,
) -> Result<Vec<(Address, Address)>, ListChanged> {
    let Some(nsfs) = superblocks.of_kind(magic::NSFS).next() else {
        return Ok(Vec::new());
    };
    let mounts = mounts_of(kernel, nsfs)?;
    let pinned = behind(
        kernel,
        &kernel.pointers(&mounts, kernel.layout.mount_root),
        sample,
    );
    Ok(mounts
        .into_iter()
        .zip(pinned)
        .filter(|&(_, namespace)| namespace != Address::NULL)
        .collect())
}

//! Files that the kernel has been told to keep: interpreters, process accounting and quotas.

use std::sync::Arc;

use tracer_model::census::{KernelUser, Location, Reference, Referrer};
use tracer_model::{Printable, printable};

use crate::collect::census::superblocks::{Superblocks, magic};
use crate::kernel::{Address, Kernel, Pointer, Word};

const MAX_ENTRIES: usize = 1024;
/// How much of an entry of `binfmt_misc` is read.
const ENTRY_WORDS: usize = 16;
/// In the order of `s_dquot.files`.
const QUOTAS: [&str; 3] = ["user", "group", "project"];

/// `None` unless `file` is an open file.
fn by_file(kernel: &Kernel, user: KernelUser, file: Address) -> Option<Reference> {
    let layout = &kernel.layout;
    let members = [layout.file_vfsmount, layout.file_dentry, layout.file_inode];
    let [vfsmount, dentry, inode] = kernel.row(file, members)?.map(Word::address);
    let mount = vfsmount.container(layout.mount_vfsmount);
    (kernel.pointer(dentry, &[layout.dentry_inode]) == Some(inode)).then(|| {
        Reference::new(
            Referrer::Kernel(Arc::new(user)),
            file,
            Some(Location { mount, dentry }),
        )
    })
}

/// Those of the entries with the flag `F`.
///
/// Newer kernels keep a list of files in each. In older ones an entry's structure has no name in
/// BTF, and has one file, just after its own dentry: `Node` in
/// <https://github.com/torvalds/linux/blob/v6.12/fs/binfmt_misc.c>.
pub fn interpreters(kernel: &Kernel, superblocks: &Superblocks) -> Vec<Reference> {
    let layout = &kernel.layout;
    let roots = superblocks.of_kind(magic::BINFMT_MISC);
    let roots = roots.filter_map(|it| kernel.pointer(it, &[layout.superblock_root]));
    let roots = roots.filter_map(|root| Some((root, kernel.needs(&layout.groups.cached_names)?)));
    let entries = roots.flat_map(|(root, names)| {
        kernel
            .list_front(
                root.member(names.dentry_children),
                names.dentry_sibling,
                MAX_ENTRIES,
            )
            .0
    });
    let files_of = |dentry| {
        let (node, types) = (
            kernel.pointer(dentry, &[layout.dentry_inode, layout.inode_private])?,
            kernel.modules.binfmt_misc(),
        );
        let Some(list) = types.interpreters else {
            let words = kernel
                .array(node, ENTRY_WORDS)
                .into_iter()
                .map(Word::address);
            return Some(
                words
                    .skip_while(|&word| word != dentry)
                    .skip(1)
                    .take(1)
                    .collect(),
            );
        };
        let (all, _) = kernel.list_front(node.member(list), types.interpreter_link?, MAX_ENTRIES);
        Some(kernel.pointers(&all, types.interpreter_file?))
    };
    let files = entries.flat_map(|dentry| {
        files_of(dentry)
            .into_iter()
            .flatten()
            .map(move |file| (dentry, file))
    });
    let interpreters = files.filter_map(|(dentry, file)| {
        let entry = printable(kernel.string(kernel.pointer(dentry, &[layout.dentry_name])?, 255));
        by_file(kernel, KernelUser::BinfmtMisc { entry }, file)
    });
    interpreters.collect()
}

/// Accounting has a mount of its own, and pins the filesystem with it: `acct_on` in
/// <https://github.com/torvalds/linux/blob/v6.12/kernel/acct.c>.
pub fn accounting(kernel: &Kernel, filesystem: Address) -> Option<Vec<Reference>> {
    let layout = kernel.needs(&kernel.layout.groups.accounting)?;
    let (pins, _) = kernel.list_front(
        filesystem.member(layout.superblock_pins),
        layout.pin_link,
        MAX_ENTRIES,
    );
    let files = kernel.pointers(&pins, layout.accounting_file).into_iter();
    Some(
        files
            .filter_map(|file| by_file(kernel, KernelUser::Acct, file))
            .collect(),
    )
}

/// The quotas that are kept in the file at `path`, whose mount is at `mount_point`.
pub fn quota_files(
    kernel: &Kernel,
    path: Location,
    mount_point: &Printable,
) -> Option<Vec<Reference>> {
    let layout = &kernel.layout;
    let quotas = kernel.needs(&layout.groups.quotas)?;
    let [inode, filesystem] =
        kernel.row(path.dentry, [layout.dentry_inode, layout.dentry_superblock])?;
    let files = kernel.array(
        filesystem.address().member(quotas.superblock_quota_files),
        QUOTAS.len(),
    );
    let kinds = files
        .into_iter()
        .zip(QUOTAS)
        .filter(|&(file, _)| file == inode);
    let users = kinds.map(|(_, of)| KernelUser::Quota {
        of: of.into(),
        mount_point: mount_point.clone(),
    });
    Some(
        users
            .map(|user| Reference::new(Referrer::Kernel(Arc::new(user)), path.dentry, Some(path)))
            .collect(),
    )
}

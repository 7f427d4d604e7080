//! The kernel's layout, in the form that the probes take it.

use tracer_ebpf::settings::Settings;

use super::{Kernel, Options};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Global(Settings);

// SAFETY: `Settings` is `repr(C)` and all `u32`, so it has no padding and no invalid value.
unsafe impl aya::Pod for Global {}

pub(super) fn of(kernel: &Kernel, options: Options, verbose: bool) -> Global {
    let (layout, groups) = (&kernel.layout, &kernel.layout.groups);
    // A hook is not attached without the group that it needs.
    let commands = groups.commands.get().copied().unwrap_or_default();
    let cgroups = groups.cgroups.get().copied().unwrap_or_default();
    let contexts = groups.mount_contexts.get().copied().unwrap_or_default();
    let (node_level, node_inode) = kernel
        .nested
        .map_or((0, 0), |node| (node.level, node.inode));
    Global(Settings {
        verbose: verbose.into(),
        paths: options.paths.into(),
        all_filesystems: options.all_filesystems.into(),
        all_storage: options.all_storage.into(),
        proving: options.proving.into(),
        node_level,
        node_inode,
        pid_node_namespace: kernel.upid(node_level) + layout.upid_namespace,
        pid_node_number: kernel.upid(node_level) + layout.upid_number,
        pid_level: layout.pid_level,
        pid_namespace_inode: layout.pid_namespace_inode,
        task_leader: layout.task_leader,
        task_pid: layout.task_pid,
        task_tid: layout.task_tid,
        task_cgroups: layout.task_cgroups,
        task_cred: layout.task_cred,
        task_exec_id: commands.task_exec_id,
        task_exec_extension: (layout.extended_exec_id.and(layout.task_extension)).unwrap_or(0),
        task_exit_code: commands.task_exit_code,
        task_fs: layout.task_fs,
        task_mm: layout.task_mm,
        task_parent: commands.task_parent,
        task_tgid: layout.task_tgid,
        cred_capabilities: layout.cred_capabilities,
        cred_user_namespace: layout.cred_user_namespace,
        user_namespace_level: layout.user_namespace_level,
        mm_arg_start: commands.mm_arg_start,
        mm_arg_end: commands.mm_arg_end,
        fs_root: layout.fs_root,
        fs_cwd: layout.fs_cwd,
        binprm_filename: commands.binprm_filename,
        binprm_interpreter: commands.binprm_interpreter,
        cgroups_links: cgroups.cgroups_links,
        cgroup_link_cgroup: cgroups.cgroup_link_cgroup,
        cgroup_link_link: cgroups.cgroup_link_link,
        cgroup_node: cgroups.cgroup_node,
        kernfs_name: cgroups.kernfs_name,
        kernfs_parent: cgroups.kernfs_parent,
        namespace_inode: layout.namespace_inode,
        namespace_mounts: layout.namespace_mounts,
        namespace_references: layout.namespace_references,
        namespace_serial: layout.namespace_serial,
        mount_children: layout.mount_children,
        mount_group: layout.mount_group,
        mount_id: layout.mount_id,
        mount_mountpoint: layout.mount_mountpoint,
        mount_namespace: layout.mount_namespace,
        mount_parent: layout.mount_parent,
        mount_root: layout.mount_root,
        mount_superblock: layout.mount_superblock,
        mount_vfsmount: layout.mount_vfsmount,
        superblock_active: layout.superblock_active,
        superblock_device: layout.superblock_device,
        superblock_flags: layout.superblock_flags,
        superblock_magic: layout.superblock_magic,
        superblock_mounts: layout.superblock_mounts,
        superblock_name: layout.superblock_name,
        superblock_type: layout.superblock_type,
        fs_type_flags: layout.fs_type_flags,
        fs_context_root: contexts.fs_context_root,
        fs_context_source: contexts.fs_context_source,
        fs_context_type: contexts.fs_context_type,
        dentry_name: layout.dentry_name,
        dentry_name_length: layout.dentry_name_length,
        dentry_parent: layout.dentry_parent,
        dentry_superblock: layout.dentry_superblock,
        inode_rdev: layout.inode_rdev,
        bdev_device: layout.bdev_device,
        disk_major: layout.disk_major,
        disk_minor: layout.disk_minor,
    })
}

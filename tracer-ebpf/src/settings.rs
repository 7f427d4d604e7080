//! What the agent tells the probes before it loads them.
//!
//! rustc emits no CO-RE relocations, so the field offsets of the running kernel arrive this way.

/// On a node that is a container, a task outside it has this added to its id. No process has such
/// an id, so no signal can go astray.
pub const OUTSIDE_NODE: u32 = 1_000_000_000;

/// The value of the `SETTINGS` global. The verifier knows each field as a constant.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    /// Nonzero to log through `aya-log`.
    pub verbose: u32,
    /// Nonzero to send the path of each mount and unmount, which only `trace` shows.
    pub paths: u32,
    /// Nonzero to report filesystems that are on no block device too, which only `trace` can ask for.
    pub all_filesystems: u32,
    /// Nonzero to report those of them that are [storage](crate::magic::is_storage), as the agent asks.
    pub all_storage: u32,
    /// Nonzero to mark each hook that runs, as `doctor` asks.
    pub proving: u32,

    /// How deep the node's pid namespace is. The rest of these matter only if that is not zero.
    pub node_level: u32,
    pub node_inode: u32,
    /// Where a `struct pid` has the namespace and the number of that level.
    pub pid_node_namespace: u32,
    pub pid_node_number: u32,
    pub pid_level: u32,
    pub pid_namespace_inode: u32,
    pub task_leader: u32,
    pub task_pid: u32,
    pub task_tid: u32,

    pub task_cgroups: u32,
    pub task_cred: u32,
    pub task_exec_id: u32,
    /// The pointer to the structure that has `task_exec_id`, or zero if the task itself has it.
    pub task_exec_extension: u32,
    pub task_exit_code: u32,
    pub task_fs: u32,
    pub task_mm: u32,
    pub task_parent: u32,
    pub task_tgid: u32,
    pub cred_capabilities: u32,
    pub cred_user_namespace: u32,
    pub user_namespace_level: u32,
    pub mm_arg_start: u32,
    pub mm_arg_end: u32,
    pub fs_root: u32,
    pub fs_cwd: u32,
    pub binprm_filename: u32,
    pub binprm_interpreter: u32,
    /// Zero if cgroups cannot be read.
    pub cgroups_links: u32,
    pub cgroup_link_cgroup: u32,
    pub cgroup_link_link: u32,
    pub cgroup_node: u32,
    pub kernfs_name: u32,
    pub kernfs_parent: u32,
    pub namespace_inode: u32,
    pub namespace_mounts: u32,
    pub namespace_references: u32,
    pub namespace_serial: u32,
    pub mount_children: u32,
    pub mount_group: u32,
    pub mount_id: u32,
    pub mount_mountpoint: u32,
    pub mount_namespace: u32,
    pub mount_parent: u32,
    pub mount_root: u32,
    pub mount_superblock: u32,
    pub mount_vfsmount: u32,
    pub superblock_active: u32,
    pub superblock_device: u32,
    pub superblock_flags: u32,
    pub superblock_magic: u32,
    pub superblock_mounts: u32,
    pub superblock_name: u32,
    pub superblock_type: u32,
    pub fs_type_flags: u32,
    pub fs_context_root: u32,
    pub fs_context_source: u32,
    pub fs_context_type: u32,
    pub dentry_name: u32,
    pub dentry_name_length: u32,
    pub dentry_parent: u32,
    pub dentry_superblock: u32,
    pub inode_rdev: u32,
    pub bdev_device: u32,
    pub disk_major: u32,
    pub disk_minor: u32,
}

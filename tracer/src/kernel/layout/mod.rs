//! Where this kernel keeps each member that busymount reads.
//!
//! Every choice rests on what BTF contains, never on a version number: distributions backport. A
//! member is written `name: SIZES = "PATHS"`, and counts only if its size in bytes is as given.

pub mod groups;

use self::groups::Groups;
use super::Error;

/// A source of the members of structures.
pub trait Types {
    /// `struct`, `struct.member` or `struct.member.member`.
    fn member(&self, path: &str) -> Option<Member>;

    fn offset(&self, path: &str) -> Option<u32> {
        Some(self.member(path)?.offset)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    pub offset: u32,
    /// Zero for a bit field. `None` if any will do, as in made-up structures.
    pub size: Option<u32>,
}

/// The offset of the first of `a.b|a.c` that exists and has a size that `fits`.
pub(super) fn first(types: &dyn Types, paths: &str, fits: fn(u32) -> bool) -> Option<u32> {
    let mut members = paths.split('|').filter_map(|path| types.member(path));
    Some(members.find(|member| member.size.is_none_or(fits))?.offset)
}

/// `first` for `SIZES = "PATHS"`.
macro_rules! find {
    ($types:expr, $sizes:pat = $paths:literal) => {
        $crate::kernel::layout::first($types, $paths, |size| matches!((size,), ($sizes,)))
    };
}
pub(super) use find;

/// The two-word structures, which the probes and the census read whole.
const PAIRS: [(&str, u32); 4] = [
    ("list_head.next", 0),
    ("list_head.prev", 8),
    ("path.mnt", 0),
    ("path.dentry", 8),
];

macro_rules! layout {
    (core { $($name:ident: $sizes:pat = $paths:literal,)* }
     variants { $($(#[$doc:meta])* $variant:ident: $its_sizes:pat = $its_paths:literal,)* }) => {
        /// The core, without which nothing can be said; the members that tell one kind of kernel
        /// from another, or add a detail; and the groups.
        #[derive(Clone, Debug)]
        pub struct Layout {
            $(pub $name: u32,)*
            $($(#[$doc])* pub $variant: Option<u32>,)*
            pub upid_size: u32,
            pub groups: Groups,
        }

        impl Layout {
            pub fn resolve(types: &dyn Types) -> Result<Self, Error> {
                let moved = PAIRS.iter().find(|(path, at)| types.offset(path) != Some(*at));
                if let Some((path, _)) = moved {
                    return Err(Error::MissingMember(path));
                }
                let upid = types.member("upid").ok_or(Error::MissingMember("upid"))?;
                Ok(Self {
                    $($name: find!(types, $sizes = $paths).ok_or(Error::MissingMember($paths))?,)*
                    $($variant: find!(types, $its_sizes = $its_paths),)*
                    upid_size: upid.size.unwrap_or_default(),
                    groups: Groups::resolve(types),
                })
            }
        }
    };
}

layout! {
    core {
        task_cgroups: 8 = "task_struct.cgroups",
        task_command: 16.. = "task_struct.comm",
        task_cred: 8 = "task_struct.cred",
        task_files: 8 = "task_struct.files",
        task_fs: 8 = "task_struct.fs",
        task_leader: 8 = "task_struct.group_leader",
        task_link: 16 = "task_struct.tasks",
        task_mm: 8 = "task_struct.mm",
        task_nsproxy: 8 = "task_struct.nsproxy",
        task_pid: 8 = "task_struct.thread_pid",
        task_signal: 8 = "task_struct.signal",
        task_tgid: 4 = "task_struct.tgid",
        task_thread_link: 16 = "task_struct.thread_node",
        task_tid: 4 = "task_struct.pid",
        signal_threads: 16 = "signal_struct.thread_head",
        signal_thread_count: 4 = "signal_struct.nr_threads",
        pid_level: 4 = "pid.level",
        pid_numbers: _ = "pid.numbers",
        upid_namespace: 8 = "upid.ns",
        upid_number: 4 = "upid.nr",
        pid_namespace_inode: 4 = "pid_namespace.ns.inum",
        cred_capabilities: 8 = "cred.cap_effective",
        cred_uid: 4 = "cred.uid",
        cred_user_namespace: 8 = "cred.user_ns",
        user_namespace_level: 4 = "user_namespace.level",
        nsproxy_namespace: 8 = "nsproxy.mnt_ns",
        fs_cwd: 16 = "fs_struct.pwd",
        fs_root: 16 = "fs_struct.root",
        files_table: 8 = "files_struct.fdt",
        fd_table_files: 8 = "fdtable.fd",
        fd_table_size: 4 = "fdtable.max_fds",
        mm_executable: 8 = "mm_struct.exe_file",

        namespace_common: _ = "mnt_namespace.ns",
        namespace_changes: 8 = "mnt_namespace.event",
        namespace_inode: 4 = "mnt_namespace.ns.inum",
        namespace_mounts: 4 = "mnt_namespace.nr_mounts|mnt_namespace.mounts",
        namespace_operations: 8 = "mnt_namespace.ns.ops",
        // RHEL 8 has the first two, and counts in the first.
        namespace_references: 4 = "mnt_namespace.count|mnt_namespace.ns.count|mnt_namespace.ns.__ns_ref",
        namespace_root: 8 = "mnt_namespace.root",
        namespace_serial: 8 = "mnt_namespace.seq|mnt_namespace.ns.ns_id",

        mount_child_link: 16 = "mount.mnt_child",
        mount_children: 16 = "mount.mnt_mounts",
        mount_flags: 4 = "mount.mnt.mnt_flags",
        mount_group: 4 = "mount.mnt_group_id",
        mount_id: 4 = "mount.mnt_id",
        mount_master: 8 = "mount.mnt_master",
        mount_mountpoint: 8 = "mount.mnt_mountpoint",
        mount_namespace: 8 = "mount.mnt_ns",
        mount_parent: 8 = "mount.mnt_parent",
        mount_root: 8 = "mount.mnt.mnt_root",
        mount_serial: 4 | 8 = "mount.mnt_id_unique|mount.mnt_id",
        mount_source: 8 = "mount.mnt_devname",
        mount_superblock: 8 = "mount.mnt.mnt_sb",
        mount_superblock_link: 8 | 16 = "mount.mnt_instance|mount.mnt_next_for_sb",
        mount_vfsmount: _ = "mount.mnt",

        superblock_active: 4 = "super_block.s_active",
        superblock_bdev: 8 = "super_block.s_bdev",
        superblock_device: 4 = "super_block.s_dev",
        superblock_flags: 8 = "super_block.s_flags",
        superblock_frozen: 2 | 4 = "super_block.s_writers.frozen",
        superblock_info: 8 = "super_block.s_fs_info",
        superblock_inodes: 16 = "super_block.s_inodes",
        superblock_link: 16 = "super_block.s_list",
        superblock_magic: 8 = "super_block.s_magic",
        superblock_mounts: 8 | 16 = "super_block.s_mounts",
        superblock_name: 32.. = "super_block.s_id",
        superblock_root: 8 = "super_block.s_root",
        superblock_type: 8 = "super_block.s_type",
        fs_type_flags: 4 = "file_system_type.fs_flags",
        fs_type_name: 8 = "file_system_type.name",

        dentry_hashed: 8 = "dentry.d_hash.pprev",
        dentry_inode: 8 = "dentry.d_inode",
        dentry_name: 8 = "dentry.d_name.name",
        dentry_name_length: 4 = "dentry.d_name.len",
        dentry_parent: 8 = "dentry.d_parent",
        dentry_superblock: 8 = "dentry.d_sb",
        inode_data: _ = "inode.i_data",
        inode_flags: 4 = "inode.i_flags",
        inode_hashed: 8 = "inode.i_hash.pprev",
        inode_link: 16 = "inode.i_sb_list",
        inode_links: 4 = "inode.i_nlink",
        inode_mode: 2 = "inode.i_mode",
        inode_number: 8 = "inode.i_ino",
        inode_private: 8 = "inode.i_private",
        inode_rdev: 4 = "inode.i_rdev",
        file_dentry: 8 = "file.f_path.dentry",
        file_inode: 8 = "file.f_inode",
        file_mapping: 8 = "file.f_mapping",
        file_mode: 4 = "file.f_mode",
        file_private: 8 = "file.private_data",
        file_vfsmount: 8 = "file.f_path.mnt",

        bdev_device: 4 = "block_device.bd_dev",
        bdev_disk: 8 = "block_device.bd_disk",
        bdev_holder: 8 = "block_device.bd_holder",
        bdev_inode: _ = "bdev_inode.vfs_inode",
        bdev_openers: 4 = "block_device.bd_openers",
        disk_major: 4 = "gendisk.major",
        disk_minor: 4 = "gendisk.first_minor",
        disk_private: 8 = "gendisk.private_data",
    }
    variants {
        /// Absent where a superblock's mounts are a chain ended by null (6.18).
        mount_instance: 16 = "mount.mnt_instance",
        /// Where absent, a serial of zero marks the namespace of a detached tree.
        namespace_anonymous: 1 = "mnt_namespace.is_anon",
        /// Present where a mount takes no reference on its parent (6.17).
        mount_cover: 8 = "mount.overmount",
        /// Mappings are a list before 6.1, and a maple tree since.
        mm_areas: 8 = "mm_struct.mmap",
        area_next: 8 = "vm_area_struct.vm_next",
        mm_tree: 8 = "mm_struct.mm_mt.ma_root",
        /// The overlay's own path, behind a mapping of a file in one of its layers.
        backing_file_path: 16 = "backing_file.user_path",
        /// Present where a disk has its first partition inside it (before 5.11).
        disk_kobject: _ = "gendisk.part0.__dev.kobj",
        kernfs_private: 8 = "kernfs_node.priv",
        swap_bdev: 8 = "swap_info_struct.bdev",
        /// Present where a ring's table holds nodes, not files (6.13).
        ring_node_file: 8 = "io_rsrc_node.file_ptr",
        task_io_uring: 8 = "task_struct.io_uring",
        registered_rings: 128 = "io_uring_task.registered_rings",
        /// Present where the references that were dropped are counted apart.
        count_dropped: 4 = "mnt_pcp.mnt_puts",
        /// Either points to the first of those that wait for the lock, which are a ring.
        superblock_waiter: 8 | 16 = "super_block.s_umount.wait_list|super_block.s_umount.first_waiter",
        waiter_link: 16 = "rwsem_waiter.list",
        waiter_task: 8 = "rwsem_waiter.task",
        waiter_type: 4 = "rwsem_waiter.type",
        /// Present under `PREEMPT_RT`, where the lock is a mutex and a count of readers.
        superblock_readers: 4 = "super_block.s_umount.rwbase.readers",
        superblock_subtype: 8 = "super_block.s_subtype",
        superblock_uuid: 16 = "super_block.s_uuid",
        task_started: 8 = "task_struct.start_boottime|task_struct.real_start_time",
        /// RHEL 8 keeps its ABI by putting members that have grown behind a pointer.
        task_extension: 8 = "task_struct.task_struct_rh",
        extended_exec_id: 8 = "task_struct_rh.self_exec_id",
        task_state: 4 | 8 = "task_struct.__state|task_struct.state",
    }
}

//! Where this kernel keeps each member that busymount reads.
//!
//! Every choice rests on what BTF contains, never on a version number: distributions backport.

use super::Error;

/// A source of member offsets.
pub trait Types {
    /// The byte offset of `struct.member` or `struct.member.member`.
    fn offset(&self, path: &str) -> Option<u32>;
}

/// The offset of the first of `a.b|a.c` that exists.
pub(super) fn first(types: &dyn Types, paths: &str) -> Option<u32> {
    paths.split('|').find_map(|path| types.offset(path))
}

macro_rules! layout {
    (required { $($name:ident = $paths:literal,)* }
     optional { $($(#[$doc:meta])* $optional:ident = $optional_paths:literal,)* }) => {
        #[derive(Clone, Debug)]
        pub struct Layout {
            $(pub $name: u32,)*
            $($(#[$doc])* pub $optional: Option<u32>,)*
        }

        impl Layout {
            pub fn resolve(types: &dyn Types) -> Result<Self, Error> {
                Ok(Self {
                    $($name: first(types, $paths).ok_or(Error::MissingMember($paths))?,)*
                    $($optional: first(types, $optional_paths),)*
                })
            }
        }
    };
}

layout! {
    required {
        task_cgroups = "task_struct.cgroups",
        task_command = "task_struct.comm",
        task_cred = "task_struct.cred",
        task_exit_code = "task_struct.exit_code",
        task_files = "task_struct.files",
        task_fs = "task_struct.fs",
        task_leader = "task_struct.group_leader",
        task_link = "task_struct.tasks",
        task_mm = "task_struct.mm",
        task_nsproxy = "task_struct.nsproxy",
        task_parent = "task_struct.real_parent",
        task_pid = "task_struct.thread_pid",
        task_signal = "task_struct.signal",
        task_tgid = "task_struct.tgid",
        task_thread_link = "task_struct.thread_node",
        task_tid = "task_struct.pid",
        signal_threads = "signal_struct.thread_head",
        signal_thread_count = "signal_struct.nr_threads",
        pid_level = "pid.level",
        pid_numbers = "pid.numbers",
        cred_capabilities = "cred.cap_effective",
        cred_uid = "cred.uid",
        cred_user_namespace = "cred.user_ns",
        user_namespace_level = "user_namespace.level",
        nsproxy_namespace = "nsproxy.mnt_ns",
        fs_cwd = "fs_struct.pwd",
        fs_root = "fs_struct.root",
        files_table = "files_struct.fdt",
        fd_table_files = "fdtable.fd",
        fd_table_size = "fdtable.max_fds",
        mm_arg_end = "mm_struct.arg_end",
        mm_arg_start = "mm_struct.arg_start",
        mm_executable = "mm_struct.exe_file",
        area_file = "vm_area_struct.vm_file",
        area_mm = "vm_area_struct.vm_mm",
        binprm_filename = "linux_binprm.filename",
        binprm_interpreter = "linux_binprm.interp",

        cgroups_links = "css_set.cgrp_links",
        cgroups_unified = "css_set.dfl_cgrp",
        cgroup_link_cgroup = "cgrp_cset_link.cgrp",
        cgroup_link_link = "cgrp_cset_link.cgrp_link",
        cgroup_node = "cgroup.kn",
        kernfs_id = "kernfs_node.id",
        kernfs_name = "kernfs_node.name",
        kernfs_parent = "kernfs_node.parent|kernfs_node.__parent",

        namespace_common = "mnt_namespace.ns",
        namespace_changes = "mnt_namespace.event",
        namespace_inode = "mnt_namespace.ns.inum",
        namespace_mounts = "mnt_namespace.nr_mounts|mnt_namespace.mounts",
        namespace_operations = "mnt_namespace.ns.ops",
        namespace_references = "mnt_namespace.ns.__ns_ref|mnt_namespace.ns.count|mnt_namespace.count",
        namespace_root = "mnt_namespace.root",
        namespace_serial = "mnt_namespace.seq|mnt_namespace.ns.ns_id",

        mount_child_link = "mount.mnt_child",
        mount_children = "mount.mnt_mounts",
        mount_flags = "mount.mnt.mnt_flags",
        mount_group = "mount.mnt_group_id",
        mount_id = "mount.mnt_id",
        mount_master = "mount.mnt_master",
        mount_mountpoint = "mount.mnt_mountpoint",
        mount_mountpoint_link = "mount.mnt_mp_list",
        mount_mountpoint_record = "mount.mnt_mp",
        mount_namespace = "mount.mnt_ns",
        mount_parent = "mount.mnt_parent",
        mount_root = "mount.mnt.mnt_root",
        mount_serial = "mount.mnt_id_unique|mount.mnt_id",
        mount_source = "mount.mnt_devname",
        mount_superblock = "mount.mnt.mnt_sb",
        mount_superblock_link = "mount.mnt_instance|mount.mnt_next_for_sb",
        mount_vfsmount = "mount.mnt",
        mountpoint_mounts = "mountpoint.m_list",

        superblock_active = "super_block.s_active",
        superblock_bdev = "super_block.s_bdev",
        superblock_device = "super_block.s_dev",
        superblock_flags = "super_block.s_flags",
        superblock_frozen = "super_block.s_writers.frozen",
        superblock_info = "super_block.s_fs_info",
        superblock_inodes = "super_block.s_inodes",
        superblock_link = "super_block.s_list",
        superblock_locker = "super_block.s_umount.owner",
        superblock_magic = "super_block.s_magic",
        superblock_mounts = "super_block.s_mounts",
        superblock_name = "super_block.s_id",
        superblock_root = "super_block.s_root",
        superblock_type = "super_block.s_type",
        fs_type_flags = "file_system_type.fs_flags",
        fs_type_name = "file_system_type.name",
        fs_context_root = "fs_context.root",
        fs_context_source = "fs_context.source",
        fs_context_type = "fs_context.fs_type",

        dentry_alias = "dentry.d_u.d_alias|dentry.d_alias",
        dentry_children = "dentry.d_subdirs|dentry.d_children",
        dentry_sibling = "dentry.d_child|dentry.d_sib",
        dentry_hashed = "dentry.d_hash.pprev",
        dentry_inode = "dentry.d_inode",
        dentry_name = "dentry.d_name.name",
        dentry_name_length = "dentry.d_name.len",
        dentry_parent = "dentry.d_parent",
        dentry_superblock = "dentry.d_sb",
        inode_aliases = "inode.i_dentry",
        inode_data = "inode.i_data",
        inode_flags = "inode.i_flags",
        inode_hashed = "inode.i_hash.pprev",
        inode_link = "inode.i_sb_list",
        inode_link_text = "inode.i_link",
        inode_links = "inode.i_nlink",
        inode_mode = "inode.i_mode",
        inode_number = "inode.i_ino",
        inode_private = "inode.i_private",
        inode_rdev = "inode.i_rdev",
        file_dentry = "file.f_path.dentry",
        file_inode = "file.f_inode",
        file_mapping = "file.f_mapping",
        file_mode = "file.f_mode",
        file_private = "file.private_data",
        file_vfsmount = "file.f_path.mnt",
        seq_file_private = "seq_file.private",
        proc_mounts_namespace = "proc_mounts.ns",
        proc_mounts_root = "proc_mounts.root",

        bdev_device = "block_device.bd_dev",
        bdev_disk = "block_device.bd_disk",
        bdev_holder = "block_device.bd_holder",
        bdev_inode = "bdev_inode.vfs_inode",
        bdev_openers = "block_device.bd_openers",
        disk_major = "gendisk.major",
        disk_minor = "gendisk.first_minor",
        disk_private = "gendisk.private_data",

        socket_sock = "socket.sk",
        sock_family = "sock.__sk_common.skc_family",
        sock_queue = "sock.sk_receive_queue",
        sock_state = "sock.__sk_common.skc_state",
        message_control = "sk_buff.cb",
        message_sock = "sk_buff.sk",
        passed_count = "scm_fp_list.count",
        passed_files = "scm_fp_list.fp",
    }
    optional {
        /// Absent where a superblock's mounts are a chain ended by null (6.18).
        mount_instance = "mount.mnt_instance",
        /// Where absent, a serial of zero marks the namespace of a detached tree.
        namespace_anonymous = "mnt_namespace.is_anon",
        /// Mappings are a list before 6.1, and a maple tree since.
        mm_areas = "mm_struct.mmap",
        area_next = "vm_area_struct.vm_next",
        mm_tree = "mm_struct.mm_mt.ma_root",
        /// The overlay's own path, behind a mapping of a file in one of its layers.
        backing_file_path = "backing_file.user_path",
        unix_path = "unix_sock.path",
        unix_passed = "unix_skb_parms.fp",
        /// Present where a disk has its first partition inside it (before 5.11).
        disk_device = "gendisk.part0.__dev",
        kernfs_private = "kernfs_node.priv",
        swap_bdev = "swap_info_struct.bdev",
        ring_files = "io_ring_ctx.file_table.files|io_ring_ctx.file_table.data.nodes",
        ring_file_count = "io_ring_ctx.nr_user_files|io_ring_ctx.file_table.data.nr",
        /// Present where a ring's table holds nodes, not files (6.13).
        ring_node_file = "io_rsrc_node.file_ptr",
        nsproxy_uts = "nsproxy.uts_ns",
        uts_host_name = "uts_namespace.name.nodename",
        task_started = "task_struct.start_boottime",
        task_io_uring = "task_struct.io_uring",
        superblock_uuid = "super_block.s_uuid",
        /// Either points to the first of those that wait for the lock, which are a ring.
        superblock_waiter = "super_block.s_umount.wait_list|super_block.s_umount.first_waiter",
        waiter_link = "rwsem_waiter.list",
        waiter_task = "rwsem_waiter.task",
        waiter_type = "rwsem_waiter.type",
        cache_head = "address_space.i_pages.xa_head",
        node_shift = "xa_node.shift",
        node_slots = "xa_node.slots",
        node_marks = "xa_node.marks",
        registered_rings = "io_uring_task.registered_rings",

        mount_counts = "mount.mnt_pcp",
        count_taken = "mnt_pcp.mnt_count|mnt_pcp.mnt_gets",
        /// Present where the references that were dropped are counted apart.
        count_dropped = "mnt_pcp.mnt_puts",
        /// Present where a mount takes no reference on its parent (6.17).
        mount_cover = "mount.overmount",
        task_queue = "task_struct.se.cfs_rq",
        queue_processor = "cfs_rq.rq",
        processor_number = "rq.cpu",
        map_values = "bpf_array.pptrs",

        task_state = "task_struct.__state|task_struct.state",
        task_stack = "task_struct.stack",
        task_stack_pointer = "task_struct.thread.sp",
        task_last_ran = "task_struct.sched_info.last_arrival",
        wait_task = "wait_queue_entry.private",
        wait_link = "wait_queue_entry.entry",

        superblock_subtype = "super_block.s_subtype",
        superblock_quota_files = "super_block.s_dquot.files",
        superblock_pins = "super_block.s_pins",
        pin_link = "bsd_acct_struct.pin.s_list",
        accounting_file = "bsd_acct_struct.file",
    }
}

//! The members that serve one ability each. A kernel without them costs only that ability.

#![expect(
    clippy::struct_field_names,
    reason = "a member is named after the kernel's structure, here as in the core"
)]

use super::{Types, find};

#[derive(Clone, Debug)]
pub enum Group<T> {
    Present(T),
    /// The kernel was built without the feature, so there is nothing to miss.
    Absent,
    /// The kernel has the feature, and not this member in a form that is known.
    Unreadable(&'static str),
}

impl<T> Group<T> {
    pub fn get(&self) -> Option<&T> {
        match self {
            Self::Present(members) => Some(members),
            Self::Absent | Self::Unreadable(_) => None,
        }
    }
}

/// A group that this kernel's BTF does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unreadable {
    pub group: &'static str,
    pub member: &'static str,
    /// What goes unseen.
    pub lost: &'static str,
}

/// `with` marks a feature that a kernel may be built without, and names a structure of it.
macro_rules! groups {
    ($($group:ident: $name:ident $(with $feature:literal)? shows $lost:literal {
        $($member:ident: $sizes:pat = $paths:literal,)*
    })*) => {
        $(
            #[derive(Clone, Copy, Debug, Default)]
            pub struct $name {
                $(pub $member: u32,)*
            }

            impl $name {
                fn resolve(types: &dyn Types) -> Result<Self, &'static str> {
                    Ok(Self { $($member: find!(types, $sizes = $paths).ok_or($paths)?,)* })
                }
            }
        )*

        #[derive(Clone, Debug)]
        pub struct Groups {
            $(pub $group: Group<$name>,)*
        }

        impl Groups {
            pub(super) fn resolve(types: &dyn Types) -> Self {
                Self {
                    $($group: match $name::resolve(types) {
                        Ok(members) => Group::Present(members),
                        $(Err(_) if types.member($feature).is_none() => Group::Absent,)?
                        Err(member) => Group::Unreadable(member),
                    },)*
                }
            }

            pub fn unreadable(&self) -> Vec<Unreadable> {
                let mut all = Vec::new();
                $(if let Group::Unreadable(member) = self.$group {
                    all.push(Unreadable { group: stringify!($group), member, lost: $lost });
                })*
                all
            }
        }
    };
}

groups! {
    commands: Commands shows "failed flushes, unless they reach device-mapper" {
        task_exit_code: 4 = "task_struct.exit_code",
        task_parent: 8 = "task_struct.real_parent",
        task_exec_id: 4 | 8 = "task_struct_rh.self_exec_id|task_struct.self_exec_id",
        mm_arg_start: 8 = "mm_struct.arg_start",
        mm_arg_end: 8 = "mm_struct.arg_end",
        binprm_filename: 8 = "linux_binprm.filename",
        binprm_interpreter: 8 = "linux_binprm.interp",
    }
    cgroups: Cgroups shows "the names of workloads" {
        cgroups_links: 16 = "css_set.cgrp_links",
        cgroups_unified: 8 = "css_set.dfl_cgrp",
        cgroup_link_cgroup: 8 = "cgrp_cset_link.cgrp",
        cgroup_link_link: 16 = "cgrp_cset_link.cgrp_link",
        cgroup_node: 8 = "cgroup.kn",
        kernfs_id: 8 = "kernfs_node.id",
        kernfs_name: 8 = "kernfs_node.name",
        kernfs_parent: 8 = "kernfs_node.parent|kernfs_node.__parent",
    }
    mappings: Mappings shows "holders that have only mapped a file" {
        area_file: 8 = "vm_area_struct.vm_file",
        area_mm: 8 = "vm_area_struct.vm_mm",
    }
    maple_trees: MapleTrees with "maple_node" shows "holders that have only mapped a file" {
        pivots: 120 = "maple_range_64.pivot",
        slots: 128 = "maple_range_64.slot",
        allocation_slots: 80 = "maple_arange_64.slot",
    }
    sockets: Sockets shows "holders by a Unix socket, or by a file that is sent over one" {
        socket_sock: 8 = "socket.sk",
        sock_family: 2 = "sock.__sk_common.skc_family",
        sock_queue: _ = "sock.sk_receive_queue",
        sock_state: 1 = "sock.__sk_common.skc_state",
        unix_path: 16 = "unix_sock.path",
        unix_passed: 8 = "unix_skb_parms.fp",
        message_control: _ = "sk_buff.cb",
        message_sock: 8 = "sk_buff.sk",
        passed_count: 2 = "scm_fp_list.count",
        passed_files: _ = "scm_fp_list.fp",
    }
    rings: Rings with "io_ring_ctx" shows "holders by a file that is registered with io_uring" {
        ring_files: 8 = "io_ring_ctx.file_table.files|io_ring_ctx.file_table.data.nodes",
        ring_file_count: 4 = "io_ring_ctx.nr_user_files|io_ring_ctx.file_table.data.nr",
    }
    mount_contexts: MountContexts shows "holders by a descriptor from fsopen, and who first mounted a filesystem" {
        fs_context_root: 8 = "fs_context.root",
        fs_context_source: 8 = "fs_context.source",
        fs_context_type: 8 = "fs_context.fs_type",
    }
    mount_lists: MountLists shows "holders by an open mountinfo" {
        seq_file_private: 8 = "seq_file.private",
        proc_mounts_namespace: 8 = "proc_mounts.ns",
        proc_mounts_root: 16 = "proc_mounts.root",
    }
    swap_files: SwapFiles with "swap_info_struct" shows "swap files as holders" {
        dentry_alias: 16 = "dentry.d_u.d_alias|dentry.d_alias",
        inode_aliases: 8 = "inode.i_dentry",
    }
    quotas: Quotas with "dquot" shows "quota files as holders" {
        superblock_quota_files: 24.. = "super_block.s_dquot.files",
    }
    accounting: Accounting with "bsd_acct_struct" shows "process accounting as a holder" {
        superblock_pins: 8 = "super_block.s_pins",
        pin_link: 16 = "bsd_acct_struct.pin.s_list",
        accounting_file: 8 = "bsd_acct_struct.file",
    }
    cached_names: CachedNames shows "paths on a filesystem that does not answer, and binfmt_misc's interpreters as holders" {
        dentry_children: 8 | 16 = "dentry.d_subdirs|dentry.d_children",
        dentry_sibling: 16 = "dentry.d_child|dentry.d_sib",
        inode_link_text: 8 = "inode.i_link",
    }
    neighbours: Neighbours shows "what else an unmount would reach, so release refuses" {
        mount_mountpoint_link: 16 = "mount.mnt_mp_list",
        mount_mountpoint_record: 8 = "mount.mnt_mp",
        mountpoint_mounts: 8 = "mountpoint.m_list",
    }
    mount_counts: MountCounts with "mnt_pcp" shows "the kernel's own count of a mount's users" {
        mount_counts: 8 = "mount.mnt_pcp",
        count_taken: 4 = "mnt_pcp.mnt_count|mnt_pcp.mnt_gets",
        task_queue: 8 = "task_struct.se.cfs_rq",
        queue_processor: 8 = "cfs_rq.rq",
        processor_number: 4 = "rq.cpu",
        map_values: _ = "bpf_array.pptrs",
    }
    unmounter: Unmounter shows "the process that is stuck in an unmount" {
        superblock_locker: 8 = "super_block.s_umount.owner|super_block.s_umount.rwbase.rtmutex.owner",
    }
    sleepers: Sleepers shows "the processes that wait for an NFS server or a FUSE daemon" {
        task_stack: 8 = "task_struct.stack",
        task_stack_pointer: 8 = "task_struct.thread.sp|task_struct.thread.cpu_context.sp",
        task_last_ran: 8 = "task_struct.sched_info.last_arrival",
        wait_task: 8 = "wait_queue_entry.private",
        wait_link: 16 = "wait_queue_entry.entry",
    }
    page_cache: PageCache shows "whether a filesystem's superblock has yet to be written, for the disk check" {
        cache_head: 8 = "address_space.i_pages.xa_head",
        node_shift: 1 = "xa_node.shift",
        node_slots: 512 = "xa_node.slots",
        node_marks: 24 = "xa_node.marks",
    }
    host_name: HostName with "uts_namespace" shows "the node's name in a snapshot" {
        nsproxy_uts: 8 = "nsproxy.uts_ns",
        uts_host_name: 65 = "uts_namespace.name.nodename",
    }
}

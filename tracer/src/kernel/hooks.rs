//! Which programs make up each probe, and where they attach.

/// One kind of knowledge, for which all of its hooks must be attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Probe {
    FlushCommand,
    DoUmount,
    CopyMntNs,
    DmRemove,
    Mount,
    Release,
    Device,
    Open,
}

pub(super) enum Hook {
    Tracepoint {
        program: &'static str,
        name: &'static str,
    },
    /// The first of the functions that this kernel has.
    Entry {
        program: &'static str,
        functions: &'static [&'static str],
    },
    /// As `Entry`. A program named `x_` has a variant `x_N` for a function of N arguments.
    Exit {
        program: &'static str,
        functions: &'static [&'static str],
    },
    Kprobe {
        program: &'static str,
        function: &'static str,
    },
}

impl Probe {
    pub const ALL: [Self; 8] = [
        Self::FlushCommand,
        Self::DoUmount,
        Self::CopyMntNs,
        Self::DmRemove,
        Self::Mount,
        Self::Release,
        Self::Device,
        Self::Open,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::FlushCommand => "flush_command",
            Self::DoUmount => "do_umount",
            Self::CopyMntNs => "copy_mnt_ns",
            Self::DmRemove => "dm_remove",
            Self::Mount => "mount",
            Self::Release => "release",
            Self::Device => "device",
            Self::Open => "open",
        }
    }

    /// What goes unseen without it.
    pub fn purpose(self) -> &'static str {
        match self {
            Self::FlushCommand => "failed flushes",
            Self::DoUmount => "unmounts, and who made them",
            Self::CopyMntNs => "new mount namespaces, and who made a copy",
            Self::DmRemove => "removals by programs that call device-mapper themselves",
            Self::Mount => "mounts, trapped mounts and the makers of mount storms",
            Self::Release => "when a filesystem was released",
            Self::Device => "maps that are made anew straight after a flush",
            Self::Open => "short-lived holders, and who made a claim in the kernel",
        }
    }

    /// The hook that ends a pair comes first, so that no start is left without its end.
    pub(super) fn hooks(self) -> &'static [Hook] {
        use Hook::{Entry, Exit, Kprobe, Tracepoint};
        match self {
            Self::FlushCommand => &[
                Tracepoint {
                    program: "command_ended",
                    name: "sched_process_exit",
                },
                Tracepoint {
                    program: "command_started",
                    name: "sched_process_exec",
                },
            ],
            Self::DoUmount => &[
                Exit {
                    program: "unmount_done",
                    functions: &["path_umount"],
                },
                Entry {
                    program: "unmount_asked",
                    functions: &["security_sb_umount"],
                },
            ],
            Self::CopyMntNs => &[
                Exit {
                    program: "namespace_copied",
                    functions: &["copy_mnt_ns"],
                },
                Entry {
                    program: "namespace_put",
                    functions: &["put_mnt_ns"],
                },
            ],
            Self::DmRemove => &[
                Kprobe {
                    program: "removal_decided",
                    function: "dm_lock_for_deletion",
                },
                Kprobe {
                    program: "sweep_started",
                    function: "dm_hash_remove_all",
                },
                Kprobe {
                    program: "removal_asked",
                    function: "dev_remove",
                },
            ],
            Self::Mount => &[
                Exit {
                    program: "attached_",
                    functions: &["attach_recursive_mnt"],
                },
                Exit {
                    program: "tree_got",
                    functions: &["vfs_get_tree"],
                },
            ],
            Self::Release => &[Exit {
                program: "released",
                functions: &["generic_shutdown_super"],
            }],
            Self::Device => &[
                Exit {
                    program: "disk_gone",
                    functions: &["del_gendisk"],
                },
                Entry {
                    program: "disk_added",
                    functions: &["__device_add_disk", "device_add_disk"],
                },
            ],
            Self::Open => &[
                Exit {
                    program: "closed",
                    functions: &["blkdev_release", "blkdev_close"],
                },
                Exit {
                    program: "opened",
                    functions: &["blkdev_open"],
                },
                Exit {
                    program: "claimed_",
                    functions: &["bd_prepare_to_claim"],
                },
            ],
        }
    }
}

impl Hook {
    /// The hooks that together see the same, for where this one cannot be attached.
    pub(super) fn substitutes(&self) -> &'static [Self] {
        match self.symbol() {
            "attach_recursive_mnt" => &[
                Self::Exit {
                    program: "grafted_",
                    functions: &["graft_tree"],
                },
                Self::Exit {
                    program: "move_done",
                    functions: &["__x64_sys_move_mount"],
                },
                Self::Entry {
                    program: "move_asked",
                    functions: &["security_move_mount"],
                },
            ],
            _ => &[],
        }
    }

    /// The kernel functions whose prototypes decide how it attaches.
    pub(super) fn functions(&self) -> &'static [&'static str] {
        match self {
            Self::Tracepoint { .. } | Self::Kprobe { .. } => &[],
            Self::Entry { functions, .. } | Self::Exit { functions, .. } => functions,
        }
    }
    /// The kernel symbol that it prefers.
    pub(super) fn symbol(&self) -> &'static str {
        match self {
            Self::Tracepoint { name: symbol, .. }
            | Self::Kprobe {
                function: symbol, ..
            } => symbol,
            Self::Entry { functions, .. } | Self::Exit { functions, .. } => functions[0],
        }
    }
}

//! The members of filesystems' own structures. These are mostly in modules, which can be loaded at
//! any time, and which have no BTF before Linux 5.11.

use std::cell::OnceCell;
use std::path::Path;

use super::btf::Btf;
use super::layout::{Types, first};

macro_rules! modules {
    ($($module:ident: $name:ident { $($member:ident = $paths:literal,)* })*) => {
        $(
            #[derive(Clone, Copy, Default, PartialEq)]
            pub struct $name {
                $(pub $member: Option<u32>,)*
            }

            impl $name {
                fn resolve(kernel: &Btf) -> Self {
                    let types: &dyn Types = &kernel.with_module(stringify!($module));
                    Self { $($member: first(types, $paths),)* }
                }
            }
        )*

        #[derive(Default)]
        pub struct Modules {
            $($module: OnceCell<$name>,)*
        }

        impl Modules {
            /// With those that are loaded already, which spares reading the kernel's BTF again.
            pub(super) fn new(kernel: &Btf) -> Self {
                Self { $($module: known($name::resolve(kernel)),)* }
            }

            $(
                /// Call this only for a filesystem that exists, whose module is therefore loaded.
                pub fn $module(&self) -> $name {
                    *self.$module.get_or_init(|| load(stringify!($module), $name::resolve))
                }
            )*
        }
    };
}

fn known<T: Default + PartialEq>(members: T) -> OnceCell<T> {
    if members == T::default() {
        OnceCell::new()
    } else {
        members.into()
    }
}

fn load<T: Default>(module: &str, resolve: fn(&Btf) -> T) -> T {
    if !Path::new("/sys/kernel/btf").join(module).exists() {
        return T::default();
    }
    let btf = Btf::of_kernel()
        .inspect_err(|error| tracing::debug!(%error, module, "cannot read its types"));
    btf.map(|btf| resolve(&btf)).unwrap_or_default()
}

modules! {
    binfmt_misc: BinfmtMisc {
        interpreters = "binfmt_misc_entry.interps",
        interpreter_link = "binfmt_misc_interp.list",
        interpreter_file = "binfmt_misc_interp.file",
    }
    btrfs: Btrfs {
        devices = "btrfs_fs_info.fs_devices",
        id = "btrfs_fs_devices.fsid",
    }
    ext4: Ext4 {
        flags = "ext4_sb_info.s_ext4_flags",
    }
    fuse: Fuse {
        channel = "fuse_conn.chan",
        connected = "fuse_chan.connected|fuse_conn.connected",
        device_connection = "fuse_dev.chan|fuse_dev.fc",
    }
    nfs: Nfs {
        server_client = "nfs_server.client",
        server_shared = "nfs_server.nfs_client",
        shared_client = "nfs_client.cl_rpcclient",
        client_calls = "rpc_clnt.cl_tasks",
        call_link = "rpc_task.tk_task",
        call_started = "rpc_task.tk_start",
        call_transport = "rpc_task.tk_xprt",
        transport_state = "rpc_xprt.state",
        transport_used = "rpc_xprt.last_used",
        inode = "nfs_inode.vfs_inode",
        inode_flags = "nfs_inode.flags",
        inode_validity = "nfs_inode.cache_validity",
    }
    xfs: Xfs {
        state = "xfs_mount.m_opstate",
        features = "xfs_mount.m_features",
    }
}

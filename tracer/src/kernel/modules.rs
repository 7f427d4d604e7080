//! The members of filesystems' and drivers' own structures. These are mostly in modules, which can be loaded at
//! any time, and which have no BTF before Linux 5.11, nor on RHEL 8.

use std::cell::OnceCell;
use std::path::Path;

use super::btf::Btf;
use super::layout::{Types, find};

macro_rules! modules {
    ($($module:ident: $name:ident { $($member:ident: $sizes:pat = $paths:literal,)* $(; $sized:ident = size of $structure:literal,)? })*) => {
        $(
            #[derive(Clone, Copy, Default, PartialEq)]
            pub struct $name {
                $(pub $member: Option<u32>,)*
                $(pub $sized: Option<u32>,)?
            }

            impl $name {
                fn resolve(kernel: &Btf) -> Self {
                    let types: &dyn Types = &kernel.with_module(name(stringify!($module)));
                    Self {
                        $($member: find!(types, $sizes = $paths),)*
                        $($sized: types.member($structure).and_then(|found| found.size),)?
                    }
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
                /// Call this only for a filesystem or device that exists, whose module is therefore loaded.
                pub fn $module(&self) -> $name {
                    *self.$module.get_or_init(|| load(name(stringify!($module)), $name::resolve))
                }
            )*
        }
    };
}

fn name(identifier: &str) -> &str {
    identifier.trim_start_matches("r#")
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
        interpreters: 16 = "binfmt_misc_entry.interps",
        interpreter_link: 16 = "binfmt_misc_interp.list",
        interpreter_file: 8 = "binfmt_misc_interp.file",
    }
    btrfs: Btrfs {
        devices: 8 = "btrfs_fs_info.fs_devices",
        id: 16 = "btrfs_fs_devices.fsid",
        superblock: 8 = "btrfs_fs_info.super_copy",
        superblock_to_write: 8 = "btrfs_fs_info.super_for_commit",
    }
    ext4: Ext4 {
        flags: 8 = "ext4_sb_info.s_ext4_flags",
    }
    fuse: Fuse {
        connection: 8 = "fuse_mount.fc",
        channel: 8 = "fuse_conn.chan",
        connected: 4 = "fuse_chan.connected|fuse_conn.connected",
        device_connection: 8 = "fuse_dev.chan|fuse_dev.fc",
    }
    r#loop: Loop {
        file: 8 = "loop_device.lo_backing_file",
    }
    nfs: Nfs {
        server_client: 8 = "nfs_server.client",
        server_shared: 8 = "nfs_server.nfs_client",
        shared_client: 8 = "nfs_client.cl_rpcclient",
        client_calls: 16 = "rpc_clnt.cl_tasks",
        call_link: 16 = "rpc_task.tk_task",
        call_started: 8 = "rpc_task.tk_start",
        call_transport: 8 = "rpc_task.tk_xprt",
        transport_state: 8 = "rpc_xprt.state",
        transport_used: 8 = "rpc_xprt.last_used",
        inode: _ = "nfs_inode.vfs_inode",
        inode_flags: 8 = "nfs_inode.flags",
        inode_validity: 8 = "nfs_inode.cache_validity",
    }
    overlay: Overlay {
        count: 4 = "ovl_fs.numlayer",
        layers: 8 = "ovl_fs.layers",
        layer_mount: 8 = "ovl_layer.mnt",
        ; layer_size = size of "ovl_layer",
    }
    xfs: Xfs {
        state: 8 = "xfs_mount.m_opstate",
        features: 8 = "xfs_mount.m_features",
    }
}

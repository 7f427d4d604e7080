//! Tying the kernel's exports, targets and caches to the devices and mounts that they hold.

use std::sync::Arc;

use rustix::fs::FileType;
use tracer_model::census::{KernelUser, Location, Reference, Referrer};
use tracer_model::{DeviceInfo, DeviceKind, DeviceNumber, Pid};

use super::references::{self, Backing};
use super::walk::Walk;
use crate::kernel::Address;

/// What LIO or the NVMe target has open.
pub(super) struct Served {
    device: Option<DeviceNumber>,
    pub path: Option<Location>,
    user: Arc<KernelUser>,
}

impl Served {
    pub fn reference(&self) -> Reference {
        let dentry = self.path.map(|path| path.dentry).unwrap_or_default();
        Reference::new(Referrer::Kernel(self.user.clone()), dentry, self.path)
    }
}

impl Walk<'_> {
    pub(super) fn exports_of(&mut self, mount: Address) -> Option<Vec<Reference>> {
        let context = &mut self.context;
        let (census, root) = (&context.census, context.census.mounts.get(mount)?.root);
        let (home, is_on_node) = (
            census.attached_to(mount).map(|(id, _)| id),
            census.is_on_node(mount),
        );
        // mountd hands the kernel each path as it is in its own namespace.
        let servers = context
            .tasks
            .iter()
            .filter(|it| it.command == "rpc.mountd" && it.pid == it.tid);
        let servers = servers.filter(|it| home.is_none_or(|home| it.namespace == home));
        let first = (is_on_node || home.is_none()).then_some(Pid(1));
        let pids: Vec<_> = first.into_iter().chain(servers.map(|it| it.pid)).collect();
        let top = census
            .mounts
            .path(mount)
            .whole()
            .filter(|_| !pids.is_empty())?;
        let mut exports = context
            .sources
            .read(move |files| references::exports(files, &pids));
        exports.retain(|export| {
            let rest = export
                .path
                .strip_prefix(top.strip_suffix(b"/").unwrap_or(&top));
            let rest = rest.filter(|rest| rest.is_empty() || rest.starts_with(b"/"));
            let found = rest.and_then(|rest| {
                context
                    .follow_path(
                        Location {
                            mount,
                            dentry: root,
                        },
                        rest,
                    )
                    .ok()
            });
            found.is_some_and(|found| found.mount == mount) && (export.is_listed || home.is_some())
        });
        // The others go with any `exportfs -u`.
        if exports.iter().any(|export| export.is_listed) {
            exports.retain(|export| export.is_listed);
        }
        let users = exports
            .iter()
            .flat_map(|export| export.users(home.is_some()));
        Some(
            users
                .map(|user| Reference::by(Referrer::Kernel(Arc::new(user))))
                .collect(),
        )
    }

    pub(super) fn served(&mut self) -> &[Served] {
        let context = &mut self.context;
        self.served.get_or_insert_with(|| {
            let targets = context
                .sources
                .read(references::storage_targets)
                .into_iter();
            let served = targets.map(|(backing, user)| {
                let (device, path) = match backing {
                    Backing::Device(number) => (Some(number), None),
                    Backing::Path(path) => {
                        let path = context
                            .node_root()
                            .and_then(|root| context.follow_path(root, &path).ok());
                        let kind = path.and_then(|path| context.kind_of(path.dentry));
                        (
                            kind.filter(|it| it.0 == FileType::BlockDevice)
                                .map(|it| it.1),
                            path,
                        )
                    }
                };
                Served {
                    device,
                    path,
                    user: Arc::new(user),
                }
            });
            served.collect()
        })
    }

    /// The targets that serve a device.
    pub(super) fn targets_of(&mut self, info: &DeviceInfo) -> Vec<Reference> {
        let served = self
            .served()
            .iter()
            .filter(|it| it.device == Some(info.key.number));
        served
            .map(|it| Reference::by(Referrer::Kernel(it.user.clone())))
            .collect()
    }

    /// bcache's claim, unless it is that of a running device on its backing disk.
    pub(super) fn bcache_on(&self, info: &DeviceInfo) -> Option<Reference> {
        let sysfs = self.context.sources.sysfs;
        let set = sysfs.link_name(info, "bcache/set");
        let is_waiting = || {
            info.kind != DeviceKind::Bcache
                && sysfs
                    .attribute(info, "bcache/running")
                    .is_some_and(|it| it == "0")
        };
        let disk = info.sysfs_name.clone();
        (set.is_some() || is_waiting())
            .then(|| Reference::by(Referrer::Kernel(Arc::new(KernelUser::Bcache { disk, set }))))
    }
}

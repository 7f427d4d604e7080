//! A cheap test that rules out a fault for nearly everything. No event tells of a fault, so this
//! is run all the time, on the addresses that the last scan of the node found.
//!
//! Some may have been freed since. That can only make a suspect, which a census then clears.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracer_model::{DeviceInfo, DeviceKind, Subject};

use super::bdevs::Bdevs;
use super::context::Context;
use super::failures::{UNRESPONSIVE_AFTER, overdue};
use super::superblocks::{Superblock, magic};
use super::{Scope, Sources, health, namespaces, uuids};
use crate::kernel::{Address, Kernel};

#[derive(Debug, Default)]
pub struct FaultPrefilter {
    bdevs: Bdevs,
    /// The maps, and the devices that have a filesystem. A path of a map is neither.
    devices: Vec<Arc<DeviceInfo>>,
    filesystems: Vec<Watched>,
    xfs_uuids: Vec<[u8; 16]>,
    /// The node's namespaces, each with its count of changes.
    node: Vec<(Address, u64)>,
}

#[derive(Debug)]
struct Watched {
    /// Its device, or else itself.
    subject: Subject,
    superblock: Superblock,
    /// For NFS, the directories that the node has mounted.
    roots: Vec<Address>,
}

impl FaultPrefilter {
    pub(super) fn new(context: &Context) -> Self {
        let Context {
            census,
            kernel,
            bdevs,
            superblocks,
            sources,
            ..
        } = context;
        let with_filesystems = bdevs.values().filter(|it| !it.filesystems.is_empty());
        let others = with_filesystems
            .clone()
            .map(|it| &it.info)
            .filter(|it| !it.is_map() || it.is_detached());
        let on_devices = with_filesystems.flat_map(|bdev| {
            let each = bdev
                .filesystems
                .iter()
                .filter_map(|&id| superblocks.get(id));
            each.map(|it| (Subject::Device(bdev.info.key), it))
        });
        let remote = superblocks
            .all()
            .iter()
            .filter(|it| it.is_remote() && !it.is_on_device());
        let filesystems = on_devices.chain(remote.map(|it| (Subject::Filesystem(it.address), it)));
        let filesystems = filesystems.map(|(subject, &superblock)| {
            let mounts = census.sample_of_node_mounts(superblock.address);
            let mut roots: Vec<_> = mounts
                .filter(|_| superblock.magic == magic::NFS)
                .map(|(_, it)| it.root)
                .collect();
            roots.sort_unstable();
            roots.dedup();
            Watched {
                subject,
                superblock,
                roots,
            }
        });
        let node = census
            .namespaces
            .iter()
            .filter(|(_, it)| census.node.has(it.serial));
        Self {
            bdevs: bdevs.clone(),
            devices: sources
                .sysfs
                .all()
                .filter(|it| it.is_map())
                .chain(others)
                .cloned()
                .collect(),
            filesystems: filesystems.collect(),
            xfs_uuids: superblocks
                .of_kind(magic::XFS)
                .filter_map(|it| kernel.filesystem_uuid(it))
                .collect(),
            node: node.map(|(&id, it)| (id, it.changes)).collect(),
        }
    }

    pub fn keep(&mut self, is_wanted: impl Fn(Subject) -> bool) {
        self.devices.retain(|it| is_wanted(Subject::Device(it.key)));
        self.filesystems.retain(|it| is_wanted(it.subject));
    }

    /// Whether the node has mounted or unmounted anything since. The probes do not report a tmpfs.
    pub fn is_out_of_date(&self, kernel: &Kernel) -> bool {
        let mut now = FxHashMap::default();
        namespaces::load(kernel, &mut now, self.node.iter().map(|it| it.0));
        (self.node.iter()).any(|(id, changes)| now.get(id).is_none_or(|it| it.changes != *changes))
    }

    /// Those that only a census can show to have no fault.
    pub fn suspects(&self, sources: &Sources) -> Vec<Subject> {
        let sick =
            (self.devices.iter()).filter(|it| health::of(sources, &self.bdevs, it, 0).is_sick());
        let mut found: Vec<_> = sick
            .chain(self.duplicates(sources))
            .map(|it| Subject::Device(it.key))
            .collect();
        let mut unknown = Vec::new();
        for watched in &self.filesystems {
            match watched.has_failed(sources.kernel) {
                Some(true) => found.push(watched.subject),
                Some(false) => {}
                None => unknown.push(watched),
            }
        }
        if !unknown.is_empty() && may_have_waiters(sources, &unknown) {
            found.extend(unknown.iter().map(|it| it.subject));
        }
        found.sort_unstable();
        found.dedup();
        found
    }

    /// The multipath maps without a filesystem whose disk has the UUID of a live XFS.
    fn duplicates(&self, sources: &Sources) -> Vec<&Arc<DeviceInfo>> {
        let is_unused = |info: &&Arc<DeviceInfo>| {
            info.kind == DeviceKind::Multipath
                && self
                    .bdevs
                    .get(&info.key)
                    .is_none_or(|it| it.open_count == 0)
        };
        let unused: Vec<_> = self.devices.iter().filter(is_unused).collect();
        if unused.is_empty() || self.xfs_uuids.is_empty() {
            return Vec::new();
        }
        let disks: Vec<_> = unused
            .iter()
            .map(|it| uuids::disks_of(sources.sysfs, it))
            .collect();
        let on_disks: Vec<_> =
            sources.read(move |files| disks.iter().map(|it| uuids::on_disk(files, it)).collect());
        let all = unused.into_iter().zip(on_disks);
        all.filter_map(|(info, found)| self.xfs_uuids.contains(&found?.1).then_some(info))
            .collect()
    }
}

impl Watched {
    /// `None` if only those who wait for it would show that.
    fn has_failed(&self, kernel: &Kernel) -> Option<bool> {
        let id = self.superblock.address;
        match self.superblock.magic {
            magic::EXT4 => Some(kernel.is_ext4_shut_down(id) == Some(true)),
            magic::XFS => Some(kernel.is_xfs_shut_down(id) == Some(true)),
            // Without BTF for the module, it takes a census to find its daemon.
            magic::FUSE => (kernel.is_fuse_connected(id) != Some(true)).then_some(true),
            magic::NFS
                if self
                    .roots
                    .iter()
                    .any(|&it| kernel.is_stale_on_nfs(it) == Some(true)) =>
            {
                Some(true)
            }
            magic::NFS => kernel.nfs_calls(id).map(|calls| overdue(calls).is_some()),
            _ if self.superblock.is_remote() => None,
            _ => Some(false),
        }
    }
}

/// Whether any task has waited long for anything that could be one of these, or has been stopped
/// and could be a daemon. Tasks that cannot be read may have.
fn may_have_waiters(sources: &Sources, filesystems: &[&Watched]) -> bool {
    let (kernel, context) = (sources.kernel, Context::new(sources, Scope::Holders));
    let fuse = filesystems
        .iter()
        .map(|it| it.superblock)
        .filter(|it| it.magic == magic::FUSE);
    let owners: Vec<_> = fuse.flat_map(|it| kernel.fuse_owners(it.address)).collect();
    let mut sleepers = context.sleepers(&owners).into_iter().flatten();
    sleepers.any(|it| it.slept >= UNRESPONSIVE_AFTER)
        || !owners.is_empty() && context.has_stopped_task()
        || !kernel.take_gaps().is_empty()
}

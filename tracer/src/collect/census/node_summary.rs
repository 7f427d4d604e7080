//! A summary of the whole node, to find the few devices that deserve a census.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tracer_model::census::{Census, Node};
use tracer_model::diagnosis;
use tracer_model::history::Sighting;
use tracer_model::propagation::{Position, Unmount};
use tracer_model::{DeviceInfo, DeviceKey, DeviceNumber, Gap, NamespaceInode, Printable, Subject};

use super::bdevs::Bdevs;
use super::context::Context;
use super::superblocks::{Superblock, magic, mounts_of, type_of};
use super::{FaultPrefilter, OtherFilesystem, Scope, Sources};
use crate::kernel::{Address, Kernel};

/// How many binds of a device's node are searched for a volume's name.
const MAX_PATHS: usize = 512;
// <https://github.com/torvalds/linux/blob/v6.12/include/uapi/linux/stat.h>
const S_IFMT: u16 = 0o17_0000;
const S_IFBLK: u16 = 0o6_0000;

#[derive(Debug, Default)]
pub struct NodeSummary {
    pub devices: BTreeMap<DeviceKey, DeviceSummary>,
    pub node: Node,
    /// Those that the probes follow.
    pub filesystems: BTreeSet<Address>,
    /// Those of them that the node has mounted. Only a full summary has these and the next three.
    pub sightings: Vec<Sighting>,
    pub others: Vec<OtherFilesystem>,
    pub storms: Vec<Storm>,
    pub faults: FaultPrefilter,
    /// The namespace with the most mounts, and how many.
    pub largest: (NamespaceInode, u32),
    pub gaps: BTreeSet<Gap>,
}

/// A pile of mounts on one of the node's paths.
#[derive(Debug)]
pub struct Storm {
    pub top: Subject,
    /// The filesystem of that mount.
    pub number: DeviceNumber,
    pub fs_type: Printable,
}

#[derive(Debug, Default)]
pub struct DeviceSummary {
    pub info: Arc<DeviceInfo>,
    pub open_count: u32,
    /// The node's mounts of its filesystems, a filesystem at a time.
    pub mounts: Vec<NodeMount>,
    /// Whether it has a filesystem that the node has not.
    pub orphaned: bool,
    /// Where the node has the device's own node bound, as for a block volume.
    pub bound_at: Vec<Vec<u8>>,
}

#[derive(Clone, Debug)]
pub struct NodeMount {
    pub address: Address,
    pub filesystem: Address,
    pub mountpoint: Address,
    /// What its unmount would send to its copies.
    pub unmount: Option<Unmount>,
    pub path: Vec<u8>,
}

impl DeviceSummary {
    /// Where the node has it mounted or bound.
    pub fn paths(&self) -> impl Iterator<Item = &Vec<u8>> {
        let mounted = self.mounts.iter().map(|mount| &mount.path);
        mounted.chain(&self.bound_at)
    }
}

impl NodeSummary {
    pub fn take(sources: &Sources, in_full: bool) -> Self {
        let mut context = Context::new(sources, Scope::Holders);
        context.load_all_namespaces();
        let mut bound = bound_nodes(&context);
        let (others, storms, faults) = if in_full {
            (
                context.other_filesystems(),
                storms(&context),
                FaultPrefilter::new(&context),
            )
        } else {
            Default::default()
        };
        let bdevs = std::mem::take(&mut context.bdevs);
        if has_unlisted_device(&context, &bdevs) {
            sources.kernel.note(Gap::UnlistedDevice);
        }
        let sightings = in_full.then(|| sightings(&context, &bdevs, &others));
        let filesystems = bdevs
            .values()
            .flat_map(|bdev| &bdev.filesystems)
            .copied()
            .chain(others.iter().filter(|it| it.is_followed).map(|it| it.id))
            .collect();
        let census = context.finish();

        let unopened = |info: &Arc<DeviceInfo>| {
            (
                info.key,
                DeviceSummary {
                    info: info.clone(),
                    ..DeviceSummary::default()
                },
            )
        };
        let mut devices: BTreeMap<_, _> = sources.sysfs.all().map(unopened).collect();
        for (key, bdev) in bdevs {
            let filesystems = || bdev.filesystems.iter().copied();
            let device = DeviceSummary {
                open_count: bdev.open_count,
                mounts: filesystems()
                    .flat_map(|filesystem| node_mounts(&census, filesystem))
                    .collect(),
                orphaned: filesystems()
                    .any(|filesystem| census.node.mounts_of(filesystem).is_empty()),
                info: bdev.info,
                bound_at: Vec::new(),
            };
            devices.insert(key, device);
        }
        for device in devices
            .values_mut()
            .filter(|device| !device.info.is_detached())
        {
            device.bound_at = bound.remove(&device.info.key.number).unwrap_or_default();
        }
        let sizes = census
            .namespaces
            .values()
            .map(|namespace| (namespace.inode, namespace.mount_count));
        let largest = sizes.max_by_key(|&(_, count)| count).unwrap_or_default();
        Self {
            devices,
            node: census.node,
            filesystems,
            sightings: sightings.unwrap_or_default(),
            others,
            storms,
            faults,
            largest,
            gaps: census.gaps,
        }
    }
}

fn storms(context: &Context) -> Vec<Storm> {
    let storms = diagnosis::storms(&context.census)
        .into_iter()
        .filter_map(|top| {
            let top = context.census.mounts.get(top)?;
            Some(Storm {
                top: Subject::Mount {
                    filesystem: top.filesystem,
                    id: top.id,
                },
                number: context.superblocks.get(top.filesystem)?.device,
                fs_type: type_of(context.kernel, top.filesystem),
            })
        });
    storms.collect()
}

fn sightings(context: &Context, bdevs: &Bdevs, others: &[OtherFilesystem]) -> Vec<Sighting> {
    let Context {
        census,
        kernel,
        sources,
        ..
    } = context;
    let on_devices = bdevs
        .iter()
        .flat_map(|(key, bdev)| bdev.filesystems.iter().map(|&id| (key.number, id)));
    let followed = others
        .iter()
        .filter(|it| it.is_followed)
        .map(|it| (it.number, it.id));
    let sightings = on_devices.chain(followed).filter_map(|(device, id)| {
        let (&first, superblock) = (
            census.node.mounts_of(id).first()?,
            context.superblocks.get(id)?,
        );
        Some(Sighting {
            id,
            generation: superblock.generation(kernel, sources.sysfs),
            devices: [device, superblock.device],
            node_mountpoints: census
                .sample_of_node_mounts(id)
                .map(|(_, mount)| mount.mountpoint)
                .collect(),
            node_roots: (census
                .sample_of_node_mounts(id)
                .map(|(_, mount)| mount.root))
            .filter(|_| !superblock.is_on_device())
            .collect(),
            node_path: Some(census.mounts.path(first).printable()),
        })
    });
    sightings.collect()
}

pub(super) fn node_mounts(census: &Census, filesystem: Address) -> impl Iterator<Item = NodeMount> {
    let table = &census.mounts;
    census
        .sample_of_node_mounts(filesystem)
        .map(move |(address, mount)| NodeMount {
            address,
            filesystem,
            mountpoint: mount.mountpoint,
            unmount: Position::of(table, address).and_then(|position| position.sends(table)),
            path: table.path(address).bytes,
        })
}

/// Whether a filesystem is on a device that the summary lacks, where no leak would be found.
fn has_unlisted_device(context: &Context, bdevs: &Bdevs) -> bool {
    let Context {
        kernel,
        superblocks,
        census,
        ..
    } = context;
    let claimed: BTreeSet<_> = bdevs.values().flat_map(|bdev| &bdev.filesystems).collect();
    let mut on_devices = superblocks.on_devices();
    // Only sysfs ties btrfs to its devices, and only while it is mounted somewhere.
    let is_off_node = |btrfs| {
        census.node.mounts_of(btrfs).is_empty()
            && !mounts_of(kernel, btrfs).is_ok_and(|mounts| mounts.is_empty())
    };
    on_devices.any(|found| !claimed.contains(&found.address) && has_device(kernel, found))
        || superblocks
            .of_kind(magic::BTRFS)
            .any(|btrfs| !claimed.contains(&btrfs) && is_off_node(btrfs))
}

/// Whether a superblock's `s_bdev` is an open device. The head of their list passes for one too.
fn has_device(kernel: &Kernel, superblock: &Superblock) -> bool {
    let layout = &kernel.layout;
    let row = kernel.row(superblock.bdev, [layout.bdev_device, layout.bdev_openers]);
    row.is_some_and(|[number, opens]| {
        DeviceNumber::from_kernel(number.u32()) == superblock.device && opens.u32() > 0
    })
}

/// The node's mounts whose root is a block device's node, by that device.
fn bound_nodes(context: &Context) -> BTreeMap<DeviceNumber, Vec<Vec<u8>>> {
    let (kernel, table) = (context.kernel, &context.census.mounts);
    let layout = &kernel.layout;
    let mounts = context.census.node.mounts.values().flatten();
    let (mounts, roots): (Vec<Address>, Vec<Address>) = mounts
        .filter_map(|&mount| Some((mount, table.get(mount)?.root)))
        .unzip();
    let inodes = kernel.rows(
        &kernel.pointers(&roots, layout.dentry_inode),
        [layout.inode_mode, layout.inode_rdev],
    );
    let mut bound: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (mount, inode) in mounts.into_iter().zip(inodes) {
        if let Some([_, number]) = inode.filter(|[mode, _]| mode.u16() & S_IFMT == S_IFBLK) {
            let paths = bound
                .entry(DeviceNumber::from_kernel(number.u32()))
                .or_default();
            if paths.len() < MAX_PATHS {
                paths.push(table.path(mount).bytes);
            }
        }
    }
    bound
}

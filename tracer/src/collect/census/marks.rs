//! Reading the marks by which an agent knows the objects of an earlier one's state again.

use std::collections::BTreeSet;

use tracer_model::census::{Census, Referrer, Target};
use tracer_model::history::{MAX_OPENERS, Opener};
use tracer_model::state::{DirectoryMark, FileMark, FilesystemMark, Live, Marks, MountMark};
use tracer_model::{DeviceNumber, Gap, MountId};

use super::context::Context;
use super::superblocks::{Superblock, mounts_of};
use super::{Scope, Sources, namespaces};
use crate::kernel::{Address, Pointer, Word};

/// How many of a filesystem's mounts are marked, and how many whose maker is known.
const MAX_COPIES: usize = 64;
const MAX_MADE: usize = 4096;

/// The marks, and whether all that they need could be read.
pub type Taken = (Marks, bool);

/// Of the objects that `live` is about, as far as they still exist.
pub fn of_state(sources: &Sources, live: &Live) -> Taken {
    let (mut marker, history) = (Marker::new(sources), &live.history);
    let attempts = history.devices.values().flat_map(|past| &past.attempts);
    let openers = attempts
        .flat_map(|attempt| &attempt.openers)
        .filter_map(|opener| match opener {
            Opener::Filesystem(id) => Some(id),
            _ => None,
        });
    let leaks = live.leaks.values().chain(&live.filesystem_leaks);
    let leaked = leaks.flat_map(|leak| &leak.filesystems);
    let ids: BTreeSet<_> = history
        .filesystems
        .keys()
        .chain(openers)
        .chain(leaked)
        .chain(history.failed_unmounts.iter().map(|it| &it.filesystem))
        .collect();
    let mut mounts = Vec::new();
    for id in ids {
        let Some(&superblock) = marker.context.superblocks.get(*id) else {
            continue;
        };
        let mut mark = marker.filesystem(superblock);
        let past = history.filesystems.get(id);
        if past.is_some_and(|past| past.is_of_another(mark.generation)) {
            continue;
        }
        // A known leak stays one whatever becomes of its copies, which may be thousands.
        let is_settled = mark.on_node
            || past.is_some_and(|past| past.node_path.is_some() || past.was_proven_leak);
        if !is_settled || mark.generation == 0 {
            mark.mounts = marker.mounts_of(superblock);
            mark.mounts.truncate(MAX_COPIES);
        }
        mounts.extend(&mark.mounts);
        marker.marks.filesystems.insert(*id, mark);
    }
    let mut made: Vec<_> = history.mounts.values().collect();
    made.sort_by_key(|made| std::cmp::Reverse(made.event.actor.time));
    marker.context.load_all_namespaces();
    let made: Vec<_> = made.iter().map(|made| made.mount).collect();
    mounts.extend(marker.worth_keeping(&made));
    marker.mounts(&mounts);

    let directories = history
        .filesystems
        .values()
        .flat_map(|past| past.node_mountpoints.iter().chain(&past.node_roots));
    let directories: Vec<_> = directories.copied().collect();
    let found = directories
        .iter()
        .copied()
        .zip(marker.directories(&directories));
    marker.marks.directories = found.filter_map(|(id, mark)| Some((id, mark?))).collect();
    marker.finish()
}

/// Of all objects that could be those of `earlier`.
pub fn like(sources: &Sources, earlier: &Marks) -> Taken {
    let mut marker = Marker::new(sources);
    let numbers: BTreeSet<_> = (earlier.filesystems.values().map(|mark| mark.device))
        .chain(earlier.mounts.values().map(|mark| mark.filesystem))
        .collect();
    let mut superblocks = marker.context.superblocks.all().to_vec();
    // The list's head reads as a superblock too, most likely with no number.
    superblocks
        .retain(|found| numbers.contains(&found.device) && found.device != DeviceNumber::default());
    for superblock in superblocks {
        let mounts = marker.mounts_of(superblock);
        let directories = marker.mounts(&mounts);
        marker.marks.directories.extend(directories);
        if !superblock.is_on_device() {
            let roots = sources
                .kernel
                .pointers(&mounts, sources.kernel.layout.mount_root);
            let marks = roots.iter().zip(marker.directories(&roots));
            marker.marks.directories.extend(
                marks
                    .filter_map(|(&id, mark)| Some((id, mark?)))
                    .collect::<Vec<_>>(),
            );
        }
        let mark = FilesystemMark {
            mounts,
            ..marker.filesystem(superblock)
        };
        marker.marks.filesystems.insert(superblock.address, mark);
    }
    marker.finish()
}

/// Of the files that have the census's devices open.
pub fn of_files(census: &Census) -> impl Iterator<Item = (Address, FileMark)> {
    census.devices.keys().flat_map(|&of| {
        let references = census.references_to(Target::Device(of)).iter();
        references.take(MAX_OPENERS).filter_map(move |found| {
            let mark = match &found.referrer {
                Referrer::Task(task, via) => FileMark::Task {
                    of,
                    pid: task.pid,
                    via: *via,
                },
                &Referrer::Loop(by) => FileMark::Loop { of, by },
                _ => return None,
            };
            Some((found.file, mark))
        })
    })
}

struct Marker<'a> {
    context: Context<'a>,
    marks: Marks,
}

impl<'a> Marker<'a> {
    fn new(sources: &'a Sources<'a>) -> Self {
        Self {
            context: Context::new(sources, Scope::Holders),
            marks: Marks::default(),
        }
    }

    fn finish(self) -> Taken {
        let listed = self.context.sources.sysfs.all().map(|info| info.key);
        let devices = listed.chain(self.context.bdevs.keys().copied()).collect();
        let census = self.context.finish();
        let namespaces = census
            .namespaces
            .values()
            .map(|found| found.serial)
            .collect();
        let needed = [
            Gap::Reader,
            Gap::Sysfs,
            Gap::Processes,
            Gap::Filesystems,
            Gap::FilesystemMounts,
        ];
        (
            Marks {
                devices,
                namespaces,
                ..self.marks
            },
            census.gaps.is_disjoint(&needed.into()),
        )
    }

    fn filesystem(&self, superblock: Superblock) -> FilesystemMark {
        let Context {
            census,
            kernel,
            sources,
            ..
        } = &self.context;
        FilesystemMark {
            device: superblock.device,
            generation: superblock.generation(kernel, sources.sysfs),
            on_node: !census.node.mounts_of(superblock.address).is_empty(),
            mounts: Vec::new(),
        }
    }

    fn mounts_of(&self, superblock: Superblock) -> Vec<Address> {
        let kernel = self.context.kernel;
        kernel.or_gap(mounts_of(kernel, superblock.address), Gap::FilesystemMounts)
    }

    /// Leaves out those that have gone, and each container's binds of `/etc/hosts` and the like: a
    /// childless mount of the node's root filesystem is never in a verdict.
    fn worth_keeping(&self, mounts: &[Address]) -> Vec<Address> {
        let Context { census, kernel, .. } = &self.context;
        let layout = &kernel.layout;
        let root = kernel.pointer(census.node.root, &[layout.dentry_superblock]);
        let members = [
            layout.mount_superblock,
            layout.mount_children,
            layout.mount_namespace,
        ];
        let rows = mounts.iter().zip(kernel.rows(mounts, members));
        let kept = rows.filter_map(|(&mount, row)| {
            let [filesystem, first_child, namespace] = row?.map(Word::address);
            let is_idle =
                Some(filesystem) == root && first_child == mount.member(layout.mount_children);
            (census.namespaces.contains_key(&namespace) && !is_idle).then_some(mount)
        });
        kept.take(MAX_MADE).collect()
    }

    /// Marks the mounts, and returns the marks of the directories that they are on.
    fn mounts(&mut self, mounts: &[Address]) -> Vec<(Address, DirectoryMark)> {
        let (kernel, layout) = (self.context.kernel, &self.context.kernel.layout);
        let members = [
            layout.mount_id,
            layout.mount_serial,
            layout.mount_superblock,
            layout.mount_namespace,
            layout.mount_mountpoint,
        ];
        let rows = mounts.iter().zip(kernel.rows(mounts, members));
        let rows: Vec<_> = rows
            .filter_map(|(&mount, row)| Some((mount, row?)))
            .collect();
        let homes = rows
            .iter()
            .map(|(_, [.., namespace, _])| namespace.address());
        namespaces::load(kernel, &mut self.context.census.namespaces, homes);
        let directories: Vec<_> = rows.iter().map(|(_, [.., on])| on.address()).collect();
        let marks = self.directories(&directories);
        for (&(mount, [id, serial, filesystem, namespace, _]), mountpoint) in
            rows.iter().zip(&marks)
        {
            let Some(superblock) = self.context.superblocks.get(filesystem.address()) else {
                continue;
            };
            let namespace = self.context.census.namespaces.get(&namespace.address());
            let mark = MountMark {
                namespace: namespace.map_or(0, |found| found.serial),
                changes: namespace.map_or(0, |found| found.changes),
                id: MountId(id.u32()),
                unique_id: (layout.mount_serial != layout.mount_id).then_some(serial.0),
                filesystem: superblock.device,
                mountpoint: mountpoint.unwrap_or_default(),
            };
            self.marks.mounts.insert(mount, mark);
        }
        let found = directories.into_iter().zip(marks);
        found.filter_map(|(id, mark)| Some((id, mark?))).collect()
    }

    fn directories(&self, dentries: &[Address]) -> Vec<Option<DirectoryMark>> {
        let (kernel, layout) = (self.context.kernel, &self.context.kernel.layout);
        let inodes = kernel.rows(
            &kernel.pointers(dentries, layout.dentry_inode),
            [layout.inode_number],
        );
        let filesystems = kernel.pointers(dentries, layout.dentry_superblock);
        let marks = filesystems
            .into_iter()
            .zip(inodes)
            .map(|(filesystem, inode)| {
                let ([inode], filesystem) =
                    (inode?, self.context.superblocks.get(filesystem)?.device);
                // In a freed inode the number could be anything, an address too.
                (!inode.address().is_plausible()).then_some(DirectoryMark {
                    filesystem,
                    inode: inode.0,
                })
            });
        marks.collect()
    }
}

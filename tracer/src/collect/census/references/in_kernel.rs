//! Files that the kernel holds for itself: those behind loop devices, and swap files.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracer_model::census::{Attachment, Census, Location, Reference, Referrer, Target};
use tracer_model::{DeviceInfo, DeviceKey, DeviceKind, Gap};

use super::References;
use crate::collect::census::Sysfs;
use crate::collect::census::bdevs::{Bdev, Bdevs, is_swap};
use crate::kernel::{Address, Kernel, Pointer, Word};

/// How far into `struct loop_device` its file is looked for.
const LOOP_WORDS: usize = 40;
/// How many of a filesystem's cached inodes are searched for a swap file, oldest first.
const MAX_INODES: usize = 100_000;

/// Before 5.11 a device that nobody has open does not point to its disk. Its directory in sysfs
/// does, and this process finds that among its own open files.
fn disk_of(kernel: &Kernel, sysfs: &Sysfs, bdev: &Bdev) -> Option<Address> {
    let layout = &kernel.layout;
    if bdev.disk != Address::NULL {
        return Some(bdev.disk);
    }
    let (kobject, private) = layout.disk_kobject.zip(layout.kernfs_private)?;
    let directory = File::open(sysfs.directory(&bdev.info))
        .inspect_err(
            |error| tracing::debug!(%error, "cannot find the file behind {}", bdev.info.name),
        )
        .ok()?;
    let way = [layout.file_inode, layout.inode_private, private];
    Some(
        kernel
            .pointer(kernel.own_file(directory.as_raw_fd())?, &way)?
            .container(kobject),
    )
}

/// The file behind a loop device.
struct Backing {
    device: DeviceKey,
    file: Address,
    path: Location,
    mapping: Address,
    filesystem: Address,
}

/// The loop driver is a module, which may have no BTF. Then, of the pointers near the start of its
/// structure, the file is the one whose inode is also that of its dentry. See `struct loop_device`
/// in <https://github.com/torvalds/linux/blob/v6.12/drivers/block/loop.c>. A file that is not found
/// leaves an open or a mount unexplained.
fn backings(kernel: &Kernel, sysfs: &Sysfs, bdevs: &Bdevs) -> Vec<Backing> {
    let layout = &kernel.layout;
    let loops: Vec<_> = bdevs
        .values()
        .filter(|bdev| bdev.info.kind == DeviceKind::Loop)
        .collect();
    let disks: Vec<_> = loops
        .iter()
        .map(|bdev| disk_of(kernel, sysfs, bdev).unwrap_or_default())
        .collect();
    let (mut owners, mut files) = (Vec::new(), Vec::new());
    let member = loops.first().and_then(|_| kernel.modules.r#loop().file);
    let devices = kernel.pointers(&disks, layout.disk_private).into_iter();
    kernel.ranges(
        devices.map(|device| device.member(member.unwrap_or(0))),
        member.map_or(LOOP_WORDS, |_| 1) * 8,
        |index, bytes| {
            let words = bytes
                .chunks_exact(8)
                .map(|word| Word::at(word, 0).address());
            files.extend(words.filter(|word| word.is_plausible()).take(4));
            owners.resize(files.len(), loops[index].info.key);
        },
    );
    let rows = kernel.rows(
        &files,
        [
            layout.file_vfsmount,
            layout.file_dentry,
            layout.file_inode,
            layout.file_mapping,
        ],
    );
    let rows: Vec<_> = rows
        .into_iter()
        .map(|row| row.unwrap_or_default().map(Word::address))
        .collect();
    let (mounts, dentries): (Vec<_>, Vec<_>) = rows
        .iter()
        .map(|row| (row[0].container(layout.mount_vfsmount), row[1]))
        .unzip();
    let of_mounts = kernel.pointers(&mounts, layout.mount_superblock);
    let of_dentries = kernel.rows(&dentries, [layout.dentry_inode, layout.dentry_superblock]);

    let real = (0..files.len()).filter_map(|index| {
        let ([_, dentry, inode, mapping], filesystem) = (rows[index], of_mounts[index]);
        let is_file = inode.is_plausible()
            && filesystem.is_plausible()
            && inode != filesystem
            && of_dentries[index]?.map(Word::address) == [inode, filesystem];
        let path = Location {
            mount: mounts[index],
            dentry,
        };
        is_file.then_some(Backing {
            device: owners[index],
            file: files[index],
            path,
            mapping,
            filesystem,
        })
    });
    real.collect()
}

/// Also notes in `bdevs` what is behind each.
pub(in crate::collect::census) fn of_loop_devices(
    kernel: &Kernel,
    sysfs: &Sysfs,
    bdevs: &mut Bdevs,
) -> References {
    // A device's mapping is never also a superblock, so one table serves for both.
    let mut devices: FxHashMap<Address, Vec<Arc<DeviceInfo>>> = FxHashMap::default();
    for bdev in bdevs.values() {
        for &address in bdev.filesystems.iter().chain([&bdev.mapping]) {
            devices.entry(address).or_default().push(bdev.info.clone());
        }
    }
    let mut index = References::default();
    for Backing {
        device,
        file,
        path,
        mapping,
        filesystem,
    } in backings(kernel, sysfs, bdevs)
    {
        let opened = devices.get(&mapping);
        let targets = opened
            .into_iter()
            .flatten()
            .map(|info| Target::Device(info.key));
        for target in targets.chain([Target::Mount(path.mount)]) {
            index.entry(target).or_default().push(Reference::new(
                Referrer::Loop(device),
                file,
                Some(path),
            ));
        }
        let behind = opened
            .or(devices.get(&filesystem))
            .cloned()
            .unwrap_or_default();
        bdevs.entry(device).and_modify(|bdev| bdev.behind = behind);
    }
    index
}

/// The filesystem's swap files, each with the mount that it keeps.
///
/// The table of swap areas has no address that BTF gives, so the file is found by its inode's flag
/// and tied to a mount by the path that `/proc/swaps` shows for it.
pub(in crate::collect::census) fn swap_files(
    kernel: &Kernel,
    census: &Census,
    filesystem: Address,
    mounts: &[Address],
) -> Vec<(Address, Reference)> {
    let listed = listed_swap_files(kernel);
    let may_hold = |&mount: &Address| {
        let path = census.mounts.path(mount).bytes;
        listed.iter().any(|file| file.starts_with(&path))
    };
    let usable = |mount: &Address| {
        census
            .mounts
            .get(*mount)
            .is_some_and(|found| found.attachment != Attachment::Internal)
    };
    if listed.is_empty() {
        return Vec::new();
    }
    // The node's own mounts come first, then detached ones: a copy is the least likely.
    let mut candidates: Vec<_> = mounts.iter().copied().filter(usable).collect();
    candidates.sort_by_key(|&mount| (census.is_attached(mount), !census.is_on_node(mount)));
    // A storm repeats itself.
    candidates.truncate(64);
    candidates.retain(may_hold);
    if candidates.is_empty() {
        return Vec::new();
    }

    let layout = &kernel.layout;
    let Some(swap) = kernel.needs(&layout.groups.swap_files) else {
        return Vec::new();
    };
    let (inodes, is_whole) = kernel.list_tail(
        filesystem.member(layout.superblock_inodes),
        layout.inode_link,
        MAX_INODES,
    );
    let flags = kernel.rows(&inodes, [layout.inode_flags]);
    let swaps = inodes
        .into_iter()
        .zip(flags)
        .filter(|(_, flags)| flags.is_some_and(|[flags]| is_swap(flags.u32())));
    let dentries = swaps.filter_map(|(inode, _)| {
        Some(
            kernel
                .pointer(inode, &[swap.inode_aliases])?
                .container(swap.dentry_alias),
        )
    });
    let files = dentries.filter_map(|dentry| {
        let path_by = |mount: Address| {
            crate::collect::census::directory_path(
                kernel,
                [mount.member(layout.mount_vfsmount), dentry],
            )
        };
        let mount = candidates
            .iter()
            .copied()
            .find(|&mount| listed.contains(&path_by(mount).bytes))?;
        Some((
            mount,
            Reference::new(Referrer::SwapFile, dentry, Some(Location { mount, dentry })),
        ))
    });
    let files: Vec<_> = files.collect();
    // The node's own mount hides no holder: it is one itself.
    if !is_whole && files.is_empty() && !census.node_has_any(mounts) {
        kernel.note(Gap::SwapFiles);
    }
    files
}

fn listed_swap_files(kernel: &Kernel) -> Vec<Vec<u8>> {
    match std::fs::read("/proc/swaps") {
        Ok(table) => parse_swaps(&table),
        Err(error) => {
            // A kernel without swap has no such file.
            if error.kind() != std::io::ErrorKind::NotFound {
                tracing::debug!(%error, "cannot read /proc/swaps");
                kernel.note(Gap::SwapFiles);
            }
            Vec::new()
        }
    }
}

/// The paths of the areas of type `file`. White space and backslashes in them are in octal.
pub fn parse_swaps(table: &[u8]) -> Vec<Vec<u8>> {
    let rows = table.split(|&byte| byte == b'\n').filter_map(|row| {
        let mut columns = row
            .split(|byte| b" \t".contains(byte))
            .filter(|column| !column.is_empty());
        let path = columns.next()?;
        (columns.next()? == b"file").then_some(path)
    });
    let unescape = |field| {
        let path = crate::octal::unescape(field);
        path.strip_suffix(b" (deleted)")
            .map(<[u8]>::to_vec)
            .unwrap_or(path)
    };
    rows.map(unescape).collect()
}

#[cfg(test)]
mod tests {
    use std::fmt::Write as _;

    use proptest::prelude::*;

    use super::parse_swaps;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_swap_files_path_survives_its_escapes(path in "/[a-z0-7 \t\n\\\\]{1,12}") {
            let mut table = "Filename\tType\n/dev/dm-1  partition\t1\n".to_owned();
            for character in path.chars() {
                match character {
                    ' ' | '\t' | '\n' | '\\' => write!(table, "\\{:03o}", character as u32).unwrap(),
                    _ => table.push(character),
                }
            }
            table.push_str("    file\t\t1020\t0\t-2\n");
            prop_assert_eq!(parse_swaps(table.as_bytes()), [path.into_bytes()]);
        }
    }
}

//! Mounts, unmounts and the end of a filesystem. Those of tmpfs, proc, overlay and the like are
//! dropped here, but for an unmount that root finds busy, and the one that then succeeds.
//!
//! The hooked functions are in, or are called from:
//! - <https://github.com/torvalds/linux/blob/v6.12/fs/namespace.c>: those of mounts and unmounts
//! - <https://github.com/torvalds/linux/blob/v6.12/fs/super.c>: `vfs_get_tree`, `generic_shutdown_super`

use aya_ebpf::EbpfContext as _;
use aya_ebpf::macros::{fentry, fexit, map};
use aya_ebpf::maps::{Array, HashMap, LruHashMap, RingBuf};
use aya_ebpf::programs::{FEntryContext, FExitContext};
use tracer_ebpf::magic;
use tracer_ebpf::record::{Mount, NO_DEVICE, PRIVILEGED, Refused, kind};

use crate::commands::administers_node;
use crate::memory::{Direct, Probed, Read, current_task, field, pointer, setting, string};
use crate::output::{
    ACTIVITY, REMOVALS, count_lost_anywhere, count_lost_on, has_room_to_spare, send_on, send_with,
};
use crate::places::send_place;

/// `FS_REQUIRES_DEV` in <https://github.com/torvalds/linux/blob/v6.12/include/linux/fs.h>.
const FS_REQUIRES_DEV: u32 = 1;
/// `SB_BORN` in <https://github.com/torvalds/linux/blob/v6.12/include/linux/fs.h>.
const SB_BORN: u64 = 1 << 29;

const EBUSY: i32 = 16;

/// The filesystems that are not followed, and whose last unmount was busy. The one that succeeds
/// may be of a peer of the same mount.
#[map]
static BUSY: LruHashMap<u64, u8> = LruHashMap::with_max_entries(1024, 0);

/// Unmounts under way, by thread. By the time that the result is known, the mount has left its
/// parent and its namespace.
#[map]
static UNMOUNTING: HashMap<u32, Mount> = HashMap::with_max_entries(2048, 0);

/// In a namespace with this many mounts, mounts of any filesystem are reported. Zero means never.
#[map]
static CROWDED: Array<u32> = Array::with_max_entries(1, 0);

/// By [`slot`], each new filesystem until its first mount. One that loses its slot to another has
/// its path found by a census.
#[map]
static NEVER_MOUNTED: Array<u64> = Array::with_max_entries(SLOTS, 0);
const SLOTS: u32 = 1024;

fn slot(device: u32) -> Option<*mut u64> {
    NEVER_MOUNTED.get_ptr_mut(device % SLOTS)
}

/// Is true only once for each filesystem.
fn is_first_mount(device: u32, filesystem: u64) -> bool {
    // SAFETY: the pointer is to an aligned word of the map, and any value in it will do.
    let slot = slot(device).filter(|&slot| unsafe { *slot } == filesystem);
    // SAFETY: as above.
    slot.inspect(|&slot| unsafe { *slot = 0 }).is_some()
}

fn needs_device<R: Read>(fs_type: u64) -> bool {
    R::field::<u32>(fs_type, setting!(fs_type_flags)) & FS_REQUIRES_DEV != 0
}

/// The major is above `MINORBITS`:
/// <https://github.com/torvalds/linux/blob/v6.12/include/linux/kdev_t.h>.
fn is_on_device<R: Read>(filesystem: u64, device: u32) -> bool {
    // btrfs has an anonymous number, with major 0, like tmpfs.
    device >> 20 != 0 || needs_device::<R>(R::field(filesystem, setting!(superblock_type)))
}

/// The filesystem's device number, or zero if it is not followed.
fn device_of<R: Read>(filesystem: u64) -> u32 {
    let device: u32 = R::field(filesystem, setting!(superblock_device));
    let is_followed = is_on_device::<R>(filesystem, device)
        || setting!(all_filesystems) != 0
        || setting!(all_storage) != 0
            && magic::is_storage(R::field::<u64>(filesystem, setting!(superblock_magic)) as u32);
    if is_followed { device } else { 0 }
}

/// `real_mount` in <https://github.com/torvalds/linux/blob/v6.12/fs/mount.h>.
fn container_of(vfsmount: u64) -> u64 {
    vfsmount.wrapping_sub(setting!(mount_vfsmount).into())
}

#[expect(
    clippy::inline_always,
    reason = "keeps the record in the caller's frame"
)]
#[inline(always)]
fn locate<R: Read>(record: &mut Mount, namespace: u64) {
    record.id = R::field(record.mount, setting!(mount_id));
    record.namespace = R::field(namespace, setting!(namespace_inode));
    record.parent_group = R::field(
        R::field(record.mount, setting!(mount_parent)),
        setting!(mount_group),
    );
    if setting!(paths) != 0 && record.device != 0 {
        send_place(record.mount, record.filesystem);
    }
}

/// `security_sb_umount(vfsmount, flags)`, the first call of the inlined `do_umount`.
#[fentry]
fn unmount_asked(context: FEntryContext) -> u32 {
    let in_vfsmount = setting!(mount_superblock).wrapping_sub(setting!(mount_vfsmount));
    let filesystem = Direct::field(context.arg(0), in_vfsmount);
    let device = device_of::<Direct>(filesystem);
    if device != 0 {
        let mount = container_of(pointer(&context, 0));
        let mut record = Mount {
            filesystem,
            mount,
            device,
            detail: context.arg(1),
            ..Mount::default()
        };
        if !is_on_device::<Direct>(filesystem, device) {
            record.detail |= NO_DEVICE;
        }
        let namespace = field(record.mount, setting!(mount_namespace));
        locate::<Probed>(&mut record, namespace);
        if UNMOUNTING.insert(context.pid(), record, 0).is_err() {
            count_lost_on(kind::UNMOUNTED, device);
        }
    }
    0
}

/// `path_umount(path, flags)`
#[fexit]
fn unmount_done(context: FExitContext) -> u32 {
    let thread = context.pid();
    // SAFETY: only this thread touches its entry.
    if let Some(record) = unsafe { UNMOUNTING.get(thread) } {
        let mut record = Mount {
            result: context.arg(2),
            ..*record
        };
        if record.result != 0 && administers_node(current_task()) {
            record.detail |= PRIVILEGED;
        }
        // If the kernel skipped this program for an earlier unmount, the entry may be that one's.
        let vfsmount = record.mount.wrapping_add(setting!(mount_vfsmount).into());
        if Direct::field::<u64>(context.arg(0), 0) == vfsmount {
            send_on(&ACTIVITY, kind::UNMOUNTED, record.device, record);
        } else {
            count_lost_on(kind::UNMOUNTED, record.device);
        }
        // The entry is there, and only this thread removes it.
        let _ = UNMOUNTING.remove(thread);
    } else if setting!(all_storage) != 0 {
        let result: i32 = context.arg(2);
        let in_vfsmount = setting!(mount_superblock).wrapping_sub(setting!(mount_vfsmount));
        let filesystem: u64 = Direct::field(Direct::field(context.arg(0), 0), in_vfsmount);
        if result == -EBUSY || result == 0 && BUSY.get_ptr(filesystem).is_some() {
            unfollowed_unmount(field(pointer(&context, 0), 0), result);
        }
    }
    0
}

/// A mount that was busy is still in its place. One that has gone is freed only as the call returns.
#[inline(never)]
fn unfollowed_unmount(vfsmount: u64, result: i32) {
    let mount = container_of(vfsmount);
    let filesystem = field(mount, setting!(mount_superblock));
    // Either can fail only if the entry has been evicted, and a census then finds the mount gone.
    if result == 0 {
        let _ = BUSY.remove(filesystem);
    } else if administers_node(current_task()) {
        let _ = BUSY.insert(filesystem, 0, 0);
    } else {
        return;
    }
    let mut record = Mount {
        filesystem,
        mount,
        detail: NO_DEVICE | PRIVILEGED,
        result,
        ..Mount::default()
    };
    locate::<Probed>(&mut record, field(mount, setting!(mount_namespace)));
    send_on(&ACTIVITY, kind::UNMOUNTED, 0, record);
}

/// Whether the mount is on a directory called `mount`, as kubelet's for a pod's CSI volume is.
fn is_published<R: Read>(mount: u64) -> bool {
    const NAME: u64 = u64::from_le_bytes(*b"mount\0\0\0");
    let directory = R::field(mount, setting!(mount_mountpoint));
    R::field::<u32>(directory, setting!(dentry_name_length)) == 5
        && field::<u64>(R::field(directory, setting!(dentry_name)), 0) & 0xff_ffff_ffff == NAME
}

/// `attach_recursive_mnt(source, …)`, where every mount API ends.
#[expect(
    clippy::inline_always,
    reason = "the verifier must see that the mount is an argument"
)]
#[inline(always)]
fn attached<R: Read>(mount: u64, result: i32) -> u32 {
    let filesystem = R::field(mount, setting!(mount_superblock));
    let namespace = R::field(mount, setting!(mount_namespace));
    let detail = R::field(namespace, setting!(namespace_mounts));
    let mut record = Mount {
        filesystem,
        mount,
        device: device_of::<R>(filesystem),
        detail,
        result,
        ..Mount::default()
    };
    // A tree, such as a container's bind of a tmpfs, may have volumes further down.
    let children = mount.wrapping_add(setting!(mount_children).into());
    if record.device != 0
        || CROWDED
            .get(0)
            .is_some_and(|&crowded| crowded != 0 && record.detail >= crowded)
        || R::field::<u64>(children, 0) != children
    {
        locate::<R>(&mut record, namespace);
        // These paths name a volume, and a short-lived pod's may be gone before a census.
        if setting!(paths) == 0
            && record.device != 0
            && result == 0
            && (is_first_mount(record.device, filesystem) || is_published::<R>(mount))
            && administers_node(current_task())
            && has_room_to_spare()
        {
            send_place(mount, record.filesystem);
        }
        send_on(&ACTIVITY, kind::MOUNTED, record.device, record);
    }
    0
}

// The result follows the arguments, whose number differs between kernels.

#[fexit]
fn attached_2(context: FExitContext) -> u32 {
    attached::<Direct>(context.arg(0), context.arg(2))
}

#[fexit]
fn attached_3(context: FExitContext) -> u32 {
    attached::<Direct>(context.arg(0), context.arg(3))
}

#[fexit]
fn attached_4(context: FExitContext) -> u32 {
    attached::<Direct>(context.arg(0), context.arg(4))
}

// Where the compiler has rewritten `attach_recursive_mnt`, it cannot be attached to. The old API
// is then seen at `graft_tree(source, …)`, and the new one at `move_mount`. These also serve a
// verifier that refuses the direct reads above.

#[fexit]
fn grafted_2(context: FExitContext) -> u32 {
    attached::<Probed>(pointer(&context, 0), context.arg(2))
}

#[fexit]
fn grafted_3(context: FExitContext) -> u32 {
    attached::<Probed>(pointer(&context, 0), context.arg(3))
}

/// The mount that each thread in `move_mount` is attaching.
#[map]
static MOVING: HashMap<u32, u64> = HashMap::with_max_entries(1024, 0);

/// `security_move_mount(from, to)`
#[fentry]
fn move_asked(context: FEntryContext) -> u32 {
    let mount = container_of(field(pointer(&context, 0), 0));
    if MOVING.insert(context.pid(), mount, 0).is_err() {
        count_lost_anywhere();
    }
    0
}

/// The system call `move_mount(registers)`.
#[fexit]
fn move_done(context: FExitContext) -> u32 {
    // SAFETY: only this thread touches its entry.
    let Some(&mount) = (unsafe { MOVING.get(context.pid()) }) else {
        return 0;
    };
    // The entry is there, and only this thread removes it.
    let _ = MOVING.remove(context.pid());
    attached::<Probed>(mount, context.arg(1))
}

/// A new filesystem has no reference but that of its context. btrfs has one more, of the mount
/// through which it has found the subvolume, and which has left the list of mounts:
/// `mount_subvol` in <https://github.com/torvalds/linux/blob/v6.12/fs/btrfs/super.c>. Older kernels
/// get its tree twice, and so report it twice.
fn is_new(filesystem: u64) -> bool {
    let list = filesystem.wrapping_add(setting!(superblock_mounts).into());
    let first_mount: u64 = field(list, 0);
    let is_anonymous = field::<u32>(filesystem, setting!(superblock_device)) >> 20 == 0;
    match field::<u32>(filesystem, setting!(superblock_active)) {
        1 => true,
        // The list is circular on some kernels, and ends in null on others.
        2 => is_anonymous && (first_mount == list || first_mount == 0),
        _ => false,
    }
}

/// `vfs_get_tree(fs_context)`, which finds or makes the filesystem for any new mount.
#[fexit]
fn tree_got(context: FExitContext) -> u32 {
    let (fs_context, result): (u64, i32) = (pointer(&context, 0), context.arg(1));
    if !needs_device::<Probed>(field(fs_context, setting!(fs_context_type))) {
        return 0;
    }
    if result < 0 {
        send_with(&ACTIVITY, kind::MOUNT_REFUSED, |body: &mut Refused| {
            body.result = result.into();
            string(
                &mut body.source,
                field(fs_context, setting!(fs_context_source)),
            );
        });
        return 0;
    }
    let filesystem = field(
        field(fs_context, setting!(fs_context_root)),
        setting!(dentry_superblock),
    );
    if is_new(filesystem) {
        if let Some(slot) = slot(device_of::<Probed>(filesystem)) {
            // SAFETY: the pointer is to an aligned word of the map.
            unsafe { *slot = filesystem };
        }
        send_filesystem(&ACTIVITY, kind::CREATED, filesystem);
    }
    0
}

#[expect(
    clippy::inline_always,
    reason = "the verifier must see which ring is meant"
)]
#[inline(always)]
fn send_filesystem(ring: &RingBuf, kind: u32, filesystem: u64) {
    let device = device_of::<Probed>(filesystem);
    if device != 0 {
        send_on(
            ring,
            kind,
            device,
            Mount {
                filesystem,
                device,
                ..Mount::default()
            },
        );
    }
}

/// `generic_shutdown_super(superblock)`, which every filesystem calls, btrfs too.
#[fexit]
fn released(context: FExitContext) -> u32 {
    let filesystem = pointer(&context, 0);
    // A mount that fails also ends here.
    if field::<u64>(filesystem, setting!(superblock_flags)) & SB_BORN == 0 {
        return 0;
    }
    let device = device_of::<Probed>(filesystem);
    if device == 0 {
        return 0;
    }
    // Any user can make and end FUSE filesystems.
    if is_on_device::<Probed>(filesystem, device) {
        send_filesystem(&REMOVALS, kind::RELEASED, filesystem);
    } else {
        send_filesystem(&ACTIVITY, kind::RELEASED, filesystem);
    }
    0
}

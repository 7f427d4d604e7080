//! Mounts, and the start and end of a filesystem. Those of tmpfs, proc, overlay and the like are
//! dropped here.
//!
//! The hooked functions are in, or are called from:
//! - <https://github.com/torvalds/linux/blob/v6.12/fs/namespace.c>: those of mounts
//! - <https://github.com/torvalds/linux/blob/v6.12/fs/super.c>: `vfs_get_tree`, `generic_shutdown_super`

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, RingBuf};
use tracer_ebpf::magic;
use tracer_ebpf::record::{Mount, Refused, kind};

use crate::calls::{Arguments, int, on_entry, on_exit};
use crate::commands::administers_node;
use crate::memory::{Probed, Read, current_task, field, setting, string};
use crate::output::{
    ACTIVITY, REMOVALS, count_lost_anywhere, has_room_to_spare, send_on, send_with,
};
use crate::pids::thread;
use crate::places::send_place;

/// `FS_REQUIRES_DEV` in <https://github.com/torvalds/linux/blob/v6.12/include/linux/fs.h>.
const FS_REQUIRES_DEV: u32 = 1;
/// `SB_BORN` in <https://github.com/torvalds/linux/blob/v6.12/include/linux/fs.h>.
const SB_BORN: u64 = 1 << 29;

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
pub fn is_on_device<R: Read>(filesystem: u64, device: u32) -> bool {
    // btrfs has an anonymous number, with major 0, like tmpfs.
    device >> 20 != 0 || needs_device::<R>(R::field(filesystem, setting!(superblock_type)))
}

/// The filesystem's device number, or zero if it is not followed.
pub fn device_of<R: Read>(filesystem: u64) -> u32 {
    let device: u32 = R::field(filesystem, setting!(superblock_device));
    let is_followed = is_on_device::<R>(filesystem, device)
        || setting!(all_filesystems) != 0
        || setting!(all_storage) != 0
            && magic::is_storage(R::field::<u64>(filesystem, setting!(superblock_magic)) as u32);
    if is_followed { device } else { 0 }
}

/// `real_mount` in <https://github.com/torvalds/linux/blob/v6.12/fs/mount.h>.
pub fn container_of(vfsmount: u64) -> u64 {
    vfsmount.wrapping_sub(setting!(mount_vfsmount).into())
}

#[inline(always)]
pub fn locate<R: Read>(record: &mut Mount, namespace: u64) {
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

/// Whether the mount is on a directory called `mount`, as kubelet's for a pod's CSI volume is.
fn is_published<R: Read>(mount: u64) -> bool {
    const NAME: u64 = u64::from_le_bytes(*b"mount\0\0\0");
    let directory = R::field(mount, setting!(mount_mountpoint));
    R::field::<u32>(directory, setting!(dentry_name_length)) == 5
        && field::<u64>(R::field(directory, setting!(dentry_name)), 0) & 0xff_ffff_ffff == NAME
}

#[inline(always)]
fn send_mount<R: Read>(mount: u64, result: i32) {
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
}

on_exit!(Attached => attach; attached_2[2], attached_3[3], attached_4[4]; attached_kprobe, attached_kretprobe);
on_exit!(Grafted => graft; grafted_2[2], grafted_3[3]; grafted_kprobe, grafted_kretprobe);
on_entry!(MoveAsked => begin_move; move_asked, move_asked_kprobe);
on_exit!(MoveDone => end_move; move_done_1[1]; move_done_kprobe, move_done_kretprobe);
on_exit!(TreeGot => get_tree; tree_got_1[1]; tree_got_kprobe, tree_got_kretprobe);
on_exit!(Released => shut_down; released_1[1]; released_kprobe, released_kretprobe);

/// `attach_recursive_mnt(source, …)`, where every mount API ends.
#[inline(always)]
fn attach<A: Arguments>(call: &A, result: impl Fn() -> u64) {
    send_mount::<A::Read>(call.value(0), int(result()));
}

// Where the compiler has rewritten `attach_recursive_mnt`, it cannot be attached to. The old API
// is then seen at `graft_tree(source, …)`, and the new one at `move_mount`. These also serve a
// verifier that refuses the direct reads above.

#[inline(always)]
fn graft(call: &impl Arguments, result: impl Fn() -> u64) {
    send_mount::<Probed>(call.pointer(0), int(result()));
}

/// The mount that each thread in `move_mount` is attaching.
#[map]
static MOVING: HashMap<u32, u64> = HashMap::with_max_entries(1024, 0);

/// `security_move_mount(from, to)`
#[inline(always)]
fn begin_move(call: &impl Arguments) {
    let mount = container_of(field(call.pointer(0), 0));
    if MOVING.insert(thread(), mount, 0).is_err() {
        count_lost_anywhere();
    }
}

/// The system call `move_mount(registers)`.
#[inline(always)]
fn end_move(_: &impl Arguments, result: impl Fn() -> u64) {
    // SAFETY: only this thread touches its entry.
    if let Some(&mount) = unsafe { MOVING.get(thread()) } {
        // The entry is there, and only this thread removes it.
        let _ = MOVING.remove(thread());
        send_mount::<Probed>(mount, int(result()));
    }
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
#[inline(always)]
fn get_tree(call: &impl Arguments, result: impl Fn() -> u64) {
    let (fs_context, result) = (call.pointer(0), int(result()));
    if !needs_device::<Probed>(field(fs_context, setting!(fs_context_type))) {
        return;
    }
    if result < 0 {
        send_with(&ACTIVITY, kind::MOUNT_REFUSED, |body: &mut Refused| {
            body.result = result.into();
            string(
                &mut body.source,
                field(fs_context, setting!(fs_context_source)),
            );
        });
        return;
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
}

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
#[inline(always)]
fn shut_down(call: &impl Arguments, _: impl Fn() -> u64) {
    let filesystem = call.pointer(0);
    // A mount that fails also ends here.
    if field::<u64>(filesystem, setting!(superblock_flags)) & SB_BORN == 0 {
        return;
    }
    let device = device_of::<Probed>(filesystem);
    if device == 0 {
        return;
    }
    // Any user can make and end FUSE filesystems.
    if is_on_device::<Probed>(filesystem, device) {
        send_filesystem(&REMOVALS, kind::RELEASED, filesystem);
    } else {
        send_filesystem(&ACTIVITY, kind::RELEASED, filesystem);
    }
}

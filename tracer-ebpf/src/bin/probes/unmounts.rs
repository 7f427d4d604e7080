//! Unmounts. Those of tmpfs, proc, overlay and the like are dropped here, but for one that root
//! finds busy, and the one that then succeeds.
//!
//! The hooked functions are in, or are called from,
//! <https://github.com/torvalds/linux/blob/v6.12/fs/namespace.c>.

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use tracer_ebpf::record::{Mount, NO_DEVICE, PRIVILEGED, kind};

use crate::calls::{Arguments, int, on_entry, on_exit};
use crate::commands::administers_node;
use crate::memory::{Probed, Read, current_task, field, setting};
use crate::mounts::{container_of, device_of, is_on_device, locate};
use crate::output::{ACTIVITY, count_lost_on, send_on};
use crate::pids::thread;
use crate::unmounting;

const EBUSY: i32 = 16;

/// The filesystems that are not followed, and whose last unmount was busy. The one that succeeds
/// may be of a peer of the same mount.
#[map]
static BUSY: LruHashMap<u64, u8> = LruHashMap::with_max_entries(1024, 0);

/// Where the call that gives the result has no path: the `vfsmount` that each thread unmounts.
#[map]
static NOTED: LruHashMap<u32, u64> = LruHashMap::with_max_entries(1024, 0);

on_entry!(UnmountAsked => asked; unmount_asked, unmount_asked_kprobe);
on_exit!(UnmountDone => done; unmount_done_2[2]; unmount_done_kprobe, unmount_done_kretprobe);
on_entry!(UnmountNoted => note; unmount_noted, unmount_noted_kprobe);
on_exit!(UnmountReturned => returned; unmount_returned_1[1], unmount_returned_2[2]; unmount_returned_kprobe, unmount_returned_kretprobe);

#[inline(always)]
fn filesystem_of<R: Read>(vfsmount: u64) -> u64 {
    let member = setting!(mount_superblock).wrapping_sub(setting!(mount_vfsmount));
    R::field(vfsmount, member)
}

/// `security_sb_umount(vfsmount, flags)`, the first call of the inlined `do_umount`.
#[inline(always)]
fn asked<A: Arguments>(call: &A) {
    let filesystem = filesystem_of::<A::Read>(call.value(0));
    let device = device_of::<A::Read>(filesystem);
    if device != 0 {
        let mut record = Mount {
            filesystem,
            mount: container_of(call.pointer(0)),
            device,
            detail: call.value(1) as u32,
            ..Mount::default()
        };
        if !is_on_device::<A::Read>(filesystem, device) {
            record.detail |= NO_DEVICE;
        }
        let namespace = field(record.mount, setting!(mount_namespace));
        locate::<Probed>(&mut record, namespace);
        if !unmounting::begin(&record) {
            count_lost_on(kind::UNMOUNTED, device);
        }
    }
}

/// `path_umount(path, flags)`
#[inline(always)]
fn done<A: Arguments>(call: &A, result: impl Fn() -> u64) {
    let vfsmount = A::Read::field(call.value(0), 0);
    finish::<A::Read>(vfsmount, int(result()), || field(call.pointer(0), 0));
}

/// `security_sb_umount(vfsmount, flags)` again, on a kernel without `path_umount`.
#[inline(always)]
fn note(call: &impl Arguments) {
    // The map makes room by itself.
    let _ = NOTED.insert(thread(), call.pointer(0), 0);
}

/// `ksys_umount(name, flags)`, or the system call itself.
#[inline(always)]
fn returned(_: &impl Arguments, result: impl Fn() -> u64) {
    // SAFETY: only this thread touches its entry.
    if let Some(&vfsmount) = unsafe { NOTED.get(thread()) } {
        // This fails only if the entry has just been evicted.
        let _ = NOTED.remove(thread());
        finish::<Probed>(vfsmount, int(result()), || vfsmount);
    }
}

/// `plain` gives the same `vfsmount` as a plain number.
#[inline(always)]
fn finish<R: Read>(vfsmount: u64, result: i32, plain: impl Fn() -> u64) {
    if let Some(record) = unmounting::end() {
        let mut record = Mount { result, ..record };
        if result != 0 && administers_node(current_task()) {
            record.detail |= PRIVILEGED;
        }
        // If the kernel skipped this program for an earlier unmount, the entry may be that one's.
        if vfsmount == record.mount.wrapping_add(setting!(mount_vfsmount).into()) {
            send_on(&ACTIVITY, kind::UNMOUNTED, record.device, record);
        } else {
            count_lost_on(kind::UNMOUNTED, record.device);
        }
    } else if setting!(all_storage) != 0 {
        let filesystem = filesystem_of::<R>(vfsmount);
        if result == -EBUSY || result == 0 && BUSY.get_ptr(filesystem).is_some() {
            unfollowed_unmount(plain(), result);
        }
    }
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

//! Makes the kernel call each hooked function, on things of this process's own.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt as _;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rustix::fs::{CWD, FileType, Mode, mknodat};
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount,
    mount_change, move_mount, open_tree, unmount,
};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;
use signal_hook::low_level::emulate_default_handler;
use tracer_ebpf::hook::HookId;

use crate::deadline;
use crate::kernel::dm::EmptyMap;
use crate::kernel::privileges::{self, CapabilitySet};

const PATIENCE: Duration = Duration::from_secs(10);
/// Any process that works at all has a mount here, and it stores nothing.
const PLACE: &str = "/proc";

pub(super) struct Exercise {
    /// Those that must have fired, if it succeeded.
    pub hooks: &'static [HookId],
    pub outcome: Result<(), String>,
}

pub(super) fn all() -> [Exercise; 3] {
    use HookId::{
        Attached, Claimed, Closed, CommandEnded, CommandStarted, DiskAdded, DiskGone, Grafted,
        MoveAsked, MoveDone, NamespaceCopied, NamespacePut, Opened, Released, RemovalAsked,
        RemovalDecided, TreeGot, UnmountAsked, UnmountDone, UnmountNoted, UnmountReturned,
    };
    [
        Exercise {
            hooks: &[CommandStarted, CommandEnded],
            outcome: run_a_program().map_err(|error| error.to_string()),
        },
        Exercise {
            hooks: &[
                NamespaceCopied,
                NamespacePut,
                TreeGot,
                Attached,
                Grafted,
                MoveAsked,
                MoveDone,
                UnmountAsked,
                UnmountDone,
                UnmountNoted,
                UnmountReturned,
                Released,
            ],
            outcome: in_own_thread(mount_and_unmount),
        },
        Exercise {
            hooks: &[
                DiskAdded,
                Opened,
                Claimed,
                Closed,
                RemovalAsked,
                RemovalDecided,
                DiskGone,
            ],
            outcome: uninterrupted(|| in_own_thread(make_and_remove_a_device)),
        },
    ]
}

fn run_a_program() -> io::Result<()> {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg("--version")
        .stdout(Stdio::null())
        .status()
        .map(drop)
}

fn in_own_thread(work: fn() -> io::Result<()>) -> Result<(), String> {
    if let Some(missing) = privileges::missing(CapabilitySet::SYS_ADMIN) {
        return Err(format!("that takes {missing}"));
    }
    let done = deadline::before(Instant::now() + PATIENCE, work);
    done.map_err(|late| late.to_string())?
        .map_err(|error| error.to_string())
}

/// A signal ends the program only after `work`, which would else leave something behind.
fn uninterrupted(work: impl FnOnce() -> Result<(), String>) -> Result<(), String> {
    let (may_end, asked) = (
        Arc::new(AtomicBool::new(false)),
        Arc::new(AtomicUsize::new(0)),
    );
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, may_end.clone())
            .and_then(|_| {
                flag::register_usize(signal, asked.clone(), signal.cast_unsigned() as usize)
            })
            .map_err(|error| error.to_string())?;
    }
    let outcome = work();
    may_end.store(true, Ordering::SeqCst);
    if let Ok(signal @ 1..) = asked.load(Ordering::SeqCst).try_into() {
        emulate_default_handler(signal).map_err(|error| error.to_string())?;
    }
    outcome
}

/// Gives this thread a mount namespace of its own, with an empty tmpfs at [`PLACE`].
///
/// The namespace lasts for milliseconds. Its copies stay peers of the node's mounts, so an unmount
/// on the node reaches them, and nothing is mounted on any of them but the one that is made private.
fn enter_own_namespace() -> io::Result<()> {
    // SAFETY: the thread goes on sharing its descriptors.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    mount_change(PLACE, MountPropagationFlags::PRIVATE)?;
    Ok(mount(
        "busymount-doctor",
        PLACE,
        "tmpfs",
        MountFlags::empty(),
        None,
    )?)
}

fn mount_and_unmount() -> io::Result<()> {
    enter_own_namespace()?;
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let bind = open_tree(CWD, PLACE, flags)?;
    move_mount(
        bind,
        "",
        CWD,
        PLACE,
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
    )?;
    for _ in ["the bind", "the tmpfs"] {
        unmount(PLACE, UnmountFlags::empty())?;
    }
    // Leaving any namespace drops a reference to each, and does so before the call returns.
    // SAFETY: as above.
    Ok(unsafe { unshare_unsafe(UnshareFlags::NEWUTS) }?)
}

fn make_and_remove_a_device() -> io::Result<()> {
    let map = EmptyMap::create()?;
    enter_own_namespace()?;
    // The node's own /dev may be out of reach, or not have it yet.
    let node = format!("{PLACE}/device");
    mknodat(CWD, &node, FileType::BlockDevice, Mode::RUSR, map.number)?;
    File::options()
        .read(true)
        .custom_flags(libc::O_EXCL)
        .open(node)?;
    map.remove()
}

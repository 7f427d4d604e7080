//! `hold HOW WHAT`: takes one unusual kind of reference, calls itself `holding`, and sleeps.
//!
//! `hold across FILE COMMAND…` has the file open only while the command runs, and
//! `hold churn DIRECTORY` makes namespaces and busy binds as fast as any user can.
//! `hold descriptors FILE COUNT` has that many descriptors of one open file, and
//! `hold files FILE COUNT` opens it that often. Both fork as they need to.

use std::{
    env,
    error::Error,
    fs::{self, File},
    io::{self, IoSlice},
    mem::{MaybeUninit, forget},
    os::{
        fd::{AsFd, AsRawFd},
        unix::net::{UnixListener, UnixStream},
    },
    process::{self, Command},
    ptr,
    sync::mpsc,
    thread,
};

use rustix::{
    fs::CWD,
    mm::{MapFlags, ProtFlags, mmap},
    mount::{
        self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, OpenTreeFlags,
    },
    net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg},
    process::{Resource, Rlimit, setrlimit},
    thread::{UnshareFlags, unshare_unsafe},
};

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

fn main() -> Outcome {
    let arguments: Vec<_> = env::args().collect();
    let [_, how, what, command @ ..] = &arguments[..] else {
        return Err("usage: hold HOW WHAT".into());
    };
    let path = what.clone();
    match how.as_str() {
        "across" => {
            let _open = File::open(what)?;
            let status = Command::new(&command[0]).args(&command[1..]).status()?;
            process::exit(status.code().unwrap_or(1));
        }
        "churn" => return churn(what),
        "descriptors" => duplicate(what, command[0].parse()?)?,
        "files" => open_often(what, command[0].parse()?)?,
        "mapping" => map(what)?,
        "socket" => forget(UnixListener::bind(what)?),
        "in-flight" => send_to_self(what)?,
        "io-uring" => register_with_ring(what)?,
        "open-tree" => forget(mount::open_tree(CWD, what, OpenTreeFlags::OPEN_TREE_CLONE)?),
        "fsopen" | "fsmount" => {
            let context = mount::fsopen("ext4", FsOpenFlags::empty())?;
            mount::fsconfig_set_string(&context, "source", what)?;
            mount::fsconfig_create(&context)?;
            if how == "fsopen" {
                forget(context);
            } else {
                let tree =
                    mount::fsmount(&context, FsMountFlags::empty(), MountAttrFlags::empty())?;
                if let [target] = command {
                    let flags = mount::MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
                    return Ok(mount::move_mount(tree, "", CWD, target, flags)?);
                }
                forget(tree);
            }
        }
        "thread-namespace" => in_a_thread(UnshareFlags::NEWNS, move || {
            Ok(mount::mount_change(
                path,
                MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
            )?)
        })?,
        "thread-cwd" => in_a_thread(UnshareFlags::FS, move || Ok(env::set_current_dir(path)?))?,
        "thread-fd" => in_a_thread(UnshareFlags::FILES, move || {
            Ok(File::open(path).map(forget)?)
        })?,
        _ => return Err(format!("no way to hold is called {how}").into()),
    }
    fs::write("/proc/self/comm", "holding")?;
    loop {
        thread::park();
    }
}

fn churn(directory: &str) -> Outcome {
    // SAFETY: this process has one thread.
    unsafe { unshare_unsafe(UnshareFlags::NEWUSER) }?;
    for _ in 0..500 {
        // SAFETY: as above.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
        mount::mount_bind(directory, directory)?;
        let open = File::open(directory)?;
        assert!(mount::unmount(directory, mount::UnmountFlags::empty()).is_err());
        drop(open);
        mount::unmount(directory, mount::UnmountFlags::empty())?;
    }
    Ok(())
}

fn duplicate(path: &str, count: u64) -> Outcome {
    let (file, each) = (File::open(path)?, count.min(100_000));
    allow_descriptors(each)?;
    for _ in 1..each {
        forget(file.try_clone()?);
    }
    forget(file);
    (1..count / each).try_for_each(|_| leave_a_child())
}

fn open_often(path: &str, count: u64) -> Outcome {
    let each = count.min(2000);
    allow_descriptors(each)?;
    for left in (0..count / each).rev() {
        let files: Vec<_> = (0..each)
            .map(|_| File::open(path))
            .collect::<Result<_, _>>()?;
        if left == 0 {
            forget(files);
        } else {
            leave_a_child()?;
        }
    }
    Ok(())
}

fn allow_descriptors(count: u64) -> rustix::io::Result<()> {
    let (current, maximum) = (Some(count + 64), Some(count + 64));
    setrlimit(Resource::Nofile, Rlimit { current, maximum })
}

/// It sleeps, with all that this process has open now.
fn leave_a_child() -> Outcome {
    // SAFETY: this process has one thread.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error().into()),
        0 => loop {
            thread::park();
        },
        _ => Ok(()),
    }
}

fn map(path: &str) -> Outcome {
    // SAFETY: a new mapping at an address of the kernel's choice, which nothing reads.
    unsafe {
        mmap(
            ptr::null_mut(),
            4096,
            ProtFlags::READ,
            MapFlags::SHARED,
            File::open(path)?,
            0,
        )
    }?;
    Ok(())
}

fn send_to_self(path: &str) -> Outcome {
    let (file, (sender, receiver)) = (File::open(path)?, UnixStream::pair()?);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let files = [file.as_fd()];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    sendmsg(
        &sender,
        &[IoSlice::new(b"x")],
        &mut control,
        SendFlags::empty(),
    )?;
    forget(receiver);
    Ok(())
}

fn register_with_ring(path: &str) -> Outcome {
    const REGISTER_FILES: libc::c_long = 2;
    let file = File::open(path)?;
    let (mut parameters, files) = ([0_u32; 30], [file.as_raw_fd()]);
    // SAFETY: `parameters` has the size of `io_uring_params`, and `files` the one entry stated.
    let result = unsafe {
        let ring = libc::syscall(libc::SYS_io_uring_setup, 1, parameters.as_mut_ptr());
        libc::syscall(
            libc::SYS_io_uring_register,
            ring,
            REGISTER_FILES,
            files.as_ptr(),
            1,
        )
    };
    if result < 0 {
        Err(io::Error::last_os_error().into())
    } else {
        Ok(())
    }
}

/// Runs `hold` in a second thread that no longer shares `what` with the first.
fn in_a_thread(what: UnshareFlags, hold: impl FnOnce() -> Outcome + Send + 'static) -> Outcome {
    let (sender, result) = mpsc::channel();
    thread::spawn(move || {
        // SAFETY: no descriptor passes between the two threads.
        let unshared = unsafe { unshare_unsafe(what) };
        let _ = sender.send(unshared.map_err(Into::into).and_then(|()| hold()));
        loop {
            thread::park();
        }
    });
    result.recv()?
}

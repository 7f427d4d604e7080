//! Programs that keep running beside a scenario.

use std::{
    fmt, fs,
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus, Stdio},
    thread,
};

use rustix::{
    mount::{MountPropagationFlags, mount_change},
    process::{self, Signal},
    thread::{UnshareFlags, unshare_unsafe},
};
use serde::Deserialize;

use crate::{NamespaceInode, eventually, wait_for};

/// A process's id on the node.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pid(pub u32);

impl Pid {
    /// Its `comm`, while it exists.
    pub fn command(self) -> Option<String> {
        let comm = fs::read(format!("/proc/{self}/comm")).ok()?;
        Some(String::from_utf8_lossy(comm.strip_suffix(b"\n")?).into_owned())
    }

    /// A zombie has let go of everything.
    pub fn has_ended(self) -> bool {
        let status = fs::read_to_string(format!("/proc/{self}/status")).unwrap_or_default();
        status.is_empty() || status.contains("State:\tZ") && status.contains("Threads:\t1\n")
    }

    fn has_state(self, letter: char) -> bool {
        let status = fs::read_to_string(format!("/proc/{self}/status"));
        status.is_ok_and(|status| status.contains(&format!("State:\t{letter}")))
    }

    pub fn is_stopped(self) -> bool {
        self.has_state('T')
    }

    /// Whether it sleeps where no signal reaches it, as in I/O that does not end.
    pub fn is_stuck(self) -> bool {
        self.has_state('D')
    }

    /// Whether it sleeps while it ends a filesystem, or waits for the lock to. An exit also sleeps
    /// before that.
    pub fn is_stuck_in_unmount(self) -> bool {
        self.is_stuck_in("deactivate_")
    }

    pub fn is_stuck_in(self, part: &str) -> bool {
        self.is_in(part) && self.is_stuck()
    }

    /// Whether it is in a function of the kernel's whose name has `part` in it.
    pub fn is_in(self, part: &str) -> bool {
        let stack = fs::read_to_string(format!("/proc/{self}/stack"));
        stack.is_ok_and(|stack| stack.contains(part))
    }

    /// A line of its `status` that is in KiB, such as `VmRSS`.
    #[track_caller]
    pub fn kib(self, name: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{self}/status")).expect("it should exist");
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        line.and_then(|line| line.trim().strip_suffix(" kB")?.parse().ok())
            .expect("it should have that line")
    }

    /// Those that it keeps open, and not one that it is just reading.
    pub fn open_files(self) -> usize {
        let count = |_| {
            thread::sleep(std::time::Duration::from_millis(50));
            fs::read_dir(format!("/proc/{self}/fd")).map_or(0, Iterator::count)
        };
        (0..10).map(count).min().unwrap_or_default()
    }

    pub fn mount_namespace(self) -> NamespaceInode {
        NamespaceInode::of(&format!("/proc/{self}/ns/mnt"))
    }

    #[track_caller]
    pub fn signal(self, signal: Signal) {
        process::kill_process(self.raw(), signal).expect("the process should exist");
    }

    fn raw(self) -> process::Pid {
        process::Pid::from_raw(self.0.cast_signed()).expect("no process has id 0")
    }
}

impl fmt::Display for Pid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A child process. Dropping it kills its whole process group, and waits for it.
#[must_use]
pub struct Process(Child);

impl Process {
    /// Starts a script. Begin its last command with `exec` for [`Self::pid`] to be that command's.
    pub fn spawn(script: impl AsRef<str>) -> Self {
        println!("$ {} &", script.as_ref());
        Self::start(Command::new("sh").args(["-ec", script.as_ref()]))
    }

    pub fn start(command: &mut Command) -> Self {
        let child = command.stdin(Stdio::null()).process_group(0).spawn();
        Self(child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")))
    }

    /// A `sleep` that keeps what the script `setup` left it, as in `exec 3<FILE` or `cd DIR`.
    /// Returns once it is asleep.
    #[track_caller]
    pub fn holding(setup: impl AsRef<str>) -> Self {
        Self::spawn(format!("{}\nexec sleep inf", setup.as_ref())).once_named("sleep")
    }

    /// A process with one unusual kind of reference to `what`. `src/bin/hold.rs` lists the kinds.
    #[track_caller]
    pub fn holding_by(how: &str, what: &str) -> Self {
        Self::spawn(format!("exec hold {how} {what}")).once_named("holding")
    }

    /// One that has registered `file` with `io_uring`, unless the kernel has none, as RHEL 8's.
    #[track_caller]
    pub fn holding_by_ring(file: &str) -> Option<Self> {
        // RHEL 9 has it off by default.
        crate::sh("sysctl --ignore --write kernel.io_uring_disabled=0");
        // SAFETY: a ring of no entries, with no parameters, is refused.
        unsafe { libc::syscall(libc::SYS_io_uring_setup, 0, 0) };
        let exists = std::io::Error::last_os_error().raw_os_error() != Some(libc::ENOSYS);
        exists.then(|| Self::holding_by("io-uring", file))
    }

    /// Starts `command` in a copy of this mount namespace, for a third of what `unshare` costs.
    pub fn in_a_copy(propagation: MountPropagationFlags, command: &mut Command) -> Self {
        let enter = move || {
            // SAFETY: the child has one thread, and unshares no descriptors.
            unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
            Ok(mount_change(
                c"/",
                propagation | MountPropagationFlags::REC,
            )?)
        };
        // SAFETY: the closure makes two system calls, and allocates nothing.
        Self::start(unsafe { command.pre_exec(enter) })
    }

    /// Waits until the process has executed `command`, or has taken that name.
    #[track_caller]
    pub fn once_named(mut self, command: &str) -> Self {
        eventually(&format!("process {} to be {command}", self.pid()), || {
            assert_eq!(self.status(), None, "it ended before it became {command}");
            self.pid().command().is_some_and(|now| now == command)
        });
        self
    }

    pub fn pid(&self) -> Pid {
        Pid(self.0.id())
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        self.pid().signal(signal);
    }

    /// How it ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().expect("it should be our child")
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for(&format!("process {} to end", self.pid()), || self.status())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let group = self.pid().raw();
        // This fails only if all of them have ended already.
        let _ = process::kill_process_group(group, Signal::KILL);
        if !thread::panicking() {
            self.wait();
            eventually("its children to end", || {
                process::test_kill_process_group(group).is_err()
            });
        }
    }
}

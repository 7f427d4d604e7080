//! A mount namespace that is a thread, which costs an emulated CPU far less than a process.

use std::{
    fs,
    sync::mpsc::{self, Sender},
    thread::{self, JoinHandle},
};

use rustix::{
    fs::{AtFlags, CWD, StatxFlags, statx},
    mount::{MountPropagationFlags, mount_change},
    thread::{UnshareFlags, unshare_unsafe},
};

type Job = Box<dyn FnOnce() + Send>;

pub struct Namespace {
    jobs: Option<Sender<Job>>,
    thread: Option<JoinHandle<()>>,
}

impl Namespace {
    /// The calling thread's.
    pub fn node() -> Self {
        let (jobs, queue) = mpsc::channel::<Job>();
        let thread = thread::spawn(move || queue.into_iter().for_each(|job| job()));
        Self {
            jobs: Some(jobs),
            thread: Some(thread),
        }
    }

    pub fn copy(&self, base: &str, change: MountPropagationFlags) -> Self {
        let (copy, base) = (self.run(Self::node), base.to_owned());
        copy.run(move || {
            // SAFETY: only the mounts and the working directory are unshared, and no descriptors.
            unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.unwrap();
            mount_change(base, change | MountPropagationFlags::REC).unwrap();
        });
        copy
    }

    pub fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let (sender, result) = mpsc::channel();
        self.jobs
            .as_ref()
            .unwrap()
            .send(Box::new(move || drop(sender.send(job()))))
            .unwrap();
        result.recv().unwrap()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // `join` returns before a thread has let go of its namespace, so it leaves first.
        self.run(|| {
            // SAFETY: as above.
            unsafe { unshare_unsafe(UnshareFlags::FS) }.unwrap();
            let node = fs::File::open("/proc/1/ns/mnt").unwrap();
            rustix::thread::move_into_link_name_space(std::os::fd::AsFd::as_fd(&node), None)
                .unwrap();
        });
        self.jobs = None;
        self.thread.take().unwrap().join().unwrap();
    }
}

/// A line of `mountinfo`. No path here needs an escape.
pub struct Entry {
    pub id: u64,
    pub parent: u64,
    pub device: String,
    pub path: String,
}

impl Entry {
    /// Whether its path leads to it, and not to a mount on top.
    pub fn is_visible(&self) -> bool {
        statx(CWD, &self.path, AtFlags::empty(), StatxFlags::MNT_ID)
            .is_ok_and(|found| found.stx_mnt_id == self.id)
    }
}

/// The calling thread's mounts.
pub fn table() -> Vec<Entry> {
    let text = fs::read_to_string("/proc/thread-self/mountinfo").unwrap();
    let entry = |line: &str| {
        let fields: Vec<_> = line.split(' ').collect();
        Entry {
            id: fields[0].parse().unwrap(),
            parent: fields[1].parse().unwrap(),
            device: fields[2].into(),
            path: fields[4].into(),
        }
    };
    text.lines().map(entry).collect()
}

//! What an operation costs with a tracer running. The guest has one processor, so the tracer's
//! own work is in the time.

use std::{
    fs,
    process::Command,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use rustix::{
    mount::{MountFlags, UnmountFlags, mount, mount_bind, unmount},
    thread::{UnshareFlags, unshare_unsafe},
};
use scenarios::{Agent, Fleet, Pid, Scratch};

use crate::measures::{heading, mib, mountsnoop, processor_time, row};

const OPERATIONS: [&str; 5] = [
    "an unrelated system call",
    "bind and unmount on ext4",
    "bind and unmount on tmpfs",
    "copying a namespace of 1,000 mounts",
    "fork and exec",
];
/// Long enough to take in several of the agent's censuses.
const PERIOD: Duration = Duration::from_secs(3);

/// Seconds for each run of an operation.
#[derive(Clone, Copy)]
struct Cost {
    total: f64,
    in_agent: f64,
}

/// `batch` runs are made between looks at the clock.
fn cost(agent: Option<Pid>, batch: u32, mut operation: impl FnMut()) -> Cost {
    // The first run may wait for the disk, and this clock skips ahead while the guest waits.
    operation();
    // What the last operation left for the tracer to do is not this one's cost.
    sleep(Duration::from_secs(30));
    let in_agent = || agent.map(processor_time).unwrap_or_default();
    let (before, start, mut runs) = (in_agent(), Instant::now(), 0);
    while start.elapsed() < PERIOD {
        (0..batch).for_each(|_| operation());
        runs += batch;
    }
    let [total, in_agent] = [start.elapsed(), in_agent().saturating_sub(before)]
        .map(|time| time.as_secs_f64() / f64::from(runs));
    Cost { total, in_agent }
}

fn unshare() {
    // SAFETY: only the mounts and the working directory are unshared.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.unwrap();
}

fn costs(volume: &str, agent: Option<Pid>) -> [Cost; 5] {
    let call = cost(agent, 10_000, || {
        _ = std::hint::black_box(rustix::process::getppid());
    });
    let target = Scratch::new();
    let [on_ext4, on_tmpfs] = [volume, "/dev/shm"].map(|source| {
        cost(agent, 100, || {
            mount_bind(source, target.path()).unwrap();
            unmount(target.path(), UnmountFlags::empty()).unwrap();
        })
    });
    mount("many", target.path(), "tmpfs", MountFlags::empty(), None).unwrap();
    for index in 0..1000 {
        let directory = format!("{target}/{index}");
        fs::create_dir(&directory).unwrap();
        mount_bind(volume, directory).unwrap();
    }
    let copy = thread::spawn(move || cost(agent, 1, unshare))
        .join()
        .unwrap();
    unmount(target.path(), UnmountFlags::DETACH).unwrap();
    let exec = cost(agent, 1, || {
        assert!(Command::new("/bin/true").status().unwrap().success());
    });
    [call, on_ext4, on_tmpfs, copy, exec]
}

pub fn measure() {
    let fleet = Fleet::new(1);
    Fleet::mount(&fleet.names[0]);
    let volume = Fleet::mount_point(&fleet.names[0]);
    let alone = costs(&volume, None);

    let agent = Agent::start();
    let (ours, our_peak) = (costs(&volume, Some(agent.pid())), agent.pid().kib("VmHWM"));
    let lost = agent.metrics().count("busymount_events_lost_total", &[]);
    drop(agent);

    let peer = mountsnoop();
    let (theirs, their_peak) = (costs(&volume, None), peer.pid().kib("VmHWM"));

    heading(&[
        "Operation",
        "Alone",
        "With busymount",
        "of that, in user space",
        "With mountsnoop",
    ]);
    for (index, name) in OPERATIONS.iter().enumerate() {
        let base = alone[index].total;
        let added = |seconds: f64| format!("{:+.1}%", seconds / base * 100.0);
        row(&[
            name,
            &format!("{:.2} µs", base * 1e6),
            &added(ours[index].total - base),
            &added(ours[index].in_agent),
            &added(theirs[index].total - base),
        ]);
    }
    row(&[
        "peak resident memory",
        "",
        &mib(our_peak),
        "",
        &mib(their_peak),
    ]);
    row(&["events lost", "", &lost.to_string(), "", ""]);
}

//! A node with 400 namespaces, 100,000 mounts, 1,200 processes and 24,000 open files, or a part
//! of that.

use std::{fs, os::unix::process::CommandExt, process::Command, thread::sleep, time::Duration};

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind};
use scenarios::{Agent, Fleet, Process, Scratch};

use crate::measures::{
    flush_to_metric, heading, maps_kib, median, mib, ms, peers, row, share, time,
};

const MOUNTS_EACH: usize = 250;
const IDLE: Duration = Duration::from_hours(1);

/// Three processes in a namespace that follows the node, each with 20 files of its own.
fn pod() -> [Process; 3] {
    let sleeper = || {
        let mut sleep = Command::new("sleep");
        let open_files = || {
            (0..20).try_for_each(|_| {
                Ok(
                    rustix::fs::open(c"/etc/hosts", rustix::fs::OFlags::RDONLY, 0.into())
                        .map(std::mem::forget)?,
                )
            })
        };
        // SAFETY: the closure makes system calls, and allocates nothing.
        unsafe { sleep.arg("inf").pre_exec(open_files) };
        sleep
    };
    let first = Process::in_a_copy(MountPropagationFlags::DOWNSTREAM, &mut sleeper());
    let other = || {
        let namespace = fs::File::open(format!("/proc/{}/ns/mnt", first.pid())).unwrap();
        let enter = move || {
            Ok(rustix::thread::move_into_link_name_space(
                std::os::fd::AsFd::as_fd(&namespace),
                None,
            )?)
        };
        let mut sleep = sleeper();
        // SAFETY: as above.
        Process::start(unsafe { sleep.pre_exec(enter) })
    };
    [other(), other(), first]
}

fn fill_the_node() {
    let base = Scratch::new();
    mount("many", base.path(), "tmpfs", MountFlags::empty(), None).unwrap();
    for index in fs::read_to_string("/proc/self/mountinfo")
        .unwrap()
        .lines()
        .count()..MOUNTS_EACH
    {
        let directory = format!("{base}/{index}");
        fs::create_dir(&directory).unwrap();
        mount_bind(&directory, &directory).unwrap();
    }
}

pub fn measure(fraction: usize) {
    let (fleet, others) = (Fleet::new(1), Fleet::new(200 / fraction));
    let name = &fleet.names[0];
    fill_the_node();
    let holder = Fleet::leak(name);
    let pods: Vec<_> = (0..400 / fraction).map(|_| pod()).collect();
    sleep(Duration::from_secs(5));
    let title = format!(
        "{} namespaces, {} mounts",
        pods.len(),
        pods.len() * MOUNTS_EACH
    );
    heading(&["", &title]);

    let grep = time(
        3,
        &[
            "sh",
            "-c",
            &format!("grep -l {name} /proc/[0-9]*/mountinfo"),
        ],
    );
    let why = |target: &str, pid, peer: Duration| {
        assert_eq!(scenarios::why(target).pids(), [pid]);
        let took = time(5, &["busymount", "why", target]);
        let factor = peer.div_duration_f64(took);
        format!("{}, {factor:.1} times faster", ms(took))
    };
    row(&["grep of /proc/*/mountinfo", &ms(grep)]);
    peers(name);
    row(&["`why`, no agent", &why(name, holder.pid(), grep)]);
    let agent = Agent::start();
    row(&["`why`, agent running", &why(name, holder.pid(), grep)]);

    Fleet::mount(&others.names[0]);
    let path = Fleet::mount_point(&others.names[0]);
    let user = Process::holding(format!("exec 3<{path}"));
    sleep(Duration::from_secs(30));
    let fuser = time(3, &["fuser", "-m", &path]);
    row(&["`fuser -m PATH`", &ms(fuser)]);
    row(&["`why PATH`, agent running", &why(&path, user.pid(), fuser)]);
    drop(user);

    others.names[1..].iter().for_each(|name| Fleet::mount(name));
    let flush = flush_to_metric(&agent, name, || ());
    let more = others.names.len();
    row(&[
        &format!("failed flush to metric, {more} more volumes"),
        &ms(flush),
    ]);
    row(&["a scrape", &ms(median(21, || drop(agent.get("/metrics"))))]);

    let idle = |what| {
        sleep(Duration::from_mins(2));
        row(&[what, &share(agent.pid(), || sleep(IDLE))]);
    };
    idle("idle, with one device stuck");
    drop(holder);
    idle("idle");
    let pid = agent.pid();
    row(&[
        "a census of the whole node",
        &ms(Duration::from_secs_f64(
            agent
                .metrics()
                .value("busymount_census_duration_seconds", &[]),
        )),
    ]);
    row(&["resident memory, at rest", &mib(pid.kib("VmRSS"))]);
    row(&["resident memory, at peak", &mib(pid.kib("VmHWM"))]);
    row(&["BPF maps", &mib(maps_kib(pid))]);
    // The guest is thrown away, and tidying it would take longer than all of the above.
    std::process::exit(0);
}

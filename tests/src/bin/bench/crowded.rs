//! A node with 400 namespaces, 100,000 mounts, 1,200 processes and 24,000 open files, or a part
//! of that.

use std::{
    fs,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind};
use scenarios::{Agent, Fleet, Process, Scratch, sh};

use crate::{maps_kib, median, mib, processor_time, row};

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

fn time(runs: usize, script: &str) -> Duration {
    median(runs, || {
        assert!(
            Command::new("sh")
                .args(["-c", script])
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .status()
                .unwrap()
                .code()
                < Some(2)
        );
    })
}

fn ms(time: Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1000.0)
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
    row(&["", &title]);
    row(&["---"; 2]);

    let grep = time(3, &format!("grep -l {name} /proc/[0-9]*/mountinfo"));
    let why = || {
        assert_eq!(scenarios::why(name).pids(), [holder.pid()]);
        let took = time(5, &format!("exec busymount why {name}"));
        format!(
            "{}, {:.1} times faster",
            ms(took),
            grep.div_duration_f64(took)
        )
    };
    row(&["grep of /proc/*/mountinfo", &ms(grep)]);
    row(&[
        "fuser",
        &ms(time(3, &format!("fuser -m /dev/mapper/{name}"))),
    ]);
    row(&["`why`, no agent", &why()]);
    let agent = Agent::start();
    row(&["`why`, agent running", &why()]);

    others.names.iter().for_each(|name| Fleet::mount(name));
    let flushes = (1..=5).map(|failures| {
        // Odd pauses, so that some flushes meet the agent in the middle of something else.
        sleep(Duration::from_millis(137 * failures));
        sh(format!("! multipath -f {name}"));
        let start = Instant::now();
        while agent.metrics().count("busymount_flush_failures_total", &[]) < failures {
            sleep(Duration::from_millis(5));
        }
        start.elapsed()
    });
    row(&[
        &format!(
            "failed flush to metric, {} more volumes (worst of 5)",
            others.names.len()
        ),
        &ms(flushes.max().unwrap()),
    ]);
    row(&["a scrape", &ms(median(21, || drop(agent.get("/metrics"))))]);

    let idle = |what| {
        sleep(Duration::from_mins(2));
        let before = processor_time(agent.pid());
        sleep(IDLE);
        let share = processor_time(agent.pid())
            .saturating_sub(before)
            .div_duration_f64(IDLE);
        row(&[what, &format!("{:.3}% of a core", share * 100.0)]);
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

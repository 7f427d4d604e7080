//! What is measured, and how it is printed.

use std::{
    collections::BTreeMap,
    fs,
    io::Read,
    process::{Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use scenarios::{Agent, Metrics, Pid, Process, eventually, sh};

pub fn row(cells: &[&str]) {
    eprintln!("| {} |", cells.join(" | "));
}

pub fn heading(cells: &[&str]) {
    eprintln!();
    row(cells);
    row(&vec!["---"; cells.len()]);
}

pub fn ms(time: Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1000.0)
}

pub fn mib(kib: u64) -> String {
    format!("{:.1} MiB", kib as f64 / 1024.0)
}

pub fn median(runs: usize, mut action: impl FnMut()) -> Duration {
    let mut times: Vec<_> = (0..runs)
        .map(|_| {
            let start = Instant::now();
            action();
            start.elapsed()
        })
        .collect();
    times.sort();
    times[runs / 2]
}

/// The median time of a command that must not end in an error.
pub fn time(runs: usize, command: &[&str]) -> Duration {
    median(runs, || {
        let mut run = Command::new(command[0]);
        run.args(&command[1..]);
        let status = run.stdout(Stdio::null()).stderr(Stdio::null()).status();
        assert!(matches!(status.unwrap().code(), Some(0 | 1)), "{command:?}");
    })
}

/// The rows for the tools that an operator would try on a device.
pub fn peers(name: &str) {
    let device = format!("/dev/mapper/{name}");
    row(&["`fuser -m`", &ms(time(3, &["fuser", "-m", &device]))]);
    row(&["`lsof`", &ms(time(3, &["lsof", &device]))]);
}

/// Once it is attached.
pub fn mountsnoop() -> Process {
    sh(scenarios::MOUNT_TRACEFS);
    let peer = Process::spawn("exec mountsnoop >/dev/null").once_named("mountsnoop");
    eventually("mountsnoop to attach", || {
        sh("bpftool link list").matches("perf_event").count() >= 4
    });
    peer
}

/// The longest time from the end of a failed flush to a scrape that counts it. `before` comes
/// before each, and what it returns is kept until then.
pub fn flush_to_metric<T>(agent: &Agent, name: &str, before: impl Fn() -> T) -> Duration {
    const COUNTER: &str = "busymount_flush_failures_total";
    let earlier = agent.metrics().count(COUNTER, &[]);
    let flushes = (1..=5).map(|failures| {
        let _meanwhile = before();
        // Odd pauses, so that some flushes meet the agent in the middle of something else.
        sleep(Duration::from_millis(137 * failures));
        let mut log = agent.follow_log();
        sh(format!("! multipath -f {name}"));
        let start = Instant::now();
        // Scraping in a loop would take the one processor from the agent. It logs once it has counted.
        let mut logged = String::new();
        while !logged.contains("flush_failed") {
            sleep(Duration::from_millis(2));
            log.read_to_string(&mut logged).unwrap();
        }
        let (scraped, took) = (agent.get("/metrics").1, start.elapsed());
        assert_eq!(
            Metrics::parse(scraped).count(COUNTER, &[]),
            earlier + failures
        );
        took
    });
    flushes.max().unwrap()
}

/// How much of a core the process takes while `meanwhile` runs.
pub fn share(pid: Pid, meanwhile: impl FnOnce()) -> String {
    let (before, start) = (processor_time(pid), Instant::now());
    meanwhile();
    let used = processor_time(pid).saturating_sub(before);
    format!(
        "{:.3}% of a core",
        used.div_duration_f64(start.elapsed()) * 100.0
    )
}

/// Of all its threads.
pub fn processor_time(pid: Pid) -> Duration {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let each =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    Duration::from_nanos(
        each.map(|line| line.split(' ').next().unwrap().parse::<u64>().unwrap())
            .sum(),
    )
}

/// What the kernel keeps for the agent's maps. Older kernels leave a ring's pages out of `memlock`.
pub fn maps_kib(pid: Pid) -> u64 {
    let mut seen = BTreeMap::new();
    for file in fs::read_dir(format!("/proc/{pid}/fdinfo"))
        .unwrap()
        .flatten()
    {
        let text = fs::read_to_string(file.path()).unwrap_or_default();
        let field = |name| {
            text.lines()
                .find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok())
        };
        if let (Some(id), Some(locked)) = (field("map_id:"), field("memlock:")) {
            let ring = field("max_entries:").filter(|_| field("map_type:") == Some(27));
            seen.insert(id, locked.max(ring.unwrap_or(0)));
        }
    }
    seen.values().sum::<u64>() / 1024
}

//! The guest's side of `cargo xtask bench`. It prints Markdown tables on standard error, and on
//! standard output the commands that the harness runs.

#![expect(
    clippy::cast_precision_loss,
    reason = "measurements are rounded anyway"
)]

mod crowded;
mod overhead;

use std::{
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

use scenarios::{Agent, Pid, live_and_die, sh, stop_udev};

fn main() {
    stop_udev();
    match std::env::args().nth(1).as_deref() {
        Some("overhead") => overhead::measure(),
        Some("tenth") => crowded::measure(10),
        Some("crowded") => crowded::measure(1),
        Some("lifetimes") => lifetimes(),
        other => panic!("no part is called {other:?}"),
    }
}

fn row(cells: &[&str]) {
    eprintln!("| {} |", cells.join(" | "));
}

fn median(runs: usize, mut action: impl FnMut()) -> Duration {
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

/// Of all its threads.
fn processor_time(pid: Pid) -> Duration {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let each =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    Duration::from_nanos(
        each.map(|line| line.split(' ').next().unwrap().parse::<u64>().unwrap())
            .sum(),
    )
}

fn mib(kib: u64) -> String {
    format!("{:.1} MiB", kib as f64 / 1024.0)
}

/// What the kernel keeps for the agent's maps. Older kernels leave a ring's pages out of `memlock`.
fn maps_kib(pid: Pid) -> u64 {
    let mut seen = std::collections::BTreeMap::new();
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

fn lifetimes() {
    sh("modprobe dm_mod");
    let agent = Agent::start();
    row(&["Lifetimes", "Heap", "Open files", "Series"]);
    row(&["---"; 4]);
    let mut lived = 0;
    for total in [0, 1000, 4000, 7000, 10_000] {
        live_and_die(total - lived, || agent.catch_up());
        lived = total;
        // The agent gives memory back after its next census.
        sleep(Duration::from_mins(2));
        let (pid, series) = (agent.pid(), agent.metrics().samples().len());
        row(&[
            &total.to_string(),
            &mib(pid.kib("RssAnon")),
            &pid.open_files().to_string(),
            &series.to_string(),
        ]);
    }
}

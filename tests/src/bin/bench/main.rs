//! The guest's side of `cargo xtask bench`. It prints Markdown tables on standard error, and on
//! standard output the commands that the harness runs.

#![expect(
    clippy::cast_precision_loss,
    reason = "measurements are rounded anyway"
)]

mod crowded;
mod drain;
mod measures;
mod open_files;
mod overhead;

use std::{thread::sleep, time::Duration};

use scenarios::{Agent, Fleet, live_and_die, sh, stop_udev};

use self::measures::{heading, mib, ms, peers, row, time};

fn main() {
    stop_udev();
    match std::env::args().nth(1).as_deref() {
        Some("overhead") => overhead::measure(),
        Some("idle") => idle(),
        Some("tenth") => crowded::measure(10),
        Some("crowded") => crowded::measure(1),
        Some("drain-tenth") => drain::measure(25),
        Some("drain") => drain::measure(250),
        Some("descriptors") => open_files::descriptors(),
        Some("cycling") => open_files::cycling(),
        Some("lifetimes") => lifetimes(),
        other => panic!("no part is called {other:?}"),
    }
}

/// One leak and nothing else, where the start of the program is most of the cost.
fn idle() {
    let fleet = Fleet::new(1);
    let name = &fleet.names[0];
    let holder = Fleet::leak(name);
    assert_eq!(scenarios::why(name).pids(), [holder.pid()]);
    heading(&["", "An idle node"]);
    row(&["`why`, no agent", &ms(time(5, &["busymount", "why", name]))]);
    peers(name);
}

fn lifetimes() {
    sh("modprobe dm_mod");
    let agent = Agent::start();
    heading(&["Lifetimes", "Heap", "Open files", "Series"]);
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

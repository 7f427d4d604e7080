//! Hundreds of things at once, and thousands one after another.

use std::{collections::BTreeMap, process::Command, sync::Barrier, thread};

use scenarios::{Agent, Fleet, Process, check, eventually, live_and_die, sh, stop_udev};
use serde_json::Value;

const CROWD: usize = 200;

/// The one holder's pid in each record, by device. No device may have two records.
fn holders(records: &[Value]) -> BTreeMap<&str, u64> {
    let each = records
        .iter()
        .map(|record| match &record["holders"].as_array().unwrap()[..] {
            [holder] => (
                record["device"].as_str().unwrap(),
                holder["pid"].as_u64().unwrap(),
            ),
            _ => panic!("not one holder in {record}"),
        });
    let by_device: BTreeMap<_, _> = each.collect();
    assert_eq!(by_device.len(), records.len());
    by_device
}

fn pids<'a>(fleet: &'a Fleet, processes: &[Process]) -> BTreeMap<&'a str, u64> {
    fleet
        .names
        .iter()
        .map(String::as_str)
        .zip(processes.iter().map(|process| process.pid().0.into()))
        .collect()
}

#[test]
fn two_hundred_flushes_fail_at_once() {
    let fleet = Fleet::new(CROWD);
    let copies: Vec<_> = fleet.names.iter().map(|name| Fleet::leak(name)).collect();
    let agent = Agent::start();

    // Each waits at its start until the last is there, and then all go.
    let gate = Process::holding("exec 3>/run/gate; flock 3");
    let flush = |name| {
        Process::start(Command::new("sh").args([
            "-c",
            "flock -s /run/gate true; exec multipath -v0 -f $0",
            name,
        ]))
    };
    let mut flushes: Vec<_> = fleet.names.iter().map(|name| flush(name)).collect();
    drop(gate);
    scenarios::within(
        std::time::Duration::from_mins(5),
        "the flushes to end",
        || flushes.iter_mut().all(|flush| flush.status().is_some()),
    );

    agent.expect_failures("multipath", CROWD as u64);
    assert_eq!(
        holders(&agent.events("flush_failed")),
        pids(&fleet, &copies)
    );
    let metrics = agent.metrics();
    assert_eq!(metrics.series("busymount_device_blocked", &[]).len(), CROWD);
    assert_eq!(metrics.count("busymount_events_lost_total", &[]), 0);
}

#[test]
fn two_hundred_unmounts_are_refused_at_once_and_then_hang_at_once() {
    let fleet = Fleet::new(CROWD);
    let user = |name: &String| {
        Fleet::mount(name);
        Process::start(
            Command::new("busybox")
                .args(["sleep", "inf"])
                .current_dir(Fleet::mount_point(name)),
        )
    };
    let users: Vec<_> = fleet.names.iter().map(user).collect();
    let agent = Agent::start_with(Agent::NO_GRACE);
    let counts = || {
        [
            "busymount_unmounts_total",
            "busymount_unmount_failures_total",
        ]
        .map(|name| agent.metrics().count(name, &[]))
    };
    let start = Barrier::new(CROWD);
    let unmount = |name| {
        start.wait();
        (
            Fleet::unmount(name).is_ok(),
            rustix::thread::gettid().as_raw_pid(),
        )
    };

    thread::scope(|scope| {
        for name in &fleet.names {
            scope.spawn(|| assert!(!unmount(name).0));
        }
    });
    agent.catch_up();
    assert_eq!(counts(), [200, 200]);
    eventually("the records", || {
        agent.events("unmount_failed").len() >= CROWD
    });
    assert_eq!(
        holders(&agent.events("unmount_failed")),
        pids(&fleet, &users)
    );

    drop(users);
    fleet.dmsetup(&["suspend", "--nolockfs"]).expect_success();
    thread::scope(|scope| {
        let threads: Vec<_> = fleet
            .names
            .iter()
            .map(|name| scope.spawn(|| unmount(name)))
            .collect();
        let stuck = [("cause", "stuck_unmount")];
        eventually("all to hang", || {
            agent
                .metrics()
                .series("busymount_device_holder_info", &stuck)
                .len()
                == CROWD
        });
        let reports = check(&[]);
        fleet.dmsetup(&["resume"]).expect_success();
        for (name, thread) in fleet.names.iter().zip(threads) {
            let report = reports
                .iter()
                .find(|report| report.device_name() == name)
                .unwrap();
            assert_eq!(
                report.only(scenarios::Kind::Process).field("tid"),
                thread.join().unwrap().1
            );
        }
    });
    assert_eq!(counts(), [400, 200]);
}

#[test]
fn the_kernel_may_not_pad_the_agents_heap_into_huge_pages() {
    let agent = Agent::start();

    sh(format!(
        "grep '^THP_enabled:.0$' /proc/{}/status",
        agent.pid()
    ));
}

#[test]
fn lifetimes_leave_memory_files_and_series_where_they_were() {
    stop_udev();
    let agent = Agent::start();
    let live = |count| {
        live_and_die(count, || agent.catch_up());
        agent.catch_up();
        (
            agent.pid().kib("RssAnon"),
            agent.pid().open_files(),
            agent.metrics().samples().len(),
        )
    };

    // Enough to fill the list of episodes.
    let (memory, files, series) = live(300);
    let after = live(300);

    eventually("the memory to be where it was", || {
        agent.pid().kib("RssAnon") < memory + 512
    });
    assert_eq!((after.1, after.2), (files, series));
    agent.expect_failures("dmsetup", 600);
}

//! Failures and censuses in the middle of churn.

use std::{fs::File, os::fd::AsFd, thread};

use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};
use scenarios::{Agent, Cause, Fleet, Pid, Signal, State, try_sh, why};

use crate::{bind_and_unmount, while_repeating};

fn flush(name: &str) {
    try_sh(format!("multipath -f {name}")).expect_busy();
}

#[test]
fn a_flush_that_fails_in_a_storm_or_with_the_ring_full_is_reported() {
    let fleet = Fleet::new(3);
    let [first, second, busy] = [0, 1, 2].map(|index| fleet.names[index].as_str());
    let agent = Agent::start_with(Agent::NO_GRACE);
    let holder = Fleet::leak(first);
    Fleet::mount(busy);
    let churn = || bind_and_unmount(&Fleet::mount_point(busy));

    while_repeating(churn, || {
        flush(first);
        assert_eq!(
            agent.event("flush_failed")["holders"][0]["pid"],
            holder.pid().0
        );
    });

    agent.signal(Signal::STOP);
    (0..4000).for_each(|_| churn());
    Fleet::unmount(busy).unwrap();
    let _unseen = Fleet::leak(second);
    flush(first);
    agent.signal(Signal::CONT);

    let metrics = agent.metrics_with("busymount_device_leaked", &[("device", second)]);
    assert!(metrics.count("busymount_events_lost_total", &[]) > 0);
    agent.expect_failures("multipath", 2);
    assert_eq!(agent.events("events_lost").len(), 1);
    assert_eq!(agent.why(busy).state, State::Free);
}

/// Runs `work` in a thread that has entered the namespace of `pid`.
fn inside(pid: Pid, work: impl FnOnce() + Send) {
    let enter = || {
        // SAFETY: only the working directory is unshared.
        unsafe { unshare_unsafe(UnshareFlags::FS) }.unwrap();
        move_into_link_name_space(
            File::open(format!("/proc/{pid}/ns/mnt")).unwrap().as_fd(),
            None,
        )
        .unwrap();
        work();
    };
    thread::scope(|scope| scope.spawn(enter).join().unwrap());
}

#[test]
fn a_census_amid_churn_names_the_holder_and_nobody_else() {
    let fleet = Fleet::new(2);
    let [leaked, other] = [0, 1].map(|index| fleet.names[index].as_str());
    let holder = Fleet::leak(leaked);
    Fleet::mount(other);
    let _agent = Agent::start();
    // One churns the very list that the census walks; the other, every other list.
    let mounts = || {
        inside(holder.pid(), || {
            (0..20).for_each(|_| bind_and_unmount(&Fleet::mount_point(leaked)));
        });
    };
    let namespaces = || {
        inside(Pid(1), || {
            // SAFETY: only the mounts are unshared.
            unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.unwrap();
            bind_and_unmount(&Fleet::mount_point(other));
        });
    };

    let reports: Vec<_> = while_repeating(mounts, || {
        while_repeating(namespaces, || (0..40).map(|_| why(leaked)).collect())
    });

    // The thread that makes the binds is in the holder's namespace, so it may be named too.
    let culprits = [Pid(std::process::id()), holder.pid()];
    for report in &reports {
        assert_eq!(report.state, State::Leaked, "{report}");
        assert!(
            report.pids().iter().all(|pid| culprits.contains(pid)),
            "{report}"
        );
        assert!(
            report
                .namespaces()
                .iter()
                .all(|inode| *inode == holder.pid().mount_namespace()),
            "{report}"
        );
        assert!(
            !report.complete
                || report.pids().contains(&holder.pid()) && report.causes() == [Cause::PrivateCopy],
            "{report}"
        );
    }
    assert!(reports.iter().any(|report| report.complete));
}

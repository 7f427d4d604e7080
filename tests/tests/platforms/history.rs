//! The probes tell the same, whichever way they are attached.

use scenarios::{
    Agent, Namespace, Process, Propagation, Scratch, State, Volume, eventually, sh, try_sh,
};

use crate::{expect_blocked_flush, has_fentry};

#[test]
fn a_report_says_who_made_the_copy_and_who_failed_to_unmount() {
    expect_history(&Agent::start());
}

pub fn expect_history(agent: &Agent) {
    let (volume, memory) = (Volume::staged(), Scratch::new());
    sh(format!("mount -t tmpfs none {memory}"));
    for path in [volume.mount_point(), memory.path()] {
        let user = Process::holding(format!("cd {path}"));
        for _ in 0..2 {
            try_sh(format!("umount {path}")).expect_busy();
        }
        let report = agent.why(path);
        assert_eq!(report.pids(), [user.pid()]);
        try_sh(format!("busymount why {path}")).expect_text("2 unmounts failed");
    }
    sh(format!("umount {memory}"));
    let copy = Namespace::copy(Propagation::Private);

    volume.unmount();

    assert_eq!(agent.why(&volume).state, State::Leaked);
    expect_blocked_flush(agent, &volume, copy.pid());
    let report = agent.why(&volume).to_string();
    for actor in ["\"unshare\"", "\"umount\""] {
        assert!(report.contains(actor), "no {actor} in {report}");
    }
    let metrics = agent.metrics();
    assert_eq!(metrics.count("busymount_unmount_failures_total", &[]), 2);
    assert_eq!(metrics.count("busymount_events_lost_total", &[]), 0);
}

/// A kretprobe follows about ten calls at once.
#[test]
fn each_of_many_unmounts_at_once_is_seen_or_counted_as_skipped() {
    const UNMOUNTS: u64 = 24;
    let (volume, binds) = (Volume::mounted(), Scratch::new());
    let agent = Agent::start();
    let source = volume.mount_point();
    let paths: Vec<_> = (0..UNMOUNTS).map(|it| format!("{binds}/{it}")).collect();
    for path in &paths {
        std::fs::create_dir(path).unwrap();
        rustix::mount::mount_bind(source, path).unwrap();
    }

    let start = std::sync::Barrier::new(paths.len());
    std::thread::scope(|scope| {
        for path in &paths {
            scope.spawn(|| {
                start.wait();
                rustix::mount::unmount(&**path, rustix::mount::UnmountFlags::empty()).unwrap();
            });
        }
    });

    let counts = || {
        let metrics = agent.metrics();
        [
            "busymount_unmounts_total",
            "busymount_probe_runs_skipped_total",
        ]
        .map(|name| metrics.count(name, &[]))
    };
    eventually("each unmount to be accounted for", || {
        counts().iter().sum::<u64>() >= UNMOUNTS
    });
    let [seen, skipped] = counts();
    println!("{seen} seen, {skipped} skipped; fentry: {}", has_fentry());
    assert!(seen > 0 && seen <= UNMOUNTS);
    agent.expect_quiet();
}

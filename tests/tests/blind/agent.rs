//! A worker that cannot start, or hangs.

use std::fs;
use std::time::Duration;

use scenarios::{Agent, Cleanup, sh, within};

#[test]
fn a_worker_that_could_not_start_is_tried_again() {
    sh("mount -t tmpfs none /sys/kernel/btf");
    let hidden = Cleanup::new("umount /sys/kernel/btf");
    let agent = Agent::spawn("", &["--keep-running"]);
    agent.event("not_tracing");
    assert_eq!(
        [agent.get("/healthz").0, agent.get("/readyz").0],
        [200, 503]
    );

    drop(hidden);

    let agent = agent.once_ready();
    assert_eq!(agent.metrics().count("busymount_up", &[]), 1);
    agent.expect_quiet();
}

#[test]
fn a_hung_worker_fails_healthz_until_it_moves_again() {
    let agent = Agent::start_with(&["--keep-running"]);
    let threads = fs::read_dir(format!("/proc/{}/task", agent.pid())).unwrap();
    let mut threads = threads.map(|thread| thread.unwrap().path());
    let worker = threads.find(|thread| {
        fs::read_to_string(thread.join("comm")).is_ok_and(|name| name == "census\n")
    });
    let worker = worker.unwrap().file_name().unwrap().display().to_string();
    // The freezer of a threaded cgroup stops one thread of a process.
    let (process, thread) = ("/sys/fs/cgroup/agent", "/sys/fs/cgroup/agent/worker");
    sh(format!(
        "mkdir -p {thread}; echo threaded >{thread}/cgroup.type; echo {} >{process}/cgroup.procs
         echo {worker} >{thread}/cgroup.threads; echo 1 >{thread}/cgroup.freeze",
        agent.pid()
    ));

    within(Duration::from_secs(90), "/healthz to fail", || {
        agent.get("/healthz").0 == 503
    });
    assert_eq!(agent.metrics().count("busymount_up", &[]), 0);

    sh(format!("echo 0 >{thread}/cgroup.freeze"));
    let agent = agent.once_ready();
    agent.expect_quiet();
    drop(agent);
    sh(format!("rmdir {thread} {process}"));
}

//! `release` keeps every guard, or refuses.

use std::os::unix::net::UnixListener;
use std::thread;

use scenarios::{Agent, Cleanup, Scratch, Signal, State, Volume, busymount, sh, why};

#[track_caller]
fn expect_refusal(volume: &Volume, flags: &[&str], words: &str) {
    let outcome = busymount(&[&["release", volume.name(), "--apply", "--json"], flags].concat());
    outcome
        .expect_code(1)
        .expect_text("\"incomplete\"")
        .expect_text(words);
    assert_eq!(volume.open_count(), 1);
}

#[test]
fn an_agent_that_is_there_and_says_nothing_refuses_it() {
    let agent = Agent::start();
    let volume = Volume::staged();
    let _holder = volume.leak();

    agent.signal(Signal::STOP);
    expect_refusal(&volume, &[], "does not answer");
    agent.signal(Signal::CONT);

    busymount(&["release", volume.name(), "--apply"]).expect_success();
}

#[test]
fn a_socket_that_is_not_roots_is_not_believed() {
    let volume = Volume::staged();
    let _holder = volume.leak();
    let socket = format!("{}/socket", Scratch::new());
    let listener = UnixListener::bind(&socket).unwrap();
    // A client is told the credentials of the thread that last called `listen`.
    thread::scope(|scope| {
        scope.spawn(|| {
            rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(65534)).unwrap();
            rustix::net::listen(&listener, 8).unwrap();
        });
    });

    busymount(&["why", volume.name(), "--socket", &socket])
        .expect_code(1)
        .expect_text("not root")
        .expect_text("is leaked");
    expect_refusal(&volume, &["--socket", &socket], "not root");
}

#[test]
fn a_runtimes_file_that_is_late_or_damaged_refuses_it() {
    let volume = Volume::staged();
    let id = "d".repeat(64);
    let (cgroup, directory) = (
        format!("/sys/fs/cgroup/docker/{id}"),
        format!("/var/lib/docker/containers/{id}"),
    );
    let _files = Cleanup::new(format!(
        "rmdir {cgroup} /sys/fs/cgroup/docker; rm -r /var/lib/docker"
    ));
    let holder = volume.leak();
    sh(format!(
        "mkdir -p {cgroup} {directory}; echo {} >{cgroup}/cgroup.procs",
        holder.pid()
    ));

    sh(format!("echo '{{\"Name\":' >{directory}/config.v2.json"));
    expect_refusal(&volume, &[], "could not be read");
    let report = why(&volume);
    assert_eq!((report.state, report.complete), (State::Leaked, false));
    busymount(&["why", volume.name(), "--log.level", "debug"])
        .expect_text(&format!("{directory}/config.v2.json"));

    // A FUSE mount that no daemon ever answers. A look-up there waits, and can be killed.
    let silent = scenarios::Process::holding(format!(
        "modprobe fuse; exec 3<>/dev/fuse; mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 silent {directory}"
    ));
    let _mount = Cleanup::new(format!("umount --no-canonicalize --lazy {directory}"));
    expect_refusal(&volume, &[], "did not answer in time");
    drop(silent);
}

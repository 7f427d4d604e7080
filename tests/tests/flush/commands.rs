//! Each command that removes a map counts one failure for each held device that it leaves.

use std::os::{
    linux::net::SocketAddrExt,
    unix::net::{SocketAddr, UnixListener},
};

use scenarios::{Agent, Process, Signal, State, Volume, eventually, sh, try_sh, wait_for};

#[test]
fn dmsetup_counts_once_however_often_it_retries() {
    let agent = Agent::start();
    let volume = Volume::mounted();
    let _holder = volume.leak();

    for options in ["", "--retry"] {
        agent.expect_new_failures("dmsetup", 1, || {
            try_sh(format!("dmsetup remove {options} {volume}")).expect_busy()
        });
    }

    let report = agent.why(&volume);
    assert_eq!(report.state, State::Blocked);
    assert_eq!(report.attempts(), [("dmsetup", "busy"); 2]);
}

#[test]
fn a_deferred_removal_and_a_retry_that_succeeds_count_none() {
    let agent = Agent::start();
    let volume = Volume::mounted();

    let holder = volume.leak();
    sh(format!("dmsetup remove --deferred {volume}"));
    agent.expect_quiet();
    assert!(volume.exists());
    drop(holder);
    eventually("the deferred removal", || !volume.exists());

    volume.create_map();
    volume.mount();
    let holder = volume.leak();
    let mut dmsetup = Process::spawn(format!("exec dmsetup remove --retry {volume}"));
    eventually("dmsetup to sleep after a refusal", || {
        dmsetup.pid().is_in("nanosleep")
    });
    drop(holder);
    assert!(dmsetup.wait().success());
    agent.expect_quiet();
}

#[test]
fn a_sweep_fails_once_for_each_leaked_map() {
    let agent = Agent::start();
    let leaked = [Volume::mounted(), Volume::mounted()];
    let _holders = leaked.each_ref().map(Volume::leak);
    let mounted = Volume::mounted();

    agent.expect_new_failures("multipath", 2, || try_sh("multipath -F").expect_busy());

    for volume in &leaked {
        assert_eq!(agent.why(volume).state, State::Blocked);
    }
    assert_eq!(agent.why(&mounted).state, State::InUse);
}

#[test]
fn a_map_that_the_node_has_mounted_is_blocked_by_the_second_refusal() {
    let agent = Agent::start();
    let volume = Volume::mounted();

    for state in [State::InUse, State::Blocked] {
        agent.expect_new_failures("multipath", 1, || volume.flush().expect_busy());
        assert_eq!(agent.why(&volume).state, state);
    }
}

#[test]
fn a_flush_that_its_caller_kills_counts() {
    let agent = Agent::start();
    let volume = Volume::mounted();
    let _holder = volume.leak();
    // A daemon that never answers keeps multipath waiting. The `tools` suite stops a real one.
    let address = SocketAddr::from_abstract_name("/org/kernel/linux/storage/multipathd").unwrap();
    let daemon = UnixListener::bind_addr(&address).unwrap();
    daemon.set_nonblocking(true).unwrap();

    for signal in [Signal::TERM, Signal::KILL] {
        agent.expect_new_failures("multipath", 1, || {
            let mut multipath = Process::spawn(format!("exec multipath -f {volume}"));
            let _request = wait_for("multipath to call the daemon", || daemon.accept().ok());
            multipath.signal(signal);
            assert_eq!(multipath.wait().code(), None);
        });
    }
    assert_eq!(agent.why(&volume).state, State::Blocked);
}

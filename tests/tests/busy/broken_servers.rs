//! Mounts whose server or daemon has died or hangs.

use std::fmt::Display;
use std::time::{Duration, Instant};

use scenarios::{
    Agent, Fuse, Kind, Namespace, NfsServer, Pid, Process, Propagation, Report, Scratch, Signal,
    State, busymount, eventually, modules_have_types, sh, try_sh, wait_for, why,
};

use crate::{expect_unmountable, follow, is_mounted};

/// The first report that has this fault. `why` must then end within two seconds.
#[track_caller]
fn once_broken(target: impl Display, fault: &str) -> Report {
    wait_for(fault, || {
        Some(why(&target)).filter(|report| !report.faults().is_empty())
    });
    let start = Instant::now();
    let report = why(&target);
    println!("it took {:?}", start.elapsed());
    assert!(start.elapsed() < Duration::from_secs(2));
    assert_eq!(report.faults(), [fault]);
    report
}

fn by(report: &Report, via: &str) -> Vec<Pid> {
    let processes = report.holders_of_kind(Kind::Process).into_iter();
    processes
        .filter(|it| it.field("via") == via)
        .filter_map(|it| it.pid)
        .collect()
}

fn waiting_in(function: &str, command: &str) -> Process {
    let waiter = Process::spawn(format!("exec {command}"));
    eventually("it to wait", || waiter.pid().is_in(function));
    waiter
}

#[test]
fn a_fuse_mount_whose_daemon_has_died_is_disconnected() {
    let fuse = Fuse::start("");
    let user = Process::holding(format!("exec 3<{fuse}/file"));
    fuse.signal(Signal::KILL);

    let report = once_broken(&fuse, "disconnected");
    assert_eq!(report.pids(), [user.pid()]);
    follow(&report, &fuse);
}

#[test]
fn a_stopped_fuse_daemon_is_let_go_on() {
    let fuse = Fuse::start("");
    // It has used the mount, holds it, and now sleeps for another reason.
    let user = Process::spawn(format!(
        "cd {fuse}; read -r _ <file || true; sleep inf & wait"
    ));
    eventually("it to wait", || {
        user.pid().is_in("do_wait") || user.pid().is_in("sigsuspend")
    });
    fuse.signal(Signal::STOP);
    let mut waiter = waiting_in("fuse", &format!("stat {fuse}/new"));

    let report = once_broken(&fuse, "unresponsive");
    assert_eq!(
        (by(&report, "waiting"), by(&report, "serving")),
        (vec![waiter.pid()], vec![fuse.pid()])
    );
    let start = Instant::now();
    busymount(&["why", &format!("{fuse}/not/cached")])
        .expect_code(2)
        .expect_text("could hang");
    assert!(start.elapsed() < Duration::from_secs(2));
    report.follow();
    waiter.wait();
    drop(user);
    expect_unmountable(&fuse);
}

#[test]
fn a_fuse_daemon_that_hangs_is_ended() {
    let below = Fuse::start("");
    let (fuse, _agent) = (Fuse::showing(&below.to_string(), ""), Agent::start());
    let script = format!("exec <{fuse}/file; kill -STOP {}; read -r _", below.pid());
    let reader = waiting_in("vfs_read", &format!("sh -c '{script}'"));
    let waiter = waiting_in("fuse", &format!("stat {fuse}/new"));

    let report = once_broken(&fuse, "unresponsive");
    let mut waiters = by(&report, "waiting");
    waiters.sort();
    assert_eq!(
        (waiters, by(&report, "serving")),
        (vec![reader.pid(), waiter.pid()], vec![fuse.pid()])
    );
    assert!(report.advice().contains("is lost"), "{report}");
    follow(&report, &fuse);
    below.signal(Signal::CONT);
}

#[test]
fn a_process_that_waits_for_the_last_of_many_files_is_named() {
    let fuse = Fuse::start("");
    let opens = format!("for _ in {{1..100}}; do exec {{fd}}<{fuse}/file; done");
    let mut reader = Process::spawn(format!(
        "exec bash -c '{opens}; kill -STOP $$; read -r -u $fd _'"
    ));
    eventually("it to open them", || reader.pid().is_stopped());
    fuse.signal(Signal::STOP);
    eventually("the daemon to stop", || fuse.pid().is_stopped());
    reader.signal(Signal::CONT);
    eventually("it to wait", || reader.pid().is_in("fuse"));

    let report = once_broken(&fuse, "unresponsive");
    assert_eq!(by(&report, "waiting"), [reader.pid()], "{report}");
    report.follow();
    reader.wait();
}

#[test]
fn an_nfs_server_that_has_gone_is_named_with_those_who_wait() {
    let server = NfsServer::exporting(Scratch::new().path());
    let [old, new] = [3, 4].map(|version| {
        let path = Scratch::new();
        sh(server.mount_command(version, &path));
        path
    });
    let idle = Process::holding(format!("cd {old}"));
    server.stop();
    let waiters = [&old, &new].map(|path| waiting_in("rpc_", &format!("stat {path}")));

    for (path, waiter) in [&old, &new].into_iter().zip(&waiters) {
        let report = once_broken(path, "unresponsive");
        assert_eq!(report.json["faults"][0]["server"], "127.0.0.1");
        assert_eq!(by(&report, "waiting"), [waiter.pid()], "{report}");
        assert!(report.advice().contains("loses"), "{report}");
        follow(&report, path);
    }
    assert!(idle.pid().has_ended());
    server.start();
}

#[test]
fn a_directory_that_the_server_has_lost_is_stale() {
    let exported = Scratch::new();
    let server = NfsServer::exporting(exported.path());
    for version in [3, 4] {
        let [lost, kept] = ["lost", "kept"].map(|name| {
            let path = Scratch::new();
            sh(format!("mkdir -p {exported}/{name}; mount -t nfs -o vers={version},nolock,noac {server}/{name} {path}"));
            path
        });
        sh(format!(
            "mkdir {kept}/a; mv {kept}/a {kept}/b; chmod 700 {kept}; rmdir {kept}/b; rmdir {exported}/lost"
        ));
        try_sh(format!("ls {lost}"))
            .expect_failure()
            .expect_text("Stale");

        if version == 3 || modules_have_types() {
            follow(&once_broken(&lost, "stale"), &lost);
        } else {
            assert_eq!(why(&lost).state, State::Free);
            sh(format!("umount --no-canonicalize {lost}"));
        }
        expect_unmountable(&kept);
    }
}

#[test]
fn the_copy_of_a_mount_whose_daemon_has_died_is_released() {
    let fuse = Fuse::start("");
    let holder = Namespace::copy(Propagation::Private);
    fuse.signal(Signal::KILL);
    follow(&once_broken(&fuse, "disconnected"), &fuse);

    let report = once_broken(&fuse, "disconnected");
    assert_eq!(
        (report.state, report.pids()),
        (State::Leaked, vec![holder.pid()])
    );
    report.follow();
    assert_eq!(why(&fuse).state, State::Free);
}

#[test]
fn a_mount_below_a_dead_one_goes_with_that() {
    let fuse = Fuse::start("");
    sh(format!(
        "mkdir {fuse}/below; mount -t tmpfs below {fuse}/below"
    ));
    let user = Process::holding(format!("cd {fuse}/below"));
    fuse.signal(Signal::KILL);

    let report = once_broken(format!("{fuse}/below"), "disconnected");
    assert!(
        report.commands().is_empty() && report.advice().contains(&format!("why {fuse} ")),
        "{report}"
    );
    why(&fuse).follow();
    assert!(user.pid().has_ended() && !is_mounted(&fuse));
}

#[test]
fn no_name_is_looked_up_on_an_image_whose_file_is_on_fuse() {
    let (fuse, path) = (Fuse::start(""), Scratch::new());
    sh(format!(
        "cp /var/lib/blank/ext4 {fuse}/image; modprobe loop; mount -o loop {fuse}/image {path}; udevadm settle"
    ));
    let user = Process::holding(format!("cd {path}"));

    busymount(&["why", &format!("{path}/lost+found/a")])
        .expect_code(2)
        .expect_text("could hang");
    drop(user);
    sh(format!("umount {path}"));
    eventually("the loop device to let go", || {
        why(&fuse).state == State::Free
    });
}

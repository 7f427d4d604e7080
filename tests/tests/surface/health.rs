//! The agent's routes, and what it says about itself and about a node in trouble.

use std::{fs, net::TcpListener};

use rustix::mount::{UnmountFlags, mount_bind, unmount};
use scenarios::{
    Agent, Cleanup, Namespace, Process, Propagation, Scratch, Signal, Volume, eventually, http_get,
    sh, wait_for,
};

use crate::{node, seen::Seen, trace::Trace};

#[test]
fn routes_and_the_agents_own_records() {
    let mut seen = Seen::default();
    with_no_flags(&mut seen);
    with_all_going_wrong(&mut seen);

    let mut idle = Agent::spawn(&node::without_btf(), &["--keep-running"]);
    idle.event("not_tracing");
    routes("not_tracing", &mut seen);
    idle.stop(Signal::TERM);
    idle.event("stopped");
    seen.log(&idle);

    let mut failed = Agent::spawn(&node::without_btf(), &[]);
    failed.event("failed");
    // It is ending by itself, and this signal does nothing to it.
    let status = failed.stop(Signal::CONT);
    seen.add(format!("exit run cannot_start {}", status.code().unwrap()));
    seen.log(&failed);

    seen.expect(&[include_str!("pinned/health.txt")]);
}

fn routes(situation: &str, seen: &mut Seen) {
    for route in ["/", "/healthz", "/readyz", "/metrics"] {
        let (status, _) = wait_for(route, || http_get(Agent::ADDRESS, route));
        seen.add(format!("http {situation} {route} {status}"));
    }
}

/// `--help` has the default address only as prose.
fn with_no_flags(seen: &mut Seen) {
    let mut agent = Process::spawn("exec busymount run");
    eventually("an agent on the default port", || {
        matches!(http_get("127.0.0.1:10116", "/readyz"), Some((200, _)))
    });
    seen.add("flag run --web.listen-address default :10116");
    routes("ready", seen);
    agent.signal(Signal::TERM);
    seen.add(format!("exit run sigterm {}", agent.wait().code().unwrap()));
}

/// It can have neither its port, its socket, its directory nor one of its probes.
fn with_all_going_wrong(seen: &mut Seen) {
    // The port of the agent before stays bound while its probes detach.
    let squatter = wait_for("the port", || TcpListener::bind(Agent::ADDRESS).ok());
    let obstacle = Scratch::new().write("file", "");
    let (directory, socket) = (format!("{obstacle}/text"), format!("{obstacle}/socket"));
    let agent = Agent::spawn(
        &node::without_a_hook(),
        &["--textfile.directory", &directory, "--socket", &socket],
    );
    for event in [
        "listen_failed",
        "textfile_failed",
        "probe_missing",
        "socket_failed",
        "ready",
    ] {
        agent.event(event);
    }
    sh(format!("rm {obstacle}; mkdir -p {directory}"));
    agent.event("textfile_written");
    let written = fs::exists(format!("{directory}/busymount.prom")).unwrap();
    seen.add_if(written, "textfile busymount.prom");
    seen.log(&agent);
    drop((agent, squatter));
}

#[test]
fn a_mount_storm_and_lost_events() {
    node::become_a_service();
    let mut seen = Seen::default();
    // A storm is a quarter of the limit, so a low limit makes it cheap.
    let limit = sh("cat /proc/sys/fs/mount-max; echo 400 >/proc/sys/fs/mount-max");
    let _limit = Cleanup::new(format!("echo {limit} >/proc/sys/fs/mount-max"));
    let volume = Volume::mounted();
    let agent = Agent::start();
    let trace = Trace::start(volume.name());
    let directory = volume.mount_point();

    let storm = Namespace::copy_and(
        Propagation::Private,
        format!("for _ in $(seq 7); do mount --rbind {directory} {directory}/lost+found; done"),
    );
    agent.event("mount_storm");
    drop(storm);

    agent.signal(Signal::STOP);
    trace.signal(Signal::STOP);
    let target = Scratch::new();
    for _ in 0..4000 {
        mount_bind(directory, target.path()).unwrap();
        unmount(target.path(), UnmountFlags::empty()).unwrap();
    }
    agent.signal(Signal::CONT);
    trace.signal(Signal::CONT);
    agent.event("events_lost");
    trace.until("lost", None, &mut seen);
    seen.log(&agent);

    seen.expect(&[include_str!("pinned/storm.txt")]);
}

//! Clients, directories and log readers that do not play along.

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::TcpStream,
    os::unix::{fs::OpenOptionsExt, net::UnixStream},
    time::Duration,
};

use scenarios::{
    Agent, Cleanup, Fleet, Metrics, Process, Scratch, Signal, State, eventually, http_get, sh,
    try_sh, wait_for,
};

const SOCKET: &str = "/run/busymount/agent.sock";

/// All that the agent says before it hangs up.
fn answer(mut stream: impl Read + Write, request: &[u8]) -> String {
    // It may hang up before it has heard everything.
    let _ = stream.write_all(request);
    let mut answer = Vec::new();
    let _ = stream.read_to_end(&mut answer);
    String::from_utf8_lossy(&answer).into_owned()
}

#[test]
fn stalled_and_oversized_clients_keep_nobody_out() {
    let fleet = Fleet::new(1);
    let name = &fleet.names[0];
    let _holder = Fleet::leak(name);
    let agent = Agent::start();
    let (web, socket) = (
        || TcpStream::connect(Agent::ADDRESS).unwrap(),
        || UnixStream::connect(SOCKET).unwrap(),
    );
    let files = agent.pid().open_files();

    let mut stalled: Vec<_> = (0..300).map(|_| (web(), socket())).collect();
    stalled[299]
        .0
        .write_all(b"GET /metrics HTTP/1.1\r\nHost: slo")
        .unwrap();
    try_sh(format!("multipath -f {name}")).expect_busy();

    agent.expect_failures("multipath", 1);
    assert_eq!(agent.why(name).state, State::Blocked);
    assert!(agent.pid().open_files() <= files + 64 + 32 + 2);
    let long = format!("GET /metrics HTTP/1.1\r\nX: {}", "x".repeat(17 << 10));
    assert!(answer(web(), &long.as_bytes()[..16 << 10]).contains(" 431 "));
    assert!(answer(web(), b"\x16\x03\x01 not HTTP\r\n\r\n").contains(" 400 "));
    assert!(answer(web(), b"POST /release HTTP/1.0\r\n\r\n").contains(" 405 "));
    for request in [&b"{\"Why\":7}\n"[..], &vec![b'['; 1 << 20]] {
        assert!(answer(socket(), request).contains("one line of JSON"));
    }
    let (slow, _) = stalled.pop().unwrap();
    slow.set_read_timeout(Some(Duration::from_secs(30)))
        .unwrap();
    assert_eq!((&slow).read(&mut [0]).unwrap(), 0, "it should hang up");
}

#[test]
fn a_missing_or_full_textfile_directory_is_said_once_and_mends() {
    let directory = format!("{}/textfiles", Scratch::new());
    let agent = Agent::start_with(&["--textfile.directory", &directory]);
    let is_up = || {
        fs::read_to_string(format!("{directory}/busymount.prom"))
            .is_ok_and(|text| text.contains("busymount_up 1"))
    };
    assert!(
        agent.event("textfile_failed")["message"]
            .to_string()
            .contains("No such file")
    );

    sh(format!(
        "mkdir {directory}; mount -t tmpfs -o size=64k none {directory}"
    ));
    let _directory = Cleanup::new(format!("umount --lazy {directory}"));
    eventually("the file", is_up);
    eventually("the disk to be full", || {
        try_sh(format!("cat /dev/zero >>{directory}/filler; exit 0"));
        sh("unshare --mount true");
        agent
            .events("textfile_failed")
            .iter()
            .any(|record| record["message"].to_string().contains("No space"))
    });

    assert!(is_up(), "the last file should stay whole");
    assert_eq!(agent.metrics().count("busymount_up", &[]), 1);
}

#[test]
fn a_blocked_log_stops_neither_tracing_nor_the_end() {
    let fleet = Fleet::new(1);
    let name = &fleet.names[0];
    let _holder = Fleet::leak(name);
    let pipe = format!("{}/log", Scratch::new());
    sh(format!("mkfifo {pipe}"));
    let mut stuffed = File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(&pipe)
        .unwrap();
    while stuffed.write(&[b'\n'; 4096]).is_ok() {}
    let mut agent = Process::spawn(format!(
        "exec busymount run --web.listen-address {} >{pipe} 2>&1",
        Agent::ADDRESS
    ));
    let scrape = |name| {
        wait_for(name, || {
            Some(Metrics::parse(http_get(Agent::ADDRESS, "/metrics")?.1))
                .filter(|all| all.has(name, &[]))
        })
    };
    scrape("busymount_devices");

    try_sh(format!("multipath -f {name}")).expect_busy();

    scrape("busymount_device_blocked");
    agent.signal(Signal::TERM);
    assert!(agent.wait().success());
}

#[test]
fn no_signal_leaves_a_probe_behind() {
    sh("modprobe dm_mod");
    let in_kernel = || {
        sh(
            "bpftool prog list; bpftool link list; bpftool map list | grep -E 'ACTIVITY|WINDOW' || true",
        )
    };
    let is_ours = |list: String| {
        ["tracing", "raw_tracepoint", "kprobe", "ringbuf", "WINDOW"]
            .iter()
            .any(|kind| list.contains(kind))
    };
    for signal in [Signal::TERM, Signal::KILL] {
        let mut agent = Agent::start();
        assert!(is_ours(in_kernel()));
        agent.stop(signal);
        eventually("the probes to go", || !is_ours(in_kernel()));
    }
}

//! `busymount run`, seen from outside.

use std::{
    fmt, fs,
    io::{Read, Seek, SeekFrom, Write},
    net::TcpStream,
    process::ExitStatus,
    thread,
    time::Duration,
};

use serde_json::Value;

use crate::{
    Metrics, Pid, Process, Report, Scratch, Signal, check, eventually, quote, wait_for, why,
};

const FAILURES: &str = "busymount_flush_failures_total";

/// A running agent that logs JSON. Dropping it asserts that it is still there, and that it ends
/// well on SIGTERM. If the scenario fails, its log and its metrics are printed.
#[must_use]
pub struct Agent {
    process: Process,
    log: String,
    stopped: bool,
    flags: Vec<String>,
    state: String,
}

impl Agent {
    pub const ADDRESS: &str = "127.0.0.1:10116";
    /// With no grace, a false `leaked` or `at_risk` would show at once.
    pub const NO_GRACE: &[&str] = &["--leak.grace", "0s"];

    /// Starts it, and waits until it is ready.
    #[track_caller]
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    #[track_caller]
    pub fn start_with(flags: &[&str]) -> Self {
        Self::spawn("", flags).once_ready()
    }

    /// Starts it without waiting, behind `launcher`: a command line, like `setpriv …`, that
    /// executes the rest.
    pub fn spawn(launcher: &str, flags: &[&str]) -> Self {
        let flags = flags.iter().map(|flag| quote(flag)).collect();
        Self::spawn_in(format!("{}/state", Scratch::new()), launcher, flags)
    }

    /// Starts it with this state directory, and waits until it is ready.
    #[track_caller]
    pub fn start_in(state: &str) -> Self {
        Self::spawn_in(state.to_owned(), "", Vec::new()).once_ready()
    }

    /// Starts another with the same flags and state directory, and waits until that is ready.
    #[track_caller]
    pub fn successor(&self) -> Self {
        Self::spawn_in(self.state.clone(), "", self.flags.clone()).once_ready()
    }

    /// Sends `signal`, and starts its successor at once, while this one may still be dying.
    #[track_caller]
    pub fn restart(&mut self, signal: Signal) {
        self.signal(signal);
        self.stopped = true;
        let next = Self::spawn_in(self.state.clone(), "", self.flags.clone());
        // Until then it might answer in its successor's place.
        self.process.wait();
        *self = next.once_ready();
    }

    pub fn state_directory(&self) -> &str {
        &self.state
    }

    /// Waits until its state file has `words`.
    #[track_caller]
    pub fn wait_until_saved(&self, words: &str) {
        eventually(&format!("{words:?} in the state file"), || {
            fs::read_to_string(format!("{}/state.json", self.state))
                .is_ok_and(|text| text.contains(words))
        });
    }

    fn spawn_in(state: String, launcher: &str, flags: Vec<String>) -> Self {
        let log = Scratch::new().write("agent.log", "");
        // As variables, these give way to a scenario's own flags.
        let process = Process::spawn(format!(
            "export BUSYMOUNT_WEB_LISTEN_ADDRESS={} BUSYMOUNT_LOG_FORMAT=json BUSYMOUNT_STATE_DIRECTORY={state}
             exec {launcher} busymount run {} >{log} 2>&1",
            Self::ADDRESS,
            flags.join(" ")
        ));
        Self {
            process,
            log,
            stopped: false,
            flags,
            state,
        }
    }

    #[track_caller]
    pub fn once_ready(mut self) -> Self {
        eventually("the agent to be ready", || {
            assert_eq!(self.process.status(), None, "the agent ended");
            matches!(http_get(Self::ADDRESS, "/readyz"), Some((200, _)))
        });
        self
    }

    pub fn pid(&self) -> Pid {
        self.process.pid()
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Sends `signal`, and waits for it to end. The log stays readable.
    #[track_caller]
    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        let status = self.process.wait();
        self.stopped = true;
        status
    }

    /// The status and the body.
    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        let pid = self.pid();
        http_get(Self::ADDRESS, path).unwrap_or_else(|| panic!("agent {pid} does not answer"))
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        let (status, body) = self.get("/metrics");
        assert_eq!(status, 200, "{body}");
        Metrics::parse(body)
    }

    /// The first scrape that has a series of `name` with `labels`.
    #[track_caller]
    pub fn metrics_with(&self, name: &str, labels: &[(&str, &str)]) -> Metrics {
        wait_for(&format!("{name} with {labels:?}"), || {
            Some(self.metrics()).filter(|metrics| metrics.has(name, labels))
        })
    }

    #[track_caller]
    pub fn why(&self, device: impl fmt::Display) -> Report {
        // `why` would quietly do without an agent that has died.
        assert_eq!(self.get("/healthz").0, 200);
        why(device)
    }

    /// Returns once it has dealt with the removals and unmounts so far, which it does before it
    /// answers `check`. Call this before asserting that something did not happen.
    #[track_caller]
    pub fn catch_up(&self) {
        assert_eq!(self.get("/healthz").0, 200);
        check(&[]);
    }

    /// Asserts that it counts exactly `count` failed flushes of `tool`, in all.
    #[track_caller]
    pub fn expect_failures(&self, tool: &str, count: u64) {
        let counted = || self.metrics().count(FAILURES, &[("tool", tool)]);
        eventually(&format!("{count} failures of {tool}"), || {
            counted() >= count
        });
        self.catch_up();
        assert_eq!(counted(), count, "failures of {tool}");
    }

    /// Asserts that while `action` runs, it counts exactly `count` failed flushes, all of `tool`.
    #[track_caller]
    pub fn expect_new_failures<T>(&self, tool: &str, count: u64, action: impl FnOnce() -> T) {
        let counts = || {
            let metrics = self.metrics();
            [&[("tool", tool)][..], &[]].map(|labels| metrics.count(FAILURES, labels))
        };
        let [of_tool, of_all] = counts();
        action();
        self.expect_failures(tool, of_tool + count);
        assert_eq!(counts()[1], of_all + count, "failures of all tools");
    }

    /// Asserts that it has counted no failure, and exports no blocked, leaked or at-risk device.
    #[track_caller]
    pub fn expect_quiet(&self) {
        assert_eq!(self.get("/healthz").0, 200);
        // Its next scan would export what `check` finds now.
        let found = check(&[]);
        assert!(found.is_empty(), "check found {found:?}");
        let metrics = self.metrics();
        assert_eq!(metrics.count(FAILURES, &[]), 0, "failed flushes");
        for alarm in [
            "busymount_device_blocked",
            "busymount_device_leaked",
            "busymount_device_holder_info",
            "busymount_workload_devices_at_risk",
        ] {
            assert!(!metrics.has(alarm, &[]), "it exports {alarm}");
        }
        for event in ["flush_failed", "stuck"] {
            assert!(self.events(event).is_empty(), "it logged {event}");
        }
    }

    /// Its log from now on.
    pub fn follow_log(&self) -> fs::File {
        let mut log = fs::File::open(&self.log).expect("it should have a log");
        log.seek(SeekFrom::End(0)).expect("a file has an end");
        log
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Its log, of which every finished line must be JSON.
    #[track_caller]
    pub fn records(&self) -> Vec<Value> {
        let log = self.log();
        let lines = log
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        lines
            .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}")))
            .collect()
    }

    /// The records so far whose `event` is this one.
    #[track_caller]
    pub fn events(&self, event: &str) -> Vec<Value> {
        let mut records = self.records();
        records.retain(|record| record["event"] == event);
        records
    }

    /// Waits for the first record whose `event` is this one.
    #[track_caller]
    pub fn event(&self, event: &str) -> Value {
        wait_for(&format!("a {event} record"), || {
            self.events(event).into_iter().next()
        })
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if thread::panicking() {
            let metrics = http_get(Self::ADDRESS, "/metrics").unwrap_or_default().1;
            let samples: Vec<_> = metrics
                .lines()
                .filter(|line| !line.starts_with('#'))
                .collect();
            println!("The agent's log:\n{}", self.log());
            println!("Its metrics:\n{}", samples.join("\n"));
            return;
        }
        if !self.stopped {
            assert_eq!(self.process.status(), None, "it ended:\n{}", self.log());
            let status = self.stop(Signal::TERM);
            assert!(status.success(), "{status} on SIGTERM:\n{}", self.log());
        }
        assert!(!self.log().contains("panicked"), "{}", self.log());
    }
}

/// The status and the body of a server's answer, if it gives one.
pub fn http_get(address: &str, path: &str) -> Option<(u16, String)> {
    let mut server = TcpStream::connect(address).ok()?;
    server
        .set_read_timeout(Some(Duration::from_secs(30)))
        .ok()?;
    let request = format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n");
    server.write_all(request.as_bytes()).ok()?;
    let mut response = String::new();
    server.read_to_string(&mut response).ok()?;
    let (head, body) = response.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
}

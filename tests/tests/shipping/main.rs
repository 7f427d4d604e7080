//! What is shipped, under the programs that it is shipped for. The packages are in `/opt/dist`.

mod alerts;
mod certificates;
mod dashboards;
mod filesystems;
mod incidents;
mod kubernetes;
mod monitoring;
mod packages;
mod pages;
mod textfile;
mod web;

use scenarios::{Cleanup, Metrics, Pid, Volume, eventually, http_get, sh, wait_for};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Where the package and the pods keep their state. They run as different users, so a scenario
/// must not leave it behind.
const STATE_DIRECTORY: &str = "/var/lib/busymount";

/// Bits of a capability set.
mod capability {
    pub const DAC_READ_SEARCH: u64 = 1 << 2;
    pub const SYS_CHROOT: u64 = 1 << 18;
    pub const SYS_PTRACE: u64 = 1 << 19;
    pub const SYS_ADMIN: u64 = 1 << 21;
    pub const SYS_RESOURCE: u64 = 1 << 24;
    pub const PERFMON: u64 = 1 << 38;
    pub const BPF: u64 = 1 << 39;

    pub const TO_WATCH: u64 = BPF | PERFMON | SYS_PTRACE | DAC_READ_SEARCH;
}

/// Asserts that an agent was given these capabilities and no others, that it keeps only those for
/// watching, and that it has a seccomp filter.
#[track_caller]
fn expect_confined(pid: Pid, capabilities: u64) {
    let status = wait_for("it to drop what it does not need", || {
        let kept = format!("CapPrm:\t{:016x}", capability::TO_WATCH);
        Some(sh(format!("cat /proc/{pid}/status"))).filter(|status| status.contains(&kept))
    });
    for line in [
        format!("CapBnd:\t{capabilities:016x}"),
        "Seccomp:\t2".to_owned(),
    ] {
        assert!(status.contains(&line), "no {line:?} in\n{status}");
    }
}

/// The first scrape of `address` that has a series of `name` with `labels`.
#[track_caller]
fn scrape_until(address: &str, name: &str, labels: &[(&str, &str)]) -> Metrics {
    wait_for(&format!("{name} with {labels:?} at {address}"), || {
        let (_, body) = http_get(address, "/metrics")?;
        Some(Metrics::parse(body)).filter(|metrics| metrics.has(name, labels))
    })
}

/// Asserts that the agent at `address` traces with every probe that is not optional.
#[track_caller]
fn expect_tracing(address: &str) {
    eventually("the agent to be ready", || {
        matches!(http_get(address, "/readyz"), Some((200, _)))
    });
    let metrics = scrape_until(address, "busymount_up", &[]);
    assert_eq!(metrics.count("busymount_up", &[]), 1);
    for probe in metrics.series("busymount_probe_attached", &[]) {
        assert!(
            probe.value > 0.0 || probe.label("probe") == "dm_remove",
            "{probe:?}"
        );
    }
}

/// Waits until the agent at `address` says that its state is saved.
#[track_caller]
fn expect_state_saved(address: &str) {
    let saved = "busymount_state_saved";
    eventually("the state to be saved", || {
        scrape_until(address, saved, &[]).count(saved, &[]) == 1
    });
}

/// The service `backup.service`, with a private copy of every mount that the node has now.
fn start_backup_service() -> Cleanup {
    start_copying_service("backup")
}

fn start_copying_service(name: &str) -> Cleanup {
    sh(format!(
        "systemd-run --quiet --unit={name} --service-type=forking \
         unshare --mount --propagation private sh -c 'sleep inf &'"
    ));
    Cleanup::new(format!("systemctl stop {name}"))
}

/// Does what a CSI driver does to unstage a volume, which must fail.
#[track_caller]
fn fail_to_unstage(volume: &Volume) {
    volume.unmount();
    volume.flush().expect_busy();
}

/// Asserts that the agent at `address` removes the one copy of the volume, so that it can be unstaged.
#[track_caller]
fn expect_automatic_release(address: &str, volume: &Volume) {
    let (released, automatic) = ("busymount_copies_released_total", [("automatic", "true")]);
    eventually("the copy to be released", || {
        scrape_until(address, released, &automatic).count(released, &automatic) == 1
    });
    volume.unmount();
    volume.flush().expect_success();
}

//! What differs between the platforms: their kernels, their system calls and the privileges given.

mod default_install;
mod doctor;
mod history;
mod layout;
mod nested;
mod rhel8;

use scenarios::{Agent, Cause, Pid, State, Volume};

const ATTACHED: &str = "busymount_probe_attached";
const UNAVAILABLE: &str = "busymount_probe_unavailable";

/// The main job, for a volume that the node has unmounted.
#[track_caller]
fn expect_blocked_flush(agent: &Agent, volume: &Volume, holder: Pid) {
    agent.expect_new_failures("multipath", 1, || volume.flush().expect_busy());
    agent.metrics_with("busymount_device_blocked", &[("device", volume.name())]);
    let report = agent.why(volume);
    assert_eq!(report.state, State::Blocked);
    assert_eq!(report.causes(), [Cause::PrivateCopy]);
    assert_eq!(report.pids(), [holder]);
    assert!(report.complete, "{report}");
}

/// Debian's arm64 kernels have fentry from 6.12.
fn has_fentry() -> bool {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release
        .split('.')
        .map_while(|part| part.parse::<u32>().ok());
    cfg!(target_arch = "x86_64") || (numbers.next(), numbers.next()) >= (Some(6), Some(12))
}

//! Here `busymount` is the binary that `cargo install --git` made with stable Rust alone.

use scenarios::{Agent, Cause, Container, Propagation, State, Volume};

#[test]
fn the_installed_binary_names_the_holder_of_a_blocked_flush() {
    let agent = Agent::start();
    let volume = Volume::staged();
    let pod = Container::with_host_root(Propagation::Private);

    volume.unmount();
    volume.flush().expect_busy();

    agent.expect_failures("multipath", 1);
    agent.metrics_with("busymount_device_blocked", &[("device", volume.name())]);
    let report = agent.why(&volume);
    assert_eq!(report.state, State::Blocked);
    assert_eq!(report.causes(), [Cause::PrivateCopy]);
    assert_eq!(report.pids(), [pod.pid()]);
}

/// Its disk is from `scsi_debug`, which Debian does not build for arm64.
#[cfg(target_arch = "x86_64")]
#[test]
fn the_demo_goes_as_told() {
    scenarios::try_sh("sh /checkout/xtask/guest/demo.sh")
        .expect_success()
        .expect_text("target is busy")
        .expect_text("orders.db")
        .expect_text("map in use")
        .expect_text("private copy")
        .expect_text("running")
        .expect_text("flushed");
}

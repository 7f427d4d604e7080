//! With the capabilities that the chart and the unit give, which allow no kprobes on Debian.

use scenarios::{Agent, Basis, Container, Propagation, State, Volume, check, eventually, try_sh};

use crate::{ATTACHED, UNAVAILABLE, expect_blocked_flush, has_fentry};

const AS_INSTALLED: &str =
    "setpriv --bounding-set -all,+bpf,+perfmon,+sys_ptrace,+dac_read_search,+sys_resource";

#[test]
fn a_leak_and_a_blocked_flush_are_found_and_nothing_counts_as_degraded() {
    let volume = Volume::staged();
    let agent = Agent::spawn(AS_INSTALLED, Agent::NO_GRACE).once_ready();
    let pod = Container::with_host_root(Propagation::Private);

    volume.unmount();

    // Nobody asks, so without probes only polling can find it.
    agent.metrics_with("busymount_device_leaked", &[("device", volume.name())]);
    let report = agent.why(&volume);
    assert_eq!(
        (report.state, report.basis),
        (State::Leaked, Basis::Observed)
    );
    expect_blocked_flush(&agent, &volume, pod.pid());

    let metrics = agent.metrics();
    for hook in metrics.series(ATTACHED, &[]) {
        let is_excused = metrics.has(UNAVAILABLE, &[("probe", hook.label("probe"))]);
        assert!(hook.value > 0.0 || is_excused, "{metrics}");
    }
    let doctor = try_sh(format!("{AS_INSTALLED} busymount doctor"))
        .expect_success()
        .expect_text("sched_process_exec fired");
    let polls = metrics.has(UNAVAILABLE, &[("probe", "do_umount")]);
    assert!(!(polls && has_fentry()), "{metrics}");
    assert_eq!(doctor.stdout.contains("polls the node"), polls, "{doctor}");
    assert_eq!(agent.log().contains("polls the node"), polls);

    drop(pod);
    eventually("the leak to end", || {
        !agent.metrics().has("busymount_device_blocked", &[])
    });
    assert!(check(&[]).is_empty());
    volume.flush().expect_success();
}

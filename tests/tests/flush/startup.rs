//! The agent's own health on each kernel, with all its privileges and with fewer.

use scenarios::{Agent, Cause, State, Volume, busymount, sh, try_sh, wait_for};

const ATTACHED: &str = "busymount_probe_attached";
const WITHOUT_SYS_ADMIN: &str = "setpriv --bounding-set -sys_admin";

#[test]
fn every_probe_attaches_and_doctor_agrees() {
    sh("modprobe dm_mod");
    let agent = Agent::start();

    let metrics = agent.metrics();
    for probe in ["do_umount", "copy_mnt_ns", "dm_remove", "flush_command"] {
        assert!(metrics.has(ATTACHED, &[("probe", probe)]), "no {probe}");
    }
    assert!(
        metrics
            .series(ATTACHED, &[])
            .iter()
            .all(|probe| probe.value > 0.0)
    );
    for name in ["busymount_up", "busymount_build_info"] {
        assert_eq!(metrics.count(name, &[]), 1, "{name}");
    }
    assert_eq!(metrics.count("busymount_events_lost_total", &[]), 0);
    assert!(metrics.has("busymount_census_duration_seconds", &[]));
    assert!(metrics.value("busymount_last_census_timestamp_seconds", &[]) > 0.0);
    for state in ["leaked", "blocked"] {
        assert_eq!(metrics.count("busymount_devices", &[("state", state)]), 0);
    }
    agent.expect_quiet();
    busymount(&["doctor"]).expect_success();
}

#[test]
fn a_probes_own_log_line_shows_at_debug_level() {
    let agent = Agent::start_with(&["--log.level", "debug"]);

    try_sh("multipath -f no-such-map").expect_failure();

    let record = wait_for("a record from a probe", || {
        let mut records = agent.records().into_iter();
        records.find(|record| {
            record["target"]
                .as_str()
                .is_some_and(|it| it.starts_with("probes::"))
        })
    });
    assert_eq!(record["level"], "DEBUG");
}

#[test]
fn without_cap_sys_admin_it_says_what_it_misses_and_does_the_main_job() {
    let volume = Volume::staged();
    let agent = Agent::spawn(WITHOUT_SYS_ADMIN, &[]).once_ready();
    assert_eq!(
        agent.metrics().count(ATTACHED, &[("probe", "dm_remove")]),
        0
    );
    assert!(agent.log().contains("CAP_SYS_ADMIN"));
    let holder = volume.leak();

    agent.expect_new_failures("multipath", 1, || volume.flush().expect_busy());
    agent.expect_new_failures("dmsetup", 1, || {
        try_sh(format!("dmsetup remove {volume}")).expect_busy()
    });

    let report = agent.why(&volume);
    assert_eq!(report.state, State::Blocked);
    assert_eq!(report.causes(), [Cause::PrivateCopy]);
    assert_eq!(report.pids(), [holder.pid()]);
    try_sh(format!("{WITHOUT_SYS_ADMIN} busymount doctor"))
        .expect_success()
        .expect_text("CAP_SYS_ADMIN");
}

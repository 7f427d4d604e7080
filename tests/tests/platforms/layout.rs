//! A kernel whose structures are not as expected costs only what needs them.

use scenarios::{Agent, Process, State, Volume, btf, release, try_sh};

use crate::{ATTACHED, expect_blocked_flush};

#[test]
fn a_missing_group_is_a_gap_and_a_line_of_doctors() {
    let launcher = btf::without(&["skc_family"]);
    let volume = Volume::mounted();
    let agent = Agent::spawn(&launcher, &[]).once_ready();
    let socket = format!("{}/socket", volume.mount_point());
    let user = Process::holding_by("socket", &socket);

    let report = agent.why(volume.mount_point());

    assert!(!report.complete && report.state != State::Free, "{report}");
    assert!(report.to_string().contains("busymount doctor"), "{report}");
    try_sh(format!("{launcher} busymount doctor"))
        .expect_success()
        .expect_text("skc_family")
        .expect_text("Unseen: holders by a Unix socket");
    drop(user);

    let holder = volume.leak();
    agent.expect_new_failures("multipath", 1, || volume.flush().expect_busy());
    let report = agent.why(&volume);
    assert_eq!(report.pids(), [holder.pid()]);
    assert!(!report.advice().contains("busymount release"), "{report}");
    assert_eq!(agent.metrics().count("busymount_census_complete", &[]), 1);
    let refused = try_sh(format!(
        "{launcher} busymount release {volume} --apply --json"
    ));
    let refused = release::json(&refused.expect_code(1).stdout);
    assert_eq!(
        release::each(&refused, "refusals", "reason"),
        ["incomplete"]
    );
    assert!(!refused.to_string().contains("try again"), "{refused}");
}

#[test]
fn a_structure_that_every_kernel_has_is_missed_as_a_member_is() {
    try_sh(format!("{} busymount doctor", btf::without(&["unix_sock"])))
        .expect_success()
        .expect_text("Unseen: holders by a Unix socket");
}

#[test]
fn a_group_that_nothing_needs_costs_nothing() {
    let agent = Agent::spawn(&btf::without(&["last_arrival", "nodename"]), &[]).once_ready();
    let volume = Volume::mounted();
    expect_blocked_flush(&agent, &volume, volume.leak().pid());
}

#[test]
fn without_the_group_for_commands_it_starts_and_finds_leaks() {
    let launcher = btf::without(&["self_exec_id"]);
    let volume = Volume::staged();
    let agent = Agent::spawn(&launcher, Agent::NO_GRACE).once_ready();
    let _holder = volume.leak();

    agent.metrics_with("busymount_device_leaked", &[("device", volume.name())]);

    assert_eq!(
        agent
            .metrics()
            .count(ATTACHED, &[("probe", "flush_command")]),
        0
    );
    try_sh(format!("{launcher} busymount doctor"))
        .expect_code(1)
        .expect_text("Unseen without it: failed flushes");
}

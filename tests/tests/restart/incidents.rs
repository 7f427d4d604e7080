//! An incident that outlasts its agent, and what is left of it afterwards.

use std::time::Instant;

use scenarios::{
    Agent, Cleanup, Namespace, Process, Propagation, Signal, State, Volume, busymount, check,
    episodes, eventually, sh, try_sh, why,
};
use serde_json::json;

use crate::seconds;

#[test]
fn a_name_that_could_not_be_read_is_tried_again_and_missed_until_then() {
    let volume = Volume::staged();
    let _holder = volume.leak();
    let file = format!("{}/../vol_data.json", volume.mount_point());
    sh(format!(
        "mv {file} {file}.whole; head -c 20 {file}.whole >{file}"
    ));
    let agent = Agent::start_with(Agent::NO_GRACE);
    assert!(!agent.why(&volume).complete);
    busymount(&["release", volume.name()]).expect_success();

    sh(format!("mv {file}.whole {file}"));

    agent.metrics_with(
        "busymount_device_volume_info",
        &[("volume_handle", &volume.handle())],
    );
    assert!(agent.why(&volume).complete);
    let episode = episodes(&[&volume.handle()]).remove(0);
    assert_eq!(episode["mount_path"], volume.mount_point());
    busymount(&["history"]).expect_text("has been leaked for at least");
}

#[test]
fn a_check_for_a_drain_finds_a_risk_within_the_grace_of_a_new_agent_or_holder() {
    let volume = Volume::staged();
    let holder = Namespace::copy(Propagation::Private);
    let _agent = Agent::start_with(&["--leak.grace=1h"]);
    assert_eq!(check(&["--at-risk"])[0].device_name(), volume.name());

    drop(holder);
    let _next = Namespace::copy(Propagation::Private);
    assert_eq!(check(&["--at-risk"])[0].device_name(), volume.name());
}

#[test]
fn an_agent_with_one_spare_descriptor_keeps_its_blocked_device() {
    let volume = Volume::staged();
    let agent = Agent::start();
    let _holder = volume.leak();
    volume.flush().expect_busy();
    agent.wait_until_saved(r#""state":"blocked""#);
    let limit = |count: usize| sh(format!("prlimit --pid {} --nofile={count}:", agent.pid()));
    let census = || {
        agent
            .metrics()
            .value("busymount_last_census_timestamp_seconds", &[])
    };

    for spare in [1, 2] {
        limit(agent.pid().open_files() + spare);
        let before = census();
        drop(Namespace::copy(Propagation::Slave));
        // One that began before the limit can still be complete.
        eventually("a census under the limit", || {
            let complete = agent.metrics().count("busymount_census_complete", &[]);
            census() > before && (spare > 1 || complete == 0)
        });
        let metrics = agent.metrics();
        assert_eq!(
            metrics.count("busymount_devices", &[("state", "blocked")]),
            1
        );
    }
    limit(1024);
    assert!(agent.events("resolved").is_empty());
    assert_eq!(agent.why(&volume).state, State::Blocked);
}

#[test]
fn a_step_of_the_wall_clock_changes_no_duration() {
    let volume = Volume::staged();
    let agent = Agent::start();
    let started = Instant::now();
    let holder = volume.leak();
    volume.flush().expect_busy();
    agent.event("stuck");

    sh("date --set '+1 day'");
    let _clock = Cleanup::new("date --set '-1 day'");
    drop(holder);

    assert!(seconds(&agent.event("resolved")) < started.elapsed().as_secs_f64());
    assert!(!busymount(&["history"]).stdout.contains("hours"));
}

#[test]
fn an_episode_says_who_ended_it_even_if_the_flush_follows_at_once() {
    let volume = Volume::staged();
    let agent = Agent::start();
    let holder = volume.leak();
    volume.flush().expect_busy();
    agent.event("stuck");
    let pid = holder.pid();

    // No census begins between the two.
    agent.signal(Signal::STOP);
    drop(holder);
    volume.flush().expect_success();
    agent.signal(Signal::CONT);

    let resolved = agent.event("resolved");
    assert_eq!(
        json!([resolved["outcome"], resolved["released"]["pid"]]),
        json!(["removed", pid.0])
    );
}

#[test]
fn each_filesystem_in_a_row_is_released_by_its_own_unmount() {
    let volumes = [(); 2].map(|()| Volume::unmounted());
    let _agent = Agent::start();
    for volume in volumes.iter().cycle().take(6) {
        volume.mount();
        let directory = volume.mount_point();
        try_sh(format!("cd {directory}; umount {directory}")).expect_busy();
        let mut unmount = Process::spawn(format!("exec umount {directory}"));
        assert!(unmount.wait().success());

        let history = why(volume).json["history"].take();
        let last = history.as_array().unwrap().last().unwrap();
        assert_eq!(
            json!([last["event"], last["pid"]]),
            json!(["released", unmount.pid().0])
        );
    }
}

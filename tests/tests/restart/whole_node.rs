//! Many volumes at once. These run last, since a fleet stops udev for good.

use std::fs;
use std::time::{Duration, Instant};

use scenarios::{
    Agent, Fleet, Namespace, Process, Propagation, Signal, busymount, episodes, eventually,
    http_get, try_sh, within,
};
use serde_json::json;

use crate::seconds;

/// All that it exports of devices and workloads.
fn findings(agent: &Agent) -> Vec<String> {
    let (_, page) = agent.get("/metrics");
    let wanted = ["busymount_device_", "busymount_workload_"];
    let lines = page
        .lines()
        .filter(|line| wanted.iter().any(|start| line.starts_with(start)));
    lines.map(str::to_owned).collect()
}

fn leak_all(names: &[String]) -> Namespace {
    for name in names {
        Fleet::mount(name);
    }
    let holder = Namespace::copy(Propagation::Private);
    for name in names {
        Fleet::unmount(name).unwrap();
    }
    holder
}

#[test]
fn eleven_blocked_volumes_are_the_same_incident_to_the_next_agent() {
    let fleet = Fleet::new(12);
    let (at_risk, names) = fleet.names.split_first().unwrap();
    let mut agent = Agent::start_with(&["--leak.grace=2s"]);
    Fleet::mount(at_risk);
    let holder = leak_all(names);
    for name in names {
        // kubelet deletes a volume's name before the flush.
        agent.why(name);
        fs::remove_file(format!("{}/../vol_data.json", Fleet::mount_point(name))).unwrap();
    }
    try_sh(format!(
        "for name in {}; do dmsetup remove $name || :; done",
        names.join(" ")
    ));
    let blocked_at = Instant::now();
    agent.expect_failures("dmsetup", 11);
    agent.metrics_with("busymount_workload_devices_at_risk", &[]);
    eventually("every leak to outlast the grace", || {
        agent.metrics().count("busymount_device_leaked", &[]) == 11
    });
    let (before, first) = (findings(&agent), episodes(&[&names[0]]).remove(0));

    for signal in [Signal::TERM, Signal::KILL] {
        agent.restart(signal);
        assert_eq!(findings(&agent), before);
        assert!(agent.events("stuck").is_empty());
    }
    assert_eq!(
        agent.why(&names[0]).json["volume"]["volume_handle"],
        *names[0]
    );

    let lasted = blocked_at.elapsed().as_secs_f64();
    drop(holder);
    Fleet::unmount(at_risk).unwrap();
    eventually("every episode to end", || {
        agent.events("resolved").len() == 11
    });
    agent.stop(Signal::TERM);
    let from_disk = ["--state.directory", agent.state_directory()];
    assert_eq!(episodes(&from_disk).len(), 11);
    let last = episodes(&[&from_disk[..], &[&names[0]]].concat()).remove(0);
    assert_eq!(
        (&last["id"], &last["at_least"]),
        (&first["id"], &json!(false))
    );
    assert!(seconds(&last) >= lasted, "{lasted}");
    let timeline = last["timeline"].as_array().unwrap().iter();
    assert_eq!(
        timeline.map(|moment| &moment["event"]).collect::<Vec<_>>(),
        [
            "mounted",
            "copied",
            "unmounted",
            "removal_failed",
            "released"
        ]
    );
    busymount(&[&["history"], &from_disk[..]].concat())
        .expect_text(&Fleet::mount_point(&names[0]))
        .expect_text("slave propagation");
}

/// Censuses run while the filesystems end one after another, and see some before their events.
#[test]
fn every_episode_of_a_holder_with_many_volumes_says_who_ended_it() {
    const ROUNDS: usize = 4;
    let fleet = Fleet::new(24);
    let agent = Agent::start_with(Agent::NO_GRACE);
    for round in 1..=ROUNDS {
        let so_far = round * fleet.names.len();
        let holder = leak_all(&fleet.names);
        eventually("every leak", || agent.events("stuck").len() == so_far);
        let pid = holder.pid();

        drop(holder);

        eventually("every end", || agent.events("resolved").len() == so_far);
        for record in &agent.events("resolved")[so_far - fleet.names.len()..] {
            assert_eq!(record["released"]["pid"], pid.0, "{record}");
        }
    }
}

#[test]
fn an_agent_that_starts_on_a_starved_node_comes_to_name_every_volume() {
    let fleet = Fleet::new(11);
    let _holder = leak_all(&fleet.names);
    let loops = Process::spawn("for _ in $(seq 14); do while :; do :; done & done; wait");
    let agent = Agent::spawn("", Agent::NO_GRACE);
    within(
        Duration::from_mins(6),
        "the starved agent to be ready",
        || matches!(http_get(Agent::ADDRESS, "/readyz"), Some((200, _))),
    );
    drop(loops);

    eventually("every volume's name", || {
        let metrics = agent.metrics();
        let is_named =
            |name: &String| metrics.has("busymount_device_volume_info", &[("volume_handle", name)]);
        fleet.names.iter().all(is_named)
    });
}

//! Who did what when, and the evidence that is left the next morning.

use scenarios::{
    Agent, Cause, Namespace, Process, Propagation, State, Volume, busymount, episodes, eventually,
    sh, try_sh,
};
use serde_json::{Value, json};

#[test]
fn an_episode_is_told_once_from_the_copy_to_the_release() {
    let agent = Agent::start();
    let volume = Volume::staged();
    let holder = Namespace::copy(Propagation::Private);
    let mut unmount = Process::spawn(format!("exec umount {}", volume.mount_point()));
    assert!(unmount.wait().success());
    for _ in 0..3 {
        volume.flush().expect_busy();
    }
    let story = || {
        let history = agent.why(&volume).json["history"].take();
        let entries = history.as_array().unwrap().iter().skip(1);
        entries
            .map(|entry| json!([entry["event"], entry["pid"]]))
            .collect::<Vec<_>>()
    };

    let pid = holder.pid().0;
    assert_eq!(
        story(),
        [
            json!(["copied", pid]),
            json!(["unmounted", unmount.pid().0])
        ]
    );
    assert_eq!(agent.why(&volume).attempts(), [("multipath", "busy"); 3]);
    assert_eq!(episodes(&[])[0]["ended"], Value::Null);
    drop(holder);
    assert_eq!(story().last(), Some(&json!(["released", pid])));
    // After the flush, the outcome could as well be `removed`.
    let resolved = agent.event("resolved");
    volume.flush().expect_success();

    let [stuck] = &agent.events("stuck")[..] else {
        panic!("not one stuck record")
    };
    for field in ["episode", "wwid", "volume", "holders"] {
        assert!(
            !stuck[field].is_null() && stuck[field] == resolved[field],
            "{field} of {stuck} and {resolved}"
        );
    }
    assert_eq!(
        json!([
            resolved["attempts"],
            resolved["outcome"],
            resolved["holders"][0]["pid"]
        ]),
        json!([3, "freed", pid])
    );
    assert!(resolved["duration_seconds"].as_f64() > Some(0.0));
    let failures = agent.events("flush_failed");
    assert_eq!(
        failures
            .iter()
            .map(|record| record["holders"].is_array())
            .collect::<Vec<_>>(),
        [true, false, false]
    );

    for name in [volume.name(), volume.wwid(), &volume.handle()] {
        assert_eq!(episodes(&[name])[0]["id"], stuck["episode"]);
    }
    assert!(episodes(&["vda"]).is_empty());
    busymount(&["history"])
        .expect_text("was blocked")
        .expect_text("3 failed removals");
    drop(agent);
    busymount(&["history"])
        .expect_code(2)
        .expect_text("busymount run");
}

#[test]
fn a_holder_that_was_only_passing_is_named_and_raises_nothing() {
    let agent = Agent::start_with(Agent::NO_GRACE);
    let volume = Volume::unmounted();

    let mut passer = Process::spawn(format!(
        "exec hold across {} dmsetup remove {volume}",
        volume.path()
    ));
    assert!(!passer.wait().success());

    agent.expect_failures("dmsetup", 1);
    let report = agent.why(&volume);
    let attempt = &report.json["attempts"][0];
    assert_eq!(
        (report.state, &attempt["cause"]),
        (State::Free, &json!("transient"))
    );
    assert_eq!(
        json!([
            attempt["held_by"][0]["pid"],
            attempt["held_by"][0]["command"]
        ]),
        json!([passer.pid().0, "hold"])
    );
    scenarios::expect_same_from_snapshot(&volume, &report);
    busymount(&["why", volume.name()])
        .expect_success()
        .expect_text("will help");
    assert_eq!(
        agent.event("flush_failed")["holders"][0]["cause"],
        "transient"
    );
    assert!(agent.events("stuck").is_empty());
}

#[test]
fn a_failed_unmount_is_logged_with_what_holds_the_mount() {
    let agent = Agent::start();
    let volume = Volume::mounted();
    let directory = volume.mount_point();
    let _idle = Namespace::copy(Propagation::Slave);
    let _out_of_reach = Namespace::copy_and(Propagation::Private, format!("cd {directory}"));
    let fails = |count: usize| {
        try_sh(format!("umount {directory} || umount {directory}")).expect_busy();
        agent.catch_up();
        eventually("the record", || {
            agent.events("unmount_failed").len() >= count
        });
        let [.., record] = &agent.events("unmount_failed")[..] else {
            unreachable!()
        };
        assert_eq!(
            (agent.events("unmount_failed").len(), &record["path"]),
            (count, &json!(directory))
        );
        let holders = record["holders"]
            .as_array()
            .unwrap()
            .iter()
            .map(|holder| holder["pid"].clone());
        json!([holders.collect::<Vec<_>>(), record["mounts_below"]])
    };

    let on_node = Process::holding(format!("cd {directory}"));
    assert_eq!(fails(1), json!([[on_node.pid().0], []]));
    drop(on_node);
    let in_a_slave = Namespace::copy_and(Propagation::Slave, format!("cd {directory}"));
    assert_eq!(fails(2), json!([[in_a_slave.pid().0], []]));
    drop(in_a_slave);
    sh(format!("mount -t tmpfs none {directory}/lost+found"));
    assert_eq!(fails(3), json!([[], [format!("{directory}/lost+found")]]));
    assert_eq!(
        agent
            .metrics()
            .count("busymount_unmount_failures_total", &[]),
        6
    );
    assert!(agent.why(&volume).causes().contains(&Cause::NodeMount));
}

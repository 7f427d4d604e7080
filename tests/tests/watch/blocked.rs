//! Unmounts that fail.

use scenarios::{
    Agent, Namespace, Process, Propagation, Scratch, Signal, State, Volume, busymount, check,
    episodes, expect_same_from_snapshot, sh, try_sh,
};

use crate::{BLOCKED, Pod, alarms, number, row, wait_until_clear};

#[track_caller]
fn fail(path: &str, times: usize) {
    for _ in 0..times {
        try_sh(format!("umount {path}")).expect_busy();
    }
}

#[test]
fn a_token_that_is_held_blocks_its_pod() {
    let (agent, pod) = (Agent::start(), Pod::called("trainer"));
    let token = pod.path("projected/token");
    sh(format!("mount -t tmpfs tmpfs {token}; touch {token}/file"));
    let (number, holder) = (
        number(&token),
        Process::holding(format!("exec 3<{token}/file")),
    );

    fail(&token, 1);
    assert_eq!(
        (agent.why(&token).state, alarms(&agent)),
        (State::InUse, vec![])
    );
    fail(&token, 1);
    let own = [("filesystem", number.as_str()), ("fstype", "tmpfs")];
    let metrics = agent.metrics_with(BLOCKED, &own);
    assert_eq!(
        metrics.count("busymount_filesystem_unmount_failures", &own),
        2
    );
    assert_eq!(
        metrics.count("busymount_unmount_failures_total", &[]),
        0,
        "it is on no device"
    );
    assert!(metrics.has(
        "busymount_filesystem_holder_info",
        &[("holder_command", "sleep")]
    ));
    let waiter = [
        ("waiting_namespace", "prod"),
        ("waiting_pod", "trainer"),
        ("waiting_uid", &pod.uid),
    ];
    assert!(
        metrics.has("busymount_filesystem_waiter_info", &waiter),
        "{metrics}"
    );
    assert!(!metrics.to_string().contains("/var/lib") && !agent.get("/").1.contains("/var/lib"));

    for target in [&token, &number] {
        let report = agent.why(target);
        assert_eq!(
            (report.state, report.pids()),
            (State::Blocked, vec![holder.pid()])
        );
        expect_same_from_snapshot(target, &report);
    }
    for target in [&token, &number, &pod.uid] {
        busymount(&["why", target])
            .expect_code(1)
            .expect_text("2 unmounts failed")
            .expect_text("pod prod/trainer is waiting for it");
    }
    busymount(&["check"]).expect_success().expect_text("--all");
    let found = check(&["--all"]);
    assert_eq!((found.len(), found[0].state), (1, State::Blocked));

    agent.why(&number).follow();
    wait_until_clear(&agent);
    let [episode] = &episodes(&[&pod.uid])[..] else {
        panic!("{}", agent.log())
    };
    assert_eq!(
        (&episode["attempts"], &episode["waiting"][0]["pod"]),
        (&2.into(), &"trainer".into())
    );
    assert_eq!(agent.event("filesystem_resolved")["episode"], episode["id"]);
    assert!(agent.events("stuck").is_empty() && check(&["--all"]).is_empty());
}

#[test]
fn a_plugins_failed_unmount_outlives_the_plugin_and_the_agent() {
    let (mut agent, volume) = (Agent::start(), Volume::staged());
    let (pod, other) = (Pod::called("db"), Pod::called("reader"));
    let [path, sibling] = [&pod, &other].map(|it| it.path("csi/pvc-db/mount"));
    sh(format!(
        "for it in {path} {sibling}; do mount --bind {} $it; done",
        volume.mount_point()
    ));
    let (holder, bystander) = (
        Process::holding(format!("cd {path}")),
        Process::holding(format!("cd {sibling}")),
    );
    let plugin = Namespace::copy(Propagation::Shared);
    for _ in 0..3 {
        plugin.try_sh(format!("umount {path}")).expect_busy();
    }
    let number = number(&path);
    let own = [("filesystem", number.as_str()), ("fstype", "ext4")];
    let since = |agent: &Agent| {
        agent
            .metrics()
            .value("busymount_filesystem_stuck_since_timestamp_seconds", &own)
    };
    agent.catch_up();
    let metrics = agent.metrics_with(
        "busymount_filesystem_volume_info",
        &[("wwid", volume.wwid())],
    );
    assert_eq!(
        metrics
            .series("busymount_filesystem_holder_info", &own)
            .len(),
        1
    );
    let began = since(&agent);

    drop(plugin);
    sh(format!("rmdir /var/log/pods/prod_db_{}", pod.uid));
    agent.restart(Signal::TERM);
    assert!((since(&agent) - began).abs() < 0.1);
    fail(&path, 1);
    let report = agent.why(&number);
    assert_eq!(
        report.state,
        State::InUse,
        "the device itself is not blocked"
    );
    let failed = &report.json["failed_unmounts"][0];
    assert_eq!(
        (&failed["count"], &failed["waiting"]["pod"]),
        (&4.into(), &"db".into())
    );
    assert_eq!(failed["holders"][0]["pid"], holder.pid().0);
    assert_eq!(row(volume.name())["state"], "blocked");

    report.follow();
    wait_until_clear(&agent);
    assert!(!bystander.pid().has_ended(), "{report}");
    assert_eq!(episodes(&[volume.name()]).len(), 1);
    drop(bystander);
    sh(format!("umount {sibling}"));
}

#[test]
fn a_block_ends_when_its_holder_only_closes_the_file() {
    let (agent, token) = (Agent::start(), Pod::called("web").path("secret/tls"));
    sh(format!("mount -t tmpfs tmpfs {token}"));
    let file = std::fs::File::create(format!("{token}/file")).unwrap();
    fail(&token, 2);
    agent.metrics_with(BLOCKED, &[]);

    drop(file);
    wait_until_clear(&agent);
    sh(format!("umount {token}"));
}

#[test]
fn a_new_mount_in_the_place_of_a_blocked_one_is_not_blocked() {
    let (agent, token) = (Agent::start(), Pod::called("web").path("secret/tls"));
    sh(format!("mount -t tmpfs tmpfs {token}"));
    let (holder, plugin) = (
        Process::holding(format!("cd {token}")),
        Namespace::copy(Propagation::Shared),
    );
    fail(&token, 2);
    agent.metrics_with(BLOCKED, &[]);

    agent.signal(Signal::STOP);
    drop(holder);
    plugin.sh(format!("umount {token}; mount -t tmpfs tmpfs {token}"));
    let user = Process::holding(format!("cd {token}"));
    agent.signal(Signal::CONT);
    wait_until_clear(&agent);
    drop(user);
    sh(format!("umount {token}"));
}

#[test]
fn a_mount_that_is_no_volume_is_shown_and_pages_nobody() {
    let (agent, path) = (Agent::start(), Scratch::new());
    sh(format!("mount -t tmpfs scratch {path}"));
    let holder = Process::holding(format!("cd {path}"));
    fail(path.path(), 2);

    let found = check(&["--all"]);
    assert_eq!((found.len(), found[0].pids()), (1, vec![holder.pid()]));
    assert_eq!(alarms(&agent), [""; 0]);
    found[0].follow();
}

#[test]
fn a_mount_that_very_many_hold_counts_those_that_are_left_out() {
    let (agent, token) = (Agent::start(), Pod::called("batch").path("projected/token"));
    sh(format!("mount -t tmpfs tmpfs {token}"));
    let holders = Process::holding(format!(
        "cd {token}; for _ in $(seq 59); do sleep inf & done"
    ));
    fail(&token, 2);
    agent.metrics_with(BLOCKED, &[]);

    let (of_mount, of_filesystem) = (agent.why(&token), agent.why(number(&token)));

    let omitted = &of_mount.json["omitted"];
    assert_eq!(omitted, 10, "{of_mount}");
    assert_eq!(
        &of_filesystem.json["failed_unmounts"][0]["omitted"],
        omitted
    );
    let drawn = |target: &str| {
        let text = busymount(&["why", target]).text();
        let line = text.lines().find(|it| it.contains(" more"));
        line.map(str::to_owned)
    };
    assert!(drawn(&token).is_some());
    assert_eq!(drawn(&number(&token)), drawn(&token));
    drop(holders);
    wait_until_clear(&agent);
    sh(format!("umount {token}"));
}

//! Several devices in one command, and a command that is interrupted.

use std::fs;

use scenarios::{
    Agent, Namespace, Process, Propagation, Scratch, Signal, Volume, busymount, eventually,
    release::{Paused, json},
    sh,
};
use serde_json::Value;

use crate::has_copy;

fn outcomes(releases: &Value) -> Vec<(&str, &str)> {
    let releases = releases.as_array().unwrap().iter();
    releases
        .map(|it| {
            (
                it["device"]["name"].as_str().unwrap(),
                it["outcome"].as_str().unwrap(),
            )
        })
        .collect()
}

#[test]
fn one_refused_device_does_not_stop_the_others() {
    let _agent = Agent::start();
    let [first, busy, second, third, mounted] = [(); 5].map(|()| Volume::staged());
    let holders = [
        Namespace::copy_and(Propagation::Private, format!("cd {}", busy.mount_point())),
        Namespace::copy(Propagation::Private),
    ];
    for volume in [&first, &busy, &second, &third] {
        volume.unmount();
    }
    busymount(&["release", first.name(), "nosuch", "--apply"])
        .expect_code(2)
        .expect_text("nosuch");
    assert_eq!(first.open_count(), 1);

    busymount(&[
        "release",
        first.name(),
        busy.name(),
        &second.handle(),
        &first.path(),
        "--apply",
    ])
    .expect_code(1)
    .expect_text(&format!("3 devices: 2 to be released, 1 refused ({busy})"))
    .expect_text(&format!("[2/2] {second}: unmounted 2 of 2"))
    .expect_text(&format!("3 devices: 2 released, 1 refused ({busy})"));

    let all = json(
        &busymount(&["release", "--all", "--apply", "--json"])
            .expect_code(1)
            .stdout,
    );
    assert_eq!(
        outcomes(&all),
        [(busy.name(), "refused"), (third.name(), "released")]
    );
    assert!(holders.iter().all(|it| has_copy(it.pid(), &mounted)));
    let all = json(
        &busymount(&["release", "--all", "--at-risk", "--apply", "--json"])
            .expect_success()
            .stdout,
    );
    assert_eq!(outcomes(&all), [(mounted.name(), "released")]);

    mounted.unmount();
    for volume in [&first, &second, &third, &mounted] {
        volume.flush().expect_success();
    }
}

#[test]
fn the_command_that_a_plan_offers_takes_only_the_devices_of_that_plan() {
    let [planned, excluded] = [(); 2].map(|()| Volume::staged());
    let holder = Namespace::copy(Propagation::Private);
    planned.unmount();
    excluded.unmount();
    let pattern = format!("^({excluded}|other)$");
    let plan = busymount(&["release", "--all", "--device.exclude", &pattern]).expect_success();

    sh(plan.stdout.split_once("To do it: ").unwrap().1);

    let kept = [&planned, &excluded].map(|volume| has_copy(holder.pid(), volume));
    assert_eq!(kept, [false, true]);
    busymount(&["why", excluded.name(), "--socket", "/none"])
        .expect_text(&format!("check-disk {excluded} --socket=/none"))
        .expect_text(&format!("release {excluded} --apply --socket=/none"));
}

#[test]
fn all_leaves_what_may_be_a_workloads_own_disk() {
    busymount(&["release", "--all", "--apply"])
        .expect_success()
        .expect_text("No device");
    let volume = Volume::mounted();
    let _holder = Namespace::copy_and(
        Propagation::Private,
        format!("mount -t tmpfs none {}", Scratch::new()),
    );
    volume.unmount();

    busymount(&["release", "--all", "--apply", "--yes", "--json"])
        .expect_code(1)
        .expect_text("\"reason\": \"inferred\"");

    assert_eq!(volume.open_count(), 1);
}

#[test]
fn every_copy_that_has_gone_is_in_the_agents_log_however_the_command_ends() {
    const COPIES: usize = 12;
    let agent = Agent::start();
    let volume = Volume::staged();
    let holders = [(); COPIES].map(|()| Namespace::copy(Propagation::Private));
    volume.unmount();
    let gone = || {
        holders
            .iter()
            .filter(|it| !has_copy(it.pid(), &volume))
            .count()
    };
    let logged = || agent.events("release").len();

    for signal in [Signal::INT, Signal::KILL] {
        let (before, output) = (gone(), Scratch::new().write("output", ""));
        let mut strace = Process::spawn(format!(
            "exec strace -f -qq --seccomp-bpf -o /dev/null -e trace=umount2 -e inject=umount2:delay_exit=2s \
             busymount release {volume} --apply >{output}"
        ));
        eventually("two copies to go", || gone() >= before + 2);
        let command = sh(format!("pgrep --parent {}", strace.pid()));
        scenarios::Pid(command.parse().unwrap()).signal(signal);
        let status = strace.wait();
        agent.catch_up();

        assert!(gone() < COPIES);
        if signal == Signal::INT {
            assert_eq!((status.code(), logged()), (Some(2), gone()));
            let output = fs::read_to_string(output).unwrap();
            assert!(
                output.contains(&format!("Stopped with {} of", gone())),
                "{output}"
            );
        } else {
            // Nothing can log the one that was under way.
            assert!(logged() + 1 >= gone());
        }
    }
    let counted = agent
        .metrics()
        .count("busymount_copies_released_total", &[("automatic", "false")]);
    assert_eq!(counted, logged() as u64);
}

#[test]
fn devices_whose_holder_exits_midway_are_not_called_refused() {
    let volumes = [(); 3].map(|()| Volume::staged());
    let holder = Namespace::copy(Propagation::Private);
    volumes.iter().for_each(Volume::unmount);
    let others = format!("{} {}", volumes[1], volumes[2]);
    let release = Paused::before("umount2", &volumes[0], &others);
    drop(holder);

    let (code, result) = release.resume();

    assert_eq!(code, 0);
    assert!(
        outcomes(&result)
            .iter()
            .all(|&(_, outcome)| outcome == "released")
    );
    assert!(volumes.iter().all(|volume| volume.open_count() == 0));
}

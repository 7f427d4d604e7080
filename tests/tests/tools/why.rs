//! `why` as an operator reads it.

use std::{io::Write, os::unix::net::UnixListener, thread};

use scenarios::{
    Agent, Cleanup, Outcome, Scratch, Signal, State, Volume, busymount, sh, try_sh, why,
};

#[test]
fn the_text_and_the_exit_code_follow_the_state() {
    let agent = Agent::start();
    let volume = Volume::unmounted();
    let expect = |state, words: &str, code| -> Outcome {
        assert_eq!(agent.why(&volume).state, state);
        let outcome = busymount(&["why", volume.name()]).expect_code(code);
        let headline = outcome.stdout.lines().next().unwrap_or_default();
        assert!(
            headline.starts_with(volume.name()) && headline.contains(words),
            "{outcome}"
        );
        outcome
    };

    expect(State::Free, "is free", 0);
    volume.mount();
    expect(State::InUse, "in use", 1).expect_text(volume.mount_point());
    let holder = volume.leak();
    expect(State::Leaked, "is leaked", 1);
    volume.flush().expect_busy();
    expect(State::Blocked, "is blocked", 1)
        .expect_text(&format!("private copy at {}", volume.mount_point()))
        .expect_text(&format!("mount namespace {}", holder.inode()))
        .expect_text(&format!("pid {}", holder.pid()));
    drop(holder);
    expect(State::Free, "is free", 0);
}

#[test]
fn an_unknown_device_gets_the_nearest_names() {
    let volume = Volume::unmounted();
    let misspelt = volume.name().replace("mpath", "mpaht");
    let ask = || {
        busymount(&["why", &misspelt])
            .expect_code(2)
            .expect_text(&misspelt)
            .expect_text(volume.name());
        for device in ["", "/etc/hosts/below", "/dev/nosuch", "253:9999"] {
            let outcome = busymount(&["why", device, "--json"]).expect_code(2);
            assert!(
                !outcome.stderr.is_empty() && !outcome.stderr.contains("panicked"),
                "{outcome}"
            );
        }
    };

    ask();
    let _agent = Agent::start();
    ask();
}

#[test]
fn a_device_answers_to_whatever_is_at_hand() {
    let volume = Volume::spec().two_paths().staged();
    let (dm, wwid) = (volume.sysfs_name(), volume.wwid());
    for spelling in [
        volume.path(),
        format!("/dev/{dm}"),
        sh(format!("cat /sys/block/{dm}/dev")),
        wwid.to_lowercase(),
        wwid.to_uppercase(),
        format!("/dev/disk/by-id/dm-uuid-mpath-{wwid}"),
        volume.handle(),
        dm,
    ] {
        assert_eq!(why(&spelling).device_name(), volume.name(), "{spelling}");
    }
    assert_eq!(why("sdb").device_name(), "sdb");

    sh("dmsetup create sdb --table '0 8 zero'");
    let _twin = Cleanup::new("dmsetup remove --retry sdb");
    busymount(&["why", "sdb"])
        .expect_code(2)
        .expect_text("/dev/sdb")
        .expect_text("/dev/mapper/sdb");
}

#[test]
fn an_agent_that_is_silent_or_of_another_version_is_done_without() {
    let agent = Agent::start();
    let volume = Volume::mounted();
    agent.signal(Signal::STOP);
    let outcome = busymount(&["why", volume.name()]);
    agent.signal(Signal::CONT);
    outcome
        .expect_code(1)
        .expect_text("does not answer")
        .expect_text("history is missing");

    let socket = format!("{}/socket", Scratch::new());
    let other = UnixListener::bind(&socket).unwrap();
    let greeter = thread::spawn(move || {
        other
            .accept()
            .unwrap()
            .0
            .write_all(b"busymount 99.0.0\n")
            .unwrap();
    });
    busymount(&["why", volume.name(), "--socket", &socket])
        .expect_code(1)
        .expect_text("99.0.0")
        .expect_text("in use");
    greeter.join().unwrap();

    try_sh(format!(
        "setpriv --reuid 65534 --clear-groups busymount why {volume}"
    ))
    .expect_code(2)
    .expect_text("root");
}

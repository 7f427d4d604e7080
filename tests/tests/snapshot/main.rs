//! `busymount snapshot`, and `--from`. The `held` suite replays a snapshot of every cause.

use std::fs;

use scenarios::{
    Agent, Container, Process, Propagation, Scratch, Snapshot, Volume, busymount, sh, try_sh,
    without_times,
};
use serde_json::Value;

#[test]
fn a_snapshot_of_the_node_answers_as_the_node_did() {
    let agent = Agent::start();
    let (stuck, at_risk) = (Volume::staged(), Volume::staged());
    let pod = Container::with_host_root(Propagation::Private);
    stuck.unmount();
    stuck.flush().expect_busy();
    agent.expect_failures("multipath", 1);
    let questions = [
        "check".to_owned(),
        "check --at-risk".to_owned(),
        format!("why {} --all", stuck.handle()),
        format!("why {at_risk}"),
        format!("release {stuck}"),
        format!("release {at_risk}"),
    ];
    let answer = |outcome: scenarios::Outcome| {
        let json = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome}"));
        (outcome.code, without_times(json))
    };
    let live = questions
        .each_ref()
        .map(|question| answer(try_sh(format!("busymount {question} --json"))));

    let snapshot = Snapshot::take("");
    drop((pod, agent));

    assert_eq!(live.each_ref().map(|(code, _)| *code), [1, 1, 1, 1, 0, 1]);
    for (question, live) in questions.iter().zip(live) {
        assert_eq!(
            answer(snapshot.ask(&format!("{question} --json"))),
            live,
            "{question}"
        );
    }
    snapshot
        .ask(&format!("release {stuck} --apply"))
        .expect_code(2)
        .expect_text("--from");
}

#[test]
fn a_snapshot_of_one_device_is_no_all_clear_for_the_others() {
    let (healthy, leaked) = (Volume::mounted(), Volume::mounted());
    let _holder = leaked.leak();

    let snapshot = Snapshot::take(&healthy.path());

    snapshot
        .ask(&format!("why {healthy}"))
        .expect_code(1)
        .expect_text("is in use");
    snapshot
        .ask(&format!("why {leaked}"))
        .expect_code(2)
        .expect_text(healthy.name());
    snapshot
        .ask("check")
        .expect_code(2)
        .expect_text("not of the whole node");
}

#[test]
fn a_snapshot_names_the_node_and_keeps_its_secrets() {
    let _agent = Agent::start();
    let volume = Volume::staged();
    let _holder = Process::spawn("export TOKEN=hunter2; exec unshare --mount sleep 8675309")
        .once_named("sleep");
    volume.unmount();
    try_sh(format!(
        "TOKEN=hunter2 dmsetup remove --udevcookie 0 --noudevrules {volume}"
    ))
    .expect_busy();

    for agent in ["", "--socket /none"] {
        let in_a_pod = format!(
            "unshare --uts sh -c 'echo pod >/proc/sys/kernel/hostname; busymount snapshot {agent}'"
        );
        let text = sh(in_a_pod);

        let source = &serde_json::from_str::<Value>(&text).unwrap()["source"];
        assert_eq!(source["node"], sh("uname -n"));
        assert_eq!(source["kernel"], sh("uname -r"));
        assert!(sh("busymount --version").ends_with(source["busymount"].as_str().unwrap()));
        assert!(text.contains(volume.name()) && text.contains("sleep"));
        for secret in ["hunter2", "8675309", "noudevrules", "ffff"] {
            assert!(!text.contains(secret), "{secret} is in {text}");
        }
        let mut numbers = text
            .split(|c: char| !c.is_ascii_digit())
            .flat_map(str::parse::<u64>);
        assert_eq!(numbers.find(|number| number >> 56 == 0xff), None);
    }
}

#[test]
fn a_file_that_is_no_whole_snapshot_gets_a_clear_error() {
    let whole = fs::read_to_string(Snapshot::take("").path()).unwrap();
    let scratch = Scratch::new();
    for (file, words) in [
        (scratch.write("cut", &whole[..whole.len() / 2]), "cut short"),
        (
            scratch.write("newer", whole.replacen("\"version\":2", "\"version\":3", 1)),
            "newer busymount",
        ),
        ("/etc/passwd".to_owned(), "not a busymount snapshot"),
        ("/dev/zero".to_owned(), "larger than"),
        ("/none".to_owned(), "No such file"),
    ] {
        busymount(&["check", "--from", &file])
            .expect_code(2)
            .expect_text(&file)
            .expect_text(words);
    }
    busymount(&["check", "--from", &scratch.write("whole", whole)]).expect_success();
}

//! Input as people type it gives the right result, or a message that names the cause.

use scenarios::{
    Agent, Cleanup, Namespace, Propagation, Scratch, Snapshot, Volume, busymount, check, episodes,
    eventually, sh, try_sh, why,
};

#[test]
fn an_exclusion_keeps_its_meaning_and_says_what_it_leaves_out() {
    let volume = Volume::staged();
    let _holder = volume.leak();
    let with = |pattern| busymount(&["check", "--device.exclude", pattern]);

    // As a regular expression, this is "an h".
    with("hd*")
        .expect_success()
        .expect_text(volume.name())
        .expect_text("no glob");
    with("loop|")
        .expect_success()
        .expect_text(volume.name())
        .expect_text("every name");
    with("/dev/vda")
        .expect_code(1)
        .expect_text("matches no device");
    with("*path")
        .expect_code(2)
        .expect_text("regular expression");

    let agent = Agent::start_with(&["--device.exclude", "hd*"]);
    let later = Volume::blank();
    busymount(&["check"])
        .expect_success()
        .expect_text("the agent's --device.exclude 'hd*' leaves out")
        .expect_text(later.name());
    assert!(
        agent
            .event("devices_excluded")
            .to_string()
            .contains(volume.name())
    );
    with("^loop").expect_text("--device.exclude '^loop' was ignored");
    drop(agent);

    let _agent = Agent::start_with(Agent::NO_GRACE);
    busymount(&[
        "release",
        "--all",
        "--apply",
        "--device.exclude",
        volume.name(),
    ])
    .expect_success()
    .expect_text("leaves out");
    assert_eq!(volume.open_count(), 1);
}

#[test]
fn a_listed_directory_counts_however_it_is_spelled() {
    let volume = Volume::mounted();
    let _holder = Namespace::copy(Propagation::Private);
    let links = Scratch::new();
    sh(format!("ln -s ../../mnt {links}/link"));
    let (link, pattern) = (format!("{links}/link"), format!("{links}/link/mp*/volume"));

    for paths in [
        "/mnt//",
        "/srv/../mnt/.",
        "/opt, /mnt ",
        &link,
        "/m*",
        &pattern,
    ] {
        assert_eq!(
            check(&["--at-risk", "--at-risk.paths", paths]).len(),
            1,
            "for {paths:?}"
        );
    }
    let with = |paths| busymount(&["check", "--at-risk", "--at-risk.paths", paths]);
    with("/mtn/a")
        .expect_success()
        .expect_text("no mtn was found");
    with("mnt").expect_code(2).expect_text("absolute");
    Snapshot::take("")
        .ask("check --at-risk --at-risk.paths /mnt")
        .expect_text("--at-risk.paths was ignored");

    let agent = Agent::start();
    with("/mnt")
        .expect_success()
        .expect_text("--at-risk.paths /mnt was ignored")
        .expect_text("--socket /dev/null");
    assert_eq!(
        check(&[
            "--at-risk",
            "--at-risk.paths",
            "/mnt",
            "--socket",
            "/dev/null"
        ])
        .len(),
        1
    );
    drop(agent);
    let _agent = Agent::start_with(&["--at-risk.paths", &link]);
    assert_eq!(
        with("/mnt/")
            .expect_code(1)
            .expect_text(volume.name())
            .stderr,
        ""
    );
}

#[test]
fn the_agent_starts_with_settings_as_templates_write_them() {
    let help = sh("busymount run --help");
    let names = help
        .split("[env: ")
        .skip(1)
        .map(|it| it.split('=').next().unwrap());
    let empty: Vec<_> = names
        .filter(|it| !it.contains("LISTEN") && !it.contains("STATE"))
        .map(|it| format!("{it}="))
        .collect();
    assert!(empty.len() > 10, "{help}");

    let agent = Agent::spawn(&format!("env {}", empty.join(" ")), &[]).once_ready();
    assert!(why("vda").json["history_since"].is_string() && agent.get("/metrics").0 == 200);
    drop(agent);

    let loose = "env BUSYMOUNT_LOG_FORMAT=JSON BUSYMOUNT_LOG_LEVEL='Info ' BUSYMOUNT_SOCKET=' '";
    let agent = Agent::spawn(loose, &["--leak.grace", "1d"]).once_ready();
    agent.event("ready");
    try_sh("BUSYMOUNT_LOG_LEVEL=WARNING busymount check").expect_success();
    busymount(&["run", "--leak.grace", "30"])
        .expect_code(2)
        .expect_text("30s");
}

#[test]
fn a_target_is_found_however_it_is_typed_and_a_word_that_names_nothing_is_an_error() {
    let agent = Agent::start();
    let volume = Volume::staged();
    let _holder = volume.leak();
    volume.flush().expect_busy();
    eventually("an episode", || episodes(&[]).len() == 1);
    let spellings = [
        format!("{volume}/"),
        format!("{}/", volume.path()),
        format!("/dev//mapper/{volume}"),
        format!("\"{volume}\": "),
        volume.sysfs_name().to_uppercase(),
    ];
    let snapshot = Snapshot::take("");
    let directory = agent.state_directory().to_owned();
    let history = |word: &str| busymount(&["history", word, "--state.directory", &directory]);
    let ask = || {
        for word in &spellings {
            history(word).expect_success().expect_text("blocked for");
            assert_eq!(why(word).device_name(), volume.name());
        }
        history("nosuch")
            .expect_code(2)
            .expect_text("is called \"nosuch\"");
        history(&volume.name().replace("mpath", "mpaht"))
            .expect_code(2)
            .expect_text(volume.name());
        history("vda").expect_success().expect_text("no episode");
    };

    ask();
    agent.wait_until_saved(volume.name());
    drop(agent);
    ask();
    snapshot
        .ask(&format!("why {}", spellings[4]))
        .expect_text("is blocked");
}

#[test]
fn only_a_volume_whose_name_is_near_is_suggested() {
    let paths = ["pvc-92276658", "pvc-media"]
        .map(|name| format!("/var/lib/kubelet/pods/1e57/volumes/kubernetes.io~csi/{name}/mount"));
    let _mounts = paths.map(|path| {
        sh(format!("mkdir -p {path}; mount -t tmpfs none {path}"));
        Cleanup::new(format!("umount {path}"))
    });

    let unknown = busymount(&["why", "pvc-nfs"]).expect_code(2).stderr;
    let misspelt = busymount(&["why", "pvc-meida"]).expect_code(2).stderr;

    assert!(!unknown.contains("nearest"), "{unknown}");
    assert!(misspelt.ends_with("are: pvc-media\n"), "{misspelt}");
}

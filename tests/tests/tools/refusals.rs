//! When busymount cannot work, it says in a few lines what is missing and what to do.

use std::{fs, net::TcpListener};

use scenarios::{Agent, Outcome, State, Volume, btf, try_sh};

const RUN: &str = "busymount run --web.listen-address 127.0.0.1:10116";

#[test]
fn without_privileges() {
    for launcher in [
        "setpriv --reuid 65534 --regid 65534 --clear-groups",
        "setpriv --bounding-set -all",
    ] {
        every_command_refuses(launcher, &["CAP_BPF", "root"]);
    }
}

#[test]
fn without_btf() {
    let launcher = btf::after("mount -t tmpfs none /sys/kernel/btf");
    every_command_refuses(&launcher, &[btf::PATH, "CONFIG_DEBUG_INFO_BTF"]);
}

#[test]
fn with_btf_that_is_cut_short() {
    let whole = fs::read(btf::PATH).unwrap();
    every_command_refuses(&btf::with(&whole[..whole.len() / 2]), &["BTF"]);
}

#[test]
fn without_an_optional_hook_the_agent_is_degraded_and_does_the_main_job() {
    let launcher = btf::without(&["copy_mnt_ns"]);
    let agent = Agent::spawn(&launcher, &[]).once_ready();
    let probe = [("probe", "copy_mnt_ns")];
    assert_eq!(agent.metrics().count("busymount_probe_attached", &probe), 0);
    assert!(agent.log().contains("copy_mnt_ns"));
    let volume = Volume::mounted();
    let _holder = volume.leak();

    agent.expect_new_failures("multipath", 1, || volume.flush().expect_busy());

    assert_eq!(agent.why(&volume).state, State::Blocked);
    try_sh(format!("{launcher} busymount doctor"))
        .expect_code(1)
        .expect_text("copy_mnt_ns");
}

#[test]
fn with_the_port_taken() {
    let _squatter = TcpListener::bind(Agent::ADDRESS).unwrap();
    let outcome = try_sh(format!("timeout 60 {RUN}"));
    expect_refusal(
        outcome,
        5,
        &[Agent::ADDRESS, "in use", "--web.listen-address"],
    );
}

#[track_caller]
fn every_command_refuses(launcher: &str, words: &[&str]) {
    for (command, lines) in [(RUN, 5), ("busymount why vda", 5), ("busymount doctor", 30)] {
        expect_refusal(
            try_sh(format!("timeout 60 {launcher} {command}")),
            lines,
            words,
        );
    }
}

#[track_caller]
fn expect_refusal(outcome: Outcome, most_lines: usize, words: &[&str]) {
    let text = outcome.text();
    assert!(
        text.lines().count() <= most_lines && !text.contains("panicked"),
        "{outcome}"
    );
    words
        .iter()
        .copied()
        .fold(outcome.expect_code(2), Outcome::expect_text);
}

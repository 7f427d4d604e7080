//! When busymount cannot work, it says in a few lines what is missing and what to do.

use std::{fs, net::TcpListener};

use scenarios::{Agent, Outcome, Scratch, State, Volume, quote, try_sh};

const BTF: &str = "/sys/kernel/btf/vmlinux";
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
    let launcher = after("mount -t tmpfs none /sys/kernel/btf");
    every_command_refuses(&launcher, &[BTF, "CONFIG_DEBUG_INFO_BTF"]);
}

#[test]
fn with_btf_that_is_cut_short() {
    let btf = fs::read(BTF).unwrap();
    every_command_refuses(&with_btf(&btf[..btf.len() / 2]), &["BTF"]);
}

#[test]
fn without_an_optional_hook_the_agent_is_degraded_and_does_the_main_job() {
    let launcher = without_function("copy_mnt_ns");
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

/// A launcher for a program that sees the mounts which `setup` makes.
fn after(setup: &str) -> String {
    let script = quote(&format!(r#"{setup}; exec "$@""#));
    format!("unshare --mount --propagation slave sh -ec {script} -")
}

fn with_btf(contents: &[u8]) -> String {
    let file = Scratch::new().write("btf", contents);
    after(&format!("mount --bind {file} {BTF}"))
}

/// A launcher for a program that finds no such function in the kernel, as if it were inlined.
fn without_function(name: &str) -> String {
    let mut btf = fs::read(BTF).unwrap();
    let string = format!("\0{name}\0");
    let found = btf
        .windows(string.len())
        .position(|it| it == string.as_bytes());
    btf[found.expect("the kernel should have the function") + 1] = b'_';
    with_btf(&btf)
}

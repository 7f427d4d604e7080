//! Tasks that are preempted inside a probe. Of the guests' kernels, only 7.3 does that.

use std::fs;

use scenarios::{Process, Scratch, eventually, sh, try_sh};

/// The guest has one CPU. The record of the first command's end wakes `trace`, whose priority
/// preempts that command inside the probe. The reader of `trace` then runs a second command from
/// start to end, before the first gets the CPU back.
#[test]
fn a_command_is_seen_once_while_another_is_preempted_in_the_probe() {
    const ROUNDS: usize = 10;
    sh("modprobe dm_mod");
    let files = Scratch::new();
    let (errors, lines) = (files.write("errors", ""), files.write("lines", ""));
    let reader = files.write(
        "reader",
        format!(
            r#"while read -r line; do
                case $line in *'"first"'*) dmsetup remove --noudevsync second 2>/dev/null; esac
                echo "$line" >>{lines}
            done"#
        ),
    );
    let _trace = Process::spawn(format!(
        "chrt --fifo 20 busymount trace --json 2>{errors} | chrt --fifo 10 sh {reader}"
    ));
    let count = |file: &str, text: &str| fs::read_to_string(file).unwrap().matches(text).count();
    eventually("trace to be ready", || count(&errors, "ready") > 0);

    for round in 1..=ROUNDS {
        try_sh("dmsetup remove --noudevsync first").expect_failure();
        eventually("the second command to be shown", || {
            count(&lines, r#""second""#) >= round
        });
    }

    assert_eq!(count(&lines, r#""remove""#), 2 * ROUNDS);
}

//! Commands, flags, and the exit codes that need no agent.

use scenarios::{Volume, busymount, try_sh};

use crate::{facts, node, seen::Seen};

#[test]
fn commands_flags_and_exit_codes() {
    let mut seen = Seen::default();
    for command in [
        "run",
        "why",
        "check",
        "trace",
        "history",
        "release",
        "doctor",
        "completions",
    ] {
        let help = busymount(&[command, "--help"]);
        seen.add_if(help.code == 0, &format!("command {command}"));
        for fact in facts::flags(command, &help.stdout) {
            seen.add(fact);
        }
    }
    for fact in facts::flags("busymount", &busymount(&["--help"]).stdout) {
        seen.add(fact);
    }
    for command in ["help", "manual"] {
        seen.add_if(
            busymount(&[command]).code == 0,
            &format!("command {command}"),
        );
    }
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = busymount(&["completions", shell]);
        seen.exit(&format!("completions {shell}"), &script);
    }

    let volume = Volume::unmounted();
    for level in ["off", "error", "warn", "info", "debug"] {
        let outcome = busymount(&["why", volume.name(), "--log.level", level]);
        seen.add_if(
            outcome.code == 0,
            &format!("flag why --log.level = {level}"),
        );
    }
    let (degraded, unusable) = (node::without_a_hook(), node::without_btf());
    for (case, launcher, arguments) in [
        ("busymount version", "", "--version"),
        ("busymount unknown_flag", "", "why --no-such-flag"),
        ("why unknown_device", "", "why no-such-device"),
        ("release unknown_device", "", "release no-such-device"),
        ("history no_agent", "", "history"),
        ("doctor fine", "", "doctor"),
        ("doctor degraded", &degraded, "doctor"),
        ("doctor unusable", &unusable, "doctor"),
        ("check error", &unusable, "check"),
        ("trace error", &unusable, "trace"),
    ] {
        seen.exit(case, &try_sh(format!("{launcher} busymount {arguments}")));
    }

    seen.ask("free_with_no_agent", &["why", volume.name()]);
    seen.ask("none_with_no_agent", &["check"]);
    volume.mount();
    let _copy = volume.leak();
    seen.ask("leaked_with_no_agent", &["check"]);
    let release = busymount(&["release", volume.name(), "--apply", "--timeout", "1m"]);
    seen.exit("release released_with_no_agent", &release);
    seen.add_if(
        release.stderr.contains(" event=release"),
        "text_log event=release",
    );

    seen.expect(&[include_str!("pinned/command_line.txt")]);
}

//! `doctor` makes each hook fire, and leaves the node as it was.

use scenarios::{Agent, Volume, busymount, release::all_mounts, settle_udev, sh, try_sh};

use crate::has_fentry;

#[test]
fn every_hook_fires_and_nothing_is_left_behind() {
    let _volume = Volume::staged();
    let agent = Agent::start_with(Agent::NO_GRACE);
    let before = (all_mounts(), sh("ls /sys/block"));

    let doctor = busymount(&["doctor"]).expect_success();

    let probes = doctor
        .stdout
        .lines()
        .filter(|line| line.contains(" probe "));
    assert_eq!(probes.clone().count(), 8, "{doctor}");
    for line in probes {
        assert!(
            line.starts_with("ok") && line.contains(" fired"),
            "{doctor}"
        );
        if line.contains("dm_remove") {
            // It would remove every map.
            assert!(
                line.contains("; dm_hash_remove_all attached, and cannot"),
                "{doctor}"
            );
        } else if !line.contains("flush_command") {
            assert!(!line.contains("attached"), "{doctor}");
            assert_eq!(line.contains("by kprobes"), !has_fentry(), "{doctor}");
        }
    }
    doctor.expect_text("BTF has every structure");
    settle_udev();
    assert_eq!((all_mounts(), sh("ls /sys/block")), before);
    agent.expect_quiet();
}

#[test]
fn a_signal_ends_it_only_once_its_map_has_gone() {
    sh("modprobe dm_mod");
    let before = sh("dmsetup ls");

    // Each request to device-mapper, from the map's creation on, ends with the signal.
    let doctor = try_sh(
        "strace -f -qq -P /dev/mapper/control -e trace=ioctl -e inject=ioctl:signal=TERM \
         busymount doctor 2>&1 || echo ended by $?",
    );

    doctor
        .expect_text("DM_DEV_CREATE")
        .expect_text("ended by 143");
    assert_eq!(sh("dmsetup ls"), before);
}

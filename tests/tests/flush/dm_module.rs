//! Device-mapper is a module, which may come after the agent, and may go and come again.

use std::{fs, path::Path};

use scenarios::{Agent, Scratch, State, Volume, eventually, settle_udev, sh, try_sh};

#[test]
fn removals_are_seen_after_a_late_load_and_after_a_reload() {
    unload("dm_mod");
    let agent = Agent::start();
    assert!(!is_loaded("dm_mod"), "the agent must not load it");
    // Under this name only the probes on device-mapper can tell what the program does.
    let program = format!("{}/storage-agent", Scratch::new());
    sh(format!("cp /sbin/dmsetup {program}"));
    let attached = || {
        let metrics = agent.metrics();
        let probes = metrics.series("busymount_probe_attached", &[("probe", "dm_remove")]);
        !probes.is_empty() && probes.iter().all(|probe| probe.value > 0.0)
    };

    for refusals in 1..=2 {
        let volume = Volume::mounted();
        let holder = volume.leak();
        agent.catch_up();
        eventually("the probes to attach", attached);

        try_sh(format!("{program} remove {volume}")).expect_busy();

        agent.metrics_with("busymount_device_blocked", &[("device", volume.name())]);
        assert_eq!(agent.why(&volume).state, State::Blocked);
        assert_eq!(
            agent.metrics().count("busymount_flush_failures_total", &[]),
            refusals
        );
        drop((holder, volume));
        unload("dm_mod");
    }
}

fn is_loaded(module: &str) -> bool {
    Path::new("/sys/module").join(module).exists()
}

/// Unloads `module`, after those that use it.
fn unload(module: &str) {
    if !is_loaded(module) {
        return;
    }
    for user in fs::read_dir(format!("/sys/module/{module}/holders")).unwrap() {
        unload(user.unwrap().file_name().to_str().unwrap());
    }
    settle_udev();
    eventually(&format!("{module} to be unloaded"), || {
        try_sh(format!("rmmod {module}")).code == 0
    });
}

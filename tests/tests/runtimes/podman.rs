use scenarios::{
    Report, Volume,
    runtimes::{Engine, IMAGE},
    try_sh,
};
use serde_json::json;

use crate::names::expect_workloads;

#[test]
fn a_plugin_bound_rprivate_is_named() {
    crate::engines::a_plugin_bound_rprivate_is_named(Engine::Podman);
}

#[test]
fn busymount_in_a_container_needs_only_the_pid_namespace() {
    let volume = Volume::staged();
    // With `--rm`, Podman keeps the name in another list.
    let _holder = Engine::Podman.run("backup", "--rm -v /:/host");
    volume.unmount();

    let inside = try_sh(format!(
        "podman run --rm --pid host --network none --cgroupns private --cap-drop all \
         --cap-add BPF,PERFMON,SYS_PTRACE,DAC_READ_SEARCH \
         --security-opt apparmor=unconfined --security-opt seccomp=unconfined \
         -v /usr/local/bin/busymount:/bin/busymount {IMAGE} busymount why {} --json",
        volume.handle()
    ))
    .expect_code(1);

    let report = Report::from_json(serde_json::from_str(&inside.stdout).unwrap());
    assert_eq!(report.device_name(), volume.name());
    expect_workloads(
        &report,
        &[json!({"runtime": "podman", "container": "backup"})],
    );
    assert!(report.advice().contains("-v /:/host:rslave"), "{report}");
}

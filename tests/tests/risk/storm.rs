//! A mount that doubles each time that a container starts.

use scenarios::{Agent, Cause, Kind, Volume, busymount, sh};

#[test]
fn a_storm_is_one_entry_with_its_count_and_its_maker() {
    let agent = Agent::start();
    // The kernel would take minutes to unmount all this, so its name must sort last in the suite.
    let volume = &*std::mem::ManuallyDrop::new(Volume::mounted());
    let directory = volume.mount_point();

    sh(format!(
        "mkdir {directory}/a
         for _ in $(seq 15); do unshare -m --propagation unchanged mount --no-mtab --bind {directory}/a {directory}/a; done"
    ));

    let record = agent.event("mount_storm");
    assert_eq!(record["by"]["command"], "mount", "{record}");
    let report = agent.why(volume);
    assert_eq!(report.causes(), [Cause::NodeMount]);
    let entry = report.only(Kind::Mount);
    assert_eq!(
        (entry.field("count"), &entry.field("made")["command"]),
        (&32_768.into(), &"mount".into())
    );
    assert!(
        busymount(&["why", volume.name()])
            .expect_text("32768 mounts")
            .stdout
            .len()
            < 2000
    );
    let metrics = agent.metrics();
    assert!(metrics.count("busymount_largest_namespace_mounts", &[]) > 32_767);
    assert_eq!(
        metrics.count("busymount_mount_limit", &[]).to_string(),
        sh("cat /proc/sys/fs/mount-max")
    );
}

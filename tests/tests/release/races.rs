//! A container that changes its mounts while the release is under way.

use std::fs;

use scenarios::{
    Namespace, Pid, Propagation, Scratch, Volume, pause_udev, release::Paused, resume_udev, sh,
};

use crate::{all_mounts, each};

fn table(pid: Pid) -> String {
    fs::read_to_string(format!("/proc/{pid}/mountinfo")).unwrap()
}

#[test]
fn a_copy_that_is_covered_or_swapped_for_a_link_after_the_plan_is_refused() {
    let volume = Volume::mounted();
    let (directory, precious) = (volume.mount_point(), Scratch::new());
    let parent = directory.trim_end_matches("/volume");
    let _innocent = Namespace::copy(Propagation::Private);
    let holder = Namespace::copy_and(
        Propagation::Private,
        format!("mkdir {precious}/volume; mount -t tmpfs none {precious}/volume"),
    );
    volume.unmount();

    // The command looks at its capabilities once it has a plan; its helper enters namespaces.
    for (call, change, undo) in [
        (
            "capget",
            format!("mount -t tmpfs none {precious}"),
            format!("umount {precious}"),
        ),
        (
            "setns",
            format!("mount -t tmpfs none {directory}"),
            format!("umount {directory}"),
        ),
        (
            "setns",
            format!("mv {parent} {parent}.real; ln -s {precious} {parent}"),
            format!("rm {parent}; mv {parent}.real {parent}"),
        ),
    ] {
        let release = Paused::before(call, &volume, "");
        holder.sh(change);
        let before = all_mounts();

        let (code, result) = release.resume();

        assert_eq!(
            (code, each(&result, "refusals", "reason")),
            (1, vec!["changed"])
        );
        assert_eq!(all_mounts(), before);
        holder.sh(undo);
    }
}

#[test]
fn a_mount_made_between_the_check_and_the_unmount_is_reported_as_hit() {
    let volume = Volume::mounted();
    let holder = volume.leak();
    let before = table(holder.pid());
    let release = Paused::before("umount2", &volume, "");
    holder.sh(format!("mount -t tmpfs none {}", volume.mount_point()));

    let (code, result) = release.resume();

    assert_eq!(
        (code, each(&result, "steps", "result"), &result["free"]),
        (2, vec!["wrong_hit"], &false.into())
    );
    assert_eq!(table(holder.pid()), before);
}

#[test]
fn a_helper_that_blocks_is_given_up_at_the_deadline() {
    let volume = Volume::mounted();
    let _holder = volume.leak();
    pause_udev();
    let release = Paused::before("umount2", &volume, "--timeout 8s");
    volume.lose_path();

    let (code, result) = release.resume();

    assert_eq!(
        (code, each(&result, "steps", "result")),
        (2, vec!["timed_out"])
    );
    assert!(result["error"].to_string().contains("deadline"));
    assert_eq!(result["report"]["holders"][0]["cause"], "stuck_unmount");
    sh(format!(
        "dmsetup message {volume} 0 reinstate_path {}",
        volume.disk()
    ));
    resume_udev();
}

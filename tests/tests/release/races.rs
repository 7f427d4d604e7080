//! A container that changes its mounts while the release is under way.

use std::fs;

use scenarios::{
    Agent, Namespace, Pid, Process, Propagation, Scratch, Volume, pause_udev,
    release::{Paused, json, release},
    resume_udev, sh,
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
    for (call, change, undo, reasons) in [
        (
            "capget",
            format!("mount -t tmpfs none {directory}"),
            format!("umount {directory}"),
            vec!["changed", "covered"],
        ),
        (
            "setns",
            format!("mount -t tmpfs none {directory}"),
            format!("umount {directory}"),
            vec!["changed"],
        ),
        (
            "setns",
            format!("mv {parent} {parent}.real; ln -s {precious} {parent}"),
            format!("rm {parent}; mv {parent}.real {parent}"),
            vec!["changed"],
        ),
    ] {
        let release = Paused::before(call, &volume, "");
        holder.sh(change);
        let before = all_mounts();

        let (code, result) = release.resume();

        assert_eq!((code, each(&result, "refusals", "reason")), (1, reasons));
        assert_eq!(all_mounts(), before);
        holder.sh(undo);
    }
}

#[test]
fn a_copy_whose_place_and_id_another_mount_has_taken_since_the_plan_is_refused() {
    let volume = Volume::mounted();
    // It keeps the filesystem alive meanwhile.
    let _other = Namespace::copy(Propagation::Private);
    let (directory, holder) = (volume.mount_point(), volume.leak());
    let release = Paused::before("capget", &volume, "");
    holder.sh(format!("umount {directory}"));
    holder.sh(format!("mount {} {directory}", volume.path()));
    let before = all_mounts();

    let (code, result) = release.resume();

    assert_eq!(code, 1);
    assert_eq!(each(&result, "refusals", "reason")[0], "changed");
    assert_eq!(all_mounts(), before);
}

/// When a pod goes, kubelet removes its directories, and that unmounts every copy on them.
#[test]
fn other_pods_that_come_and_go_do_not_stop_the_release_of_a_volume() {
    let _agent = Agent::start();
    let (volume, old_pod) = (Volume::staged(), Scratch::new());
    sh(format!(
        "mkdir {old_pod}/token; mount -t tmpfs none {old_pod}/token"
    ));
    let holder = volume.leak();
    // These fall between the agent's census and the command's own.
    let churn = format!("mount -t tmpfs none {old_pod}/token; umount {old_pod}/token");
    let plan = {
        let _pods = Process::spawn(format!(
            "exec nsenter --mount --target {} sh -c 'while :; do {churn}; done'",
            holder.pid()
        ));
        json(&release(&volume, &[]).expect_success().text())
    };
    assert_eq!(plan["basis"], "observed");
    let release = Paused::before("capget", &volume, "");
    sh(format!("umount {old_pod}/token; rmdir {old_pod}/token"));
    assert!(!table(holder.pid()).contains("/token"));

    let (code, result) = release.resume();

    assert_eq!(
        (code, each(&result, "steps", "result")),
        (0, vec!["unmounted"])
    );
    volume.flush().expect_success();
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

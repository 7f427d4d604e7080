//! A kernel without what RHEL 8 lacks: `path_umount`, modules' BTF, `openat2`, and mounts in `statx`.

use std::fs;

use scenarios::{
    Agent, Filesystem, Namespace, Outcome, Propagation, Scratch, Signal, Volume, btf,
    release::{Paused, all_mounts, each, json},
    sh, try_sh,
};

use crate::{ATTACHED, history::expect_history};

/// Options of strace. The second leaves only the basic fields in the mask of each answer.
const OLD_CALLS: &str = "-e inject=openat2:error=ENOSYS -e inject=statx:poke_exit=@arg5=ff070000";

fn with_old_calls(error: &str) -> String {
    let calls = OLD_CALLS.replace("ENOSYS", error);
    format!("strace -DDD -f -qq -o /dev/null --seccomp-bpf -e trace=openat2,statx {calls}")
}

fn busymount(arguments: &str) -> Outcome {
    try_sh(format!(
        "{} busymount {arguments}",
        with_old_calls("ENOSYS")
    ))
}

#[test]
fn unmounts_are_seen_without_path_umount() {
    let launcher = btf::without_modules_or(&["path_umount"]);
    let agent = Agent::spawn(&launcher, &[]).once_ready();
    let metrics = agent.metrics();
    let hooks = metrics.series(ATTACHED, &[("probe", "do_umount")]);
    assert!(hooks.iter().all(|hook| hook.value > 0.0), "{metrics}");

    expect_history(&agent);

    try_sh(format!("{launcher} busymount doctor"))
        .expect_success()
        .expect_text("sys_umount, security_sb_umount fired");
}

/// systemd's filter answers `EPERM`, and the kernel `ENOSYS`.
#[test]
fn volumes_have_their_names_without_openat2() {
    let volume = Volume::staged();
    for error in ["EPERM", "ENOSYS"] {
        let agent = Agent::spawn(&with_old_calls(error), &[]).once_ready();
        let report = agent.why(&volume);
        assert!(
            report.complete && report.to_string().contains(&volume.handle()),
            "{report}"
        );
    }
    busymount("doctor")
        .expect_success()
        .expect_text("within reach");
    busymount(&format!("why /dev/mapper/../mapper/{volume}")).expect_text(&volume.handle());
}

#[test]
fn a_copy_is_released_also_from_a_namespace_that_only_a_bind_keeps() {
    let (volume, pins) = (
        Volume::spec().filesystem(Filesystem::Xfs).mounted(),
        Scratch::new(),
    );
    let holder = Namespace::copy(Propagation::Private);
    sh(format!(
        "mount --bind {pins} {pins}; mount --make-private {pins}; touch {pins}/mnt
         unshare --mount={pins}/mnt --propagation private true"
    ));
    volume.unmount();

    let done = json(
        &busymount(&format!("release {volume} --apply --json"))
            .expect_success()
            .stdout,
    );

    assert_eq!(each(&done, "steps", "result"), ["unmounted"; 2]);
    volume.flush().expect_success();
    assert!(!holder.pid().has_ended());
    sh(format!("umount {pins}/mnt {pins}"));
}

#[test]
fn a_copy_that_changes_after_the_plan_is_refused() {
    let volume = Volume::mounted();
    let (directory, precious) = (volume.mount_point(), Scratch::new());
    let parent = directory.trim_end_matches("/volume");
    let holder = Namespace::copy_and(
        Propagation::Private,
        format!("mkdir {precious}/volume; mount -t tmpfs none {precious}/volume"),
    );
    volume.unmount();

    for (change, undo) in [
        (
            format!("mount -t tmpfs none {directory}"),
            format!("umount {directory}"),
        ),
        // The same device and inode, so only the mount's id tells.
        (
            format!("mount --bind {directory} {directory}"),
            format!("umount {directory}"),
        ),
        (
            format!("mv {parent} {parent}.real; ln -s {precious} {parent}"),
            format!("rm {parent}; mv {parent}.real {parent}"),
        ),
        // Even a link that leads to the very mount is not followed.
        (
            format!("mv {parent} {parent}.real; ln -s {parent}.real {parent}"),
            format!("rm {parent}; mv {parent}.real {parent}"),
        ),
    ] {
        let (release, helper) = Paused::once_inside(&volume, "openat2,statx", OLD_CALLS);
        holder.sh(change);
        let before = all_mounts();

        helper.signal(Signal::CONT);
        let (code, result) = release.outcome();

        assert_eq!(
            (code, each(&result, "refusals", "reason")),
            (1, vec!["changed"])
        );
        assert_eq!(all_mounts(), before);
        holder.sh(undo);
    }
    let table = fs::read_to_string(format!("/proc/{}/mountinfo", holder.pid())).unwrap();
    assert!(table.contains(directory));
}

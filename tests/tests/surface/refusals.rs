//! The ways in which a release is refused, or fails.

use scenarios::{Cleanup, Namespace, Process, Propagation, Scratch, Volume, try_sh};

use crate::{node, seen::Seen};

#[test]
fn a_release_that_is_refused_or_fails() {
    node::become_a_service();
    let mut seen = Seen::default();
    let volume = Volume::mounted();
    let (name, directory) = (volume.name(), volume.mount_point());
    let elsewhere = Scratch::new();
    let release = |seen: &mut Seen| seen.ask("refused_apply", &["release", name, "--apply"]);

    let innocent = Namespace::copy(Propagation::Private);
    let owner = node::pod(3, directory, "/data");
    let holders = [
        format!("cd {directory}"),
        "exec unshare --map-root-user --mount sleep inf".to_owned(),
        format!("mount -t tmpfs none {directory}"),
        format!("mount -t tmpfs none {directory}/lost+found"),
        format!("cd {directory}; umount --lazy {directory}"),
        format!("mount -t overlay -o lowerdir={directory}:/opt none {elsewhere}"),
        format!("cd {directory}; cp /bin/busybox sleep; pivot_root . lost+found; exec /sleep inf"),
    ]
    .map(|setup| Namespace::copy_and(Propagation::Private, setup));
    volume.unmount();
    release(&mut seen);
    drop((owner, holders));

    let freeze = format!("nsenter --mount --target {} fsfreeze", innocent.pid());
    try_sh(format!("{freeze} --freeze {directory}")).expect_success();
    let thaw = Cleanup::new(format!("{freeze} --unfreeze {directory}"));
    release(&mut seen);
    drop(thaw);

    // The helper is killed at its unmount, which is never carried out.
    let failed = try_sh(format!(
        "strace -f -qq -o /dev/null -e trace=umount2 -e inject=umount2:error=EINTR:signal=KILL \
         busymount release {name} --apply --json"
    ));
    seen.exit("release failed", &failed);
    seen.json("release", &serde_json::from_str(&failed.stdout).unwrap());
    drop(innocent);

    let _reader = Process::holding(format!("exec 3<{}", volume.path()));
    release(&mut seen);

    seen.expect(&[include_str!("pinned/refusals.txt")]);
}

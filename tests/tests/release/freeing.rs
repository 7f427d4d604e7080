//! Releases that work.

use std::{fs::File, os::unix::fs::FileExt};

use scenarios::{
    Agent, Container, Filesystem, Namespace, Process, Propagation, Scratch, Volume, busymount, sh,
    try_sh,
};

use crate::{all_mounts, each, json, release};

/// FAT keeps this flag in its boot sector for as long as it is mounted.
fn is_dirty(volume: &Volume) -> bool {
    let copy = Scratch::new().write("sector", "");
    sh(format!(
        "dd if={} of={copy} iflag=direct count=1",
        volume.path()
    ));
    let mut state = [0];
    File::open(copy)
        .unwrap()
        .read_exact_at(&mut state, 0x25)
        .unwrap();
    state[0] & 1 != 0
}

#[test]
fn a_pod_loses_one_copy_and_keeps_running_with_all_else() {
    let agent = Agent::start();
    let (volume, _other) = (
        Volume::spec().filesystem(Filesystem::Vfat).staged(),
        Volume::staged(),
    );
    let pod = Container::with_host_root(Propagation::Private);
    volume.unmount();
    volume.flush().expect_busy();
    let (before, copy) = (all_mounts(), format!("/host{}", volume.mount_point()));
    assert!(is_dirty(&volume));

    busymount(&["release", volume.name()])
        .expect_success()
        .expect_text(&format!(
            "{copy} in mount namespace {} (sleep)",
            pod.mount_namespace()
        ))
        .expect_text("writes to the device")
        .expect_text("force-attached");
    try_sh(format!(
        "setpriv --bounding-set -sys_chroot busymount release {volume} --apply"
    ))
    .expect_code(2)
    .expect_text("CAP_SYS_CHROOT");
    assert_eq!(all_mounts(), before);

    busymount(&["release", &volume.handle(), "--apply"])
        .expect_success()
        .expect_text("is free")
        .expect_text(&format!("unmounted {copy}"));

    let mut expected = before;
    for table in expected.values_mut() {
        *table = table
            .split_inclusive('\n')
            .filter(|line| !line.contains(&copy))
            .collect();
    }
    assert_eq!(all_mounts(), expected);
    pod.try_sh("ls /host").expect_success();
    assert!(!is_dirty(&volume));
    assert_eq!(agent.event("resolved")["outcome"], "freed");
    assert!(
        agent.event("release")["message"]
            .to_string()
            .contains(&copy)
    );
    assert_eq!(
        json(&release(&volume, &["--apply"]).expect_success().stdout)["outcome"],
        "free"
    );
    volume.flush().expect_success();
}

#[test]
fn twenty_holders_of_every_kind_go_in_one_command() {
    let volume = Volume::staged();
    let mount_point = volume.mount_point();
    let plain: Vec<_> = (0..16)
        .map(|_| Namespace::copy(Propagation::Private))
        .collect();
    let _stacked = Namespace::copy_and(
        Propagation::Private,
        format!("mount --bind {mount_point} {mount_point}"),
    );
    // An unmount in one of these two propagates to the other.
    let leader = Namespace::copy_and(Propagation::Private, "mount --make-rshared /");
    let enter = format!(
        "exec nsenter --mount --target {} unshare --mount --propagation unchanged sleep inf",
        leader.pid()
    );
    let _peer = Process::spawn(enter).once_named("sleep");
    let gone = Namespace::copy(Propagation::Private);
    let _keeper = Process::holding(format!("exec 3</proc/{}/ns/mnt", gone.pid()));
    drop(gone);
    volume.unmount();

    let done = json(&release(&volume, &["--apply"]).expect_success().stdout);

    let results = each(&done, "steps", "result");
    assert_eq!(
        (
            results.len(),
            results
                .iter()
                .filter(|result| **result == "already_gone")
                .count()
        ),
        (21, 1)
    );
    assert_eq!(
        (&done["outcome"], &done["free"]),
        (&"released".into(), &true.into())
    );
    assert!(plain.iter().all(|holder| holder.pid().command().is_some()));
    volume.flush().expect_success();
}

#[test]
fn an_agent_that_saw_the_nodes_mount_settles_a_doubt() {
    let volume = Volume::mounted();
    let _pod = Container::spec()
        .bind("/mnt", "/disks", Propagation::Private)
        .start();
    let _agent = Agent::start();
    volume.unmount();

    release(&volume, &["--socket", "/none"])
        .expect_code(1)
        .expect_text("own_volume");
    release(&volume, &["--apply"]).expect_success();
    volume.flush().expect_success();
}

#[test]
fn what_else_holds_the_device_is_told_afterwards() {
    let volume = Volume::staged();
    let _holder = volume.leak();
    let scanner = Process::holding(format!("exec 3<{}", volume.path()));

    assert!(!scenarios::why(&volume).advice().contains("release"));
    busymount(&["release", volume.name(), "--apply"])
        .expect_text("is still held")
        .expect_text(&format!("pid {}", scanner.pid()));
}

//! `release --at-risk`

use std::fs;

use scenarios::{
    Container, Namespace, Process, Propagation, Scratch, State, Volume, busymount, eventually,
    release::{Paused, all_mounts, each, json, release},
    settle_udev, sh, why,
};

use crate::has_copy;

#[test]
fn the_copies_go_and_nothing_is_written_and_the_flush_works_at_the_first_try() {
    let volume = Volume::staged();
    let staged = volume.mount_point();
    let published = "/var/lib/kubelet/pods/ae77c1d2-0000-4000-8000-000000000001/volumes/kubernetes.io~csi/pvc-1/mount";
    sh(format!(
        "echo data >{staged}/file; sync; mkdir -p {published}; mount --bind {staged} {published}"
    ));
    let app = Container::spec()
        .bind(published, "/data", Propagation::Private)
        .bind("/", "/host", Propagation::Private)
        .start();
    let (copy, _follower) = (
        Namespace::copy(Propagation::Private),
        Namespace::copy(Propagation::Slave),
    );
    let disk = sh(format!(
        "losetup --noheadings --output BACK-FILE {}",
        volume.disk()
    ));
    settle_udev();
    let writes = || {
        sh(format!(
            "awk '{{print $5}}' /sys/block/{}/stat",
            volume.sysfs_name()
        ))
    };
    let (mut mounts, before) = (all_mounts(), (fs::read(&disk).unwrap(), writes()));

    let done = json(
        &release(&volume, &["--at-risk", "--apply"])
            .expect_success()
            .stdout,
    );

    assert_eq!(each(&done, "steps", "result"), ["unmounted"; 4]);
    assert_eq!(
        (&done["writes"], &done["report"]["state"]),
        (&false.into(), &"in_use".into())
    );
    assert!((fs::read(&disk).unwrap(), writes()) == before, "it wrote");
    for namespace in [app.mount_namespace(), copy.inode()] {
        let table = mounts.get_mut(&format!("mnt:[{namespace}]")).unwrap();
        let lines = table.split_inclusive('\n');
        *table = lines
            .filter(|line| !line.contains(staged) && !line.contains(published))
            .collect();
    }
    assert_eq!(all_mounts(), mounts);
    app.try_sh("cat /data/file").expect_text("data");
    assert_eq!(
        json(
            &release(&volume, &["--at-risk", "--apply"])
                .expect_success()
                .stdout
        )["outcome"],
        "not_at_risk"
    );

    drop(app);
    sh(format!("umount {published}"));
    volume.unmount();
    volume.flush().expect_success();
}

#[test]
fn a_copy_that_is_not_safe_to_unmount_is_refused() {
    let volume = Volume::staged();
    let directory = volume.mount_point();
    let _innocent = Namespace::copy(Propagation::Private);
    let expect_refusal = |reason| {
        let before = all_mounts();
        let refused = json(
            &release(&volume, &["--at-risk", "--apply"])
                .expect_code(1)
                .stdout,
        );
        assert_eq!(each(&refused, "refusals", "reason"), [reason]);
        assert_eq!(all_mounts(), before);
    };
    for (reason, setup) in [
        ("busy", format!("cd {directory}")),
        ("covered", "mount -t tmpfs none /var/lib/kubelet".to_owned()),
        (
            "mounts_below",
            format!("mount -t tmpfs none {directory}/lost+found"),
        ),
    ] {
        let _holder = Namespace::copy_and(Propagation::Private, setup);
        expect_refusal(reason);
    }

    let master = Namespace::copy_and(Propagation::Private, "mount --make-rshared /");
    let slave = Process::spawn(format!(
        "exec nsenter --mount --target {} unshare --mount --propagation slave \
         sh -ec 'umount {directory}; mount -t tmpfs precious {directory}; exec sleep inf'",
        master.pid()
    ))
    .once_named("sleep");
    expect_refusal("propagates");
    drop((master, slave));

    volume.unmount();
    expect_refusal("node_unmounted");
}

#[test]
fn it_ends_no_filesystem_that_the_node_lets_go_of_meanwhile() {
    let volume = Volume::staged();
    let holder = Namespace::copy(Propagation::Private);
    let release = Paused::before("setns", &volume, "--at-risk");
    volume.unmount();

    let (code, result) = release.resume();

    assert_eq!(
        (code, each(&result, "refusals", "reason")),
        (1, vec!["node_unmounted"])
    );
    assert!(has_copy(holder.pid(), &volume));
}

#[test]
fn a_kubelet_in_a_namespace_of_its_own_keeps_its_mount() {
    let volume = Volume::staged();
    let (kubelet, holder) = (
        Namespace::copy(Propagation::Private),
        Namespace::copy(Propagation::Private),
    );
    volume.unmount();
    let node = kubelet.inode().to_string();

    release(
        &volume,
        &["--at-risk", "--apply", "--node.mount-namespace", &node],
    )
    .expect_success();

    assert!(has_copy(kubelet.pid(), &volume) && !has_copy(holder.pid(), &volume));
}

#[test]
fn a_snapshot_gives_the_same_plan() {
    let volume = Volume::staged();
    let _holder = Namespace::copy(Propagation::Private);
    let file = Scratch::new().write(
        "node.json",
        busymount(&["snapshot"]).expect_success().stdout,
    );

    let live = busymount(&["release", "--at-risk"]).expect_text(volume.mount_point());

    assert_eq!(
        busymount(&["release", "--at-risk", "--from", &file]).stdout,
        live.stdout
    );
}

/// runc is stopped before it changes root, with every mount of the node still in its namespace.
#[test]
fn a_container_that_is_being_started_keeps_what_its_volumes_are_bound_from() {
    let (volume, files) = (Volume::staged(), Scratch::new());
    let wait = format!("touch {files}/waiting; until [ -e {files}/go ]; do sleep 0.2; done");
    let spec = Container::spec().edit(|config| {
        config["linux"]["rootfsPropagation"] = "rprivate".into();
        config["hooks"] =
            serde_json::json!({"createRuntime": [{"path": "/bin/sh", "args": ["sh", "-c", wait]}]});
    });
    std::thread::scope(|scope| {
        let starting = scope.spawn(|| spec.start());
        eventually("runc to wait", || {
            fs::exists(format!("{files}/waiting")).unwrap()
        });
        let (state, before) = (why(&volume).state, all_mounts());

        let done = release(&volume, &["--at-risk", "--apply"]);

        let after = all_mounts();
        files.write("go", "");
        drop(starting.join().unwrap());
        assert_eq!((state, after), (State::AtRisk, before));
        assert_eq!(json(&done.stdout)["outcome"], "not_at_risk");
    });
}

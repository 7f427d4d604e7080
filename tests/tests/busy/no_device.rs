//! Filesystems on no block device: their leaks, their volumes and their release.

use scenarios::release::{each, json};
use scenarios::{
    Agent, Cause, Container, Namespace, NfsServer, Propagation, Scratch, State, busymount,
    eventually, expect_same_from_snapshot, sh, why,
};

use crate::{pod_directory, published};

const PLUGIN: &str = "/opt/nomad/client/csi/node/beegfs";

#[test]
fn a_copy_of_a_dataset_is_found_by_its_source_its_path_and_its_number() {
    let directory = Scratch::new();
    let number = sh(format!(
        "mount -t tmpfs tank/media {directory}; mountpoint -d {directory}"
    ));
    assert_eq!(why("tank/media").state, State::InUse);
    let holder = Namespace::copy(Propagation::Private);
    let _slave = Namespace::copy(Propagation::Slave);
    sh(format!("umount {directory}"));

    for target in ["tank/media", directory.path(), &number] {
        let report = why(target);
        assert_eq!(
            (report.subject(), report.state),
            ("filesystem", State::Leaked)
        );
        assert_eq!(
            (report.causes(), report.pids()),
            (vec![Cause::PrivateCopy], vec![holder.pid()])
        );
        assert!(report.json.get("device").is_none(), "{report}");
        expect_same_from_snapshot(target, &report);
    }
    busymount(&["release", "tank/media"])
        .expect_success()
        .expect_text("in memory");
    why("tank/media").follow();
    busymount(&["why", "tank/media"]).expect_code(2);
    assert_eq!(why(&directory).state, State::Free);
}

#[test]
fn an_nfs_volume_is_named_and_released_like_any_other() {
    let (server, _agent) = (NfsServer::exporting(Scratch::new().path()), Agent::start());
    let staging = "/var/lib/kubelet/plugins/kubernetes.io/csi/nfs.csi.k8s.io/0123";
    let path = format!("{staging}/globalmount");
    sh(server.mount_command(4, &path));
    sh(format!(
        r#"echo '{{"driverName":"nfs.csi.k8s.io","volumeHandle":"share-7"}}' >{staging}/vol_data.json"#
    ));
    let early = Container::with_host_root(Propagation::Private);

    let report = why("share-7");
    assert_eq!(
        (report.state, report.pids()),
        (State::AtRisk, vec![early.pid()])
    );
    busymount(&["release", "--at-risk", "--apply", "share-7"]).expect_success();
    assert_eq!(why(&server).state, State::InUse);
    let late = Container::with_host_root(Propagation::Private);
    sh(format!("umount {path}"));

    let report = why("kubernetes.io/csi/nfs.csi.k8s.io^share-7");
    assert_eq!(
        (report.state, report.pids()),
        (State::Leaked, vec![late.pid()])
    );
    assert_eq!(report.json["volume"]["volume_handle"], "share-7");
    assert!(report.advice().contains("rslave"), "{report}");
    let done = json(
        &busymount(&["release", "--apply", "--json", &server.to_string()])
            .expect_success()
            .stdout,
    );
    assert_eq!(
        (each(&done, "steps", "result"), &done["free"]),
        (vec!["unmounted"], &true.into())
    );
}

#[test]
fn volumes_that_share_a_filesystem_are_told_apart() {
    let (share, pod) = (Scratch::new(), pod_directory());
    let [first, second] = ["pvc-first", "pvc-second"].map(|name| published(&pod, name));
    sh(format!(
        "mount -t tmpfs share {share}; cd {share}; mkdir a b; mount --bind a {first}; mount --bind b {second}"
    ));

    assert_eq!(why("pvc-first").json["subject"]["path"], first);
    assert_eq!(
        why("pvc-s").json["volume"]["persistentvolume"],
        "pvc-second"
    );
    busymount(&["why", "pvc-"])
        .expect_code(2)
        .expect_text(&first)
        .expect_text(&second);
    sh(format!("umount {first} {second} {share}"));
}

#[test]
fn a_workloads_own_mount_is_not_released() {
    let pod = Container::spec().privileged().start();
    pod.try_sh("mkdir /cache; mount -t tmpfs own-cache /cache")
        .expect_success();

    assert_eq!(why("own-cache").state, State::InUse);
    let refused = json(
        &busymount(&["release", "--apply", "--json", "own-cache"])
            .expect_code(1)
            .stdout,
    );
    assert_eq!(each(&refused, "refusals", "reason"), ["own_volume"]);
}

#[test]
fn a_nomad_plugins_mount_is_trapped() {
    let server = NfsServer::exporting(Scratch::new().path());
    let staging = |id| format!("{PLUGIN}/staging/{id}/rw-file-system-multi-node-multi-writer");
    let (nfs, fuse) = (staging("volume-nfs"), staging("volume-fuse"));
    let plugins = [
        Namespace::copy_and(Propagation::Private, server.mount_command(3, &nfs)),
        Namespace::copy_and(
            Propagation::Private,
            format!(
                "modprobe fuse; mkdir -p {fuse}; bindfs -f {} {fuse} &",
                Scratch::new()
            ),
        ),
    ];
    eventually("the mount", || {
        plugins[1].try_sh(format!("mountpoint {fuse}")).code == 0
    });

    for (plugin, (path, id)) in plugins
        .iter()
        .zip([(nfs, "volume-nfs"), (fuse, "volume-fuse")])
    {
        for target in [&path, id] {
            let report = why(target);
            assert_eq!(
                (report.state, report.causes()),
                (State::Leaked, vec![Cause::TrappedMount])
            );
            assert_eq!(report.namespaces(), [plugin.inode()]);
            assert_eq!(report.json["volume"]["driver"], "beegfs");
            assert!(report.advice().contains("Bidirectional"), "{report}");
        }
        why(id).follow();
        assert_eq!(why(&path).state, State::Free);
    }
}

#[test]
fn a_tmpfs_that_may_be_a_workloads_own_goes_only_by_name() {
    let pod = pod_directory();
    let path = published(&pod, "pvc-own");
    let job = Namespace::copy_and(
        Propagation::Private,
        format!("mount -t tmpfs own {path}; echo kept >{path}/file"),
    );

    for target in [&pod, &path] {
        assert!(!why(target).advice().contains("--apply"));
    }
    busymount(&["release", "--apply", &pod]).expect_code(1);
    busymount(&["release", "--apply", "--at-risk", "/proc"])
        .expect_success()
        .expect_text("nothing was changed");
    assert_eq!(
        job.sh(format!("test -e /proc/self; cat {path}/file")),
        "kept"
    );
}

//! Volumes on no block device that are at risk, leaked or trapped.

use scenarios::{
    Agent, Cause, Container, Namespace, NfsServer, Process, Propagation, Scratch, Signal, State,
    busymount, check, episodes, eventually, sh,
};

use crate::{LEAKED, Pod, alarms, number, row, staging, wait_until_clear};

#[test]
fn an_nfs_volume_is_at_risk_then_leaked_then_released() {
    let (server, mut agent) = (
        NfsServer::exporting(Scratch::new().path()),
        Agent::start_with(Agent::NO_GRACE),
    );
    let path = staging("pvc-share");
    sh(server.mount_command(4, &path));
    let (number, holder) = (
        number(&path),
        Container::with_host_root(Propagation::Private),
    );

    let metrics = agent.metrics_with("busymount_workload_filesystems_at_risk", &[]);
    assert!(
        metrics.has("busymount_workload_fix_info", &[("host_path", "root")]),
        "{metrics}"
    );
    assert!(check(&["--at-risk"]).is_empty(), "that is for devices");
    assert_eq!(row(&number)["state"], "at_risk");

    sh(format!("umount {path}"));
    let own = [("filesystem", number.as_str()), ("fstype", "nfs4")];
    let metrics = agent.metrics_with(LEAKED, &own);
    assert!(metrics.has(
        "busymount_filesystem_volume_info",
        &[("persistentvolume", "pvc-share")]
    ));
    assert!(metrics.has(
        "busymount_filesystem_holder_info",
        &[("cause", "private_copy")]
    ));
    agent.restart(Signal::TERM);
    assert!(agent.metrics().has(LEAKED, &own));
    let [report] = &check(&["--all"])[..] else {
        panic!("expected one report")
    };
    assert_eq!(
        (report.state, report.pids()),
        (State::Leaked, vec![holder.pid()])
    );
    assert_eq!(report.json["basis"], "observed");

    report.follow();
    wait_until_clear(&agent);
    let [episode] = &episodes(&["pvc-share"])[..] else {
        panic!("{}", agent.log())
    };
    assert_eq!(
        (&episode["outcome"], &episode["at_least"]),
        (&"freed".into(), &false.into())
    );
    assert!(
        episode.get("device").is_none() && episode["released"].is_object(),
        "{episode}"
    );
}

#[test]
fn a_nomad_plugins_mount_is_exported_and_a_jobs_own_is_not() {
    let [server, other] = [(); 2].map(|()| NfsServer::exporting(Scratch::new().path()));
    let agent = Agent::start_with(Agent::NO_GRACE);
    let _job = Namespace::copy_and(Propagation::Private, other.mount_command(3, Scratch::new()));
    let path =
        "/opt/nomad/client/csi/node/beegfs/staging/scratch/rw-file-system-multi-node-multi-writer";
    let plugin = Namespace::copy_and(Propagation::Private, server.mount_command(3, path));

    let metrics = agent.metrics_with(
        "busymount_filesystem_holder_info",
        &[("cause", "trapped_mount")],
    );
    let [leaked] = metrics.series(LEAKED, &[])[..] else {
        panic!("{metrics}")
    };
    assert_eq!(
        agent.why(leaked.label("filesystem")).causes(),
        [Cause::TrappedMount]
    );
    assert_eq!(agent.event("trapped_mount")["volume"], "scratch");
    assert_eq!(check(&["--all"]).len(), 1);

    let report = agent.why("scratch");
    assert_eq!(
        (report.pids(), &report.json["basis"]),
        (vec![plugin.pid()], &"observed".into())
    );
    report.follow();
    wait_until_clear(&agent);

    // All three are one filesystem, which the job's mount keeps.
    let staged = staging("pvc-share");
    sh(server.mount_command(3, &staged));
    sh(format!("umount {staged}"));
    assert_eq!(check(&["--all"]).len(), 0);
    assert_eq!(alarms(&agent), [""; 0]);
}

#[test]
fn others_mounts_of_the_same_export_are_no_leak_of_a_volume() {
    let (export, own, bin) = (Scratch::new(), Scratch::new(), Scratch::new());
    let server = NfsServer::exporting(export.path());
    let mount = |name: &str, at: &str| {
        format!("mkdir -p {export}/{name} {at}; mount -t nfs -o vers=3,nolock {server}/{name} {at}")
    };
    let job = Namespace::copy_and(Propagation::Private, mount("job", own.path()));
    let agent = Agent::start_with(Agent::NO_GRACE);
    let _same_directory =
        Namespace::copy_and(Propagation::Private, mount("node", Scratch::new().path()));
    let nested = Pod::called("nested").path("nfs/pv-nested");
    bin.write("kubelet", "#!/bin/sh\nsleep infinity\ntrue\n");
    let _kind = Process::spawn(format!(
        "exec unshare -mpf --kill-child --propagation private sh -c '{}; touch {bin}/ready; exec {bin}/kubelet'",
        mount("kind", &nested)
    ));
    eventually("its mount", || {
        std::fs::exists(format!("{bin}/ready")).unwrap()
    });
    let path = staging("pv-node");

    sh(mount("node", &path));
    agent.wait_until_saved("pv-node");
    let (number, copy) = (number(&path), Namespace::copy(Propagation::Private));
    sh(format!("umount {path}"));
    agent.metrics_with(LEAKED, &[]);
    assert_eq!(agent.why(&number).pids(), [copy.pid()]);
    busymount(&["release", "--apply", &number]).expect_code(1);
    job.sh(format!("mountpoint {own}"));
    drop(copy);
    wait_until_clear(&agent);
    assert_eq!(check(&["--all"]).len(), 0);
}

#[test]
fn a_tmpfs_is_exported_only_as_a_volume_and_check_finds_any_with_no_agent() {
    let (plain, staged) = (Scratch::new(), staging("pvc-memory"));
    sh(format!(
        "mount -t tmpfs tank/media {plain}; mount -t tmpfs tank/volume {staged}"
    ));
    let (number, agent) = (number(&staged), Agent::start_with(Agent::NO_GRACE));
    // A tmpfs counts only if its leak is proven, and on Linux 7.3 a bare namespace proves nothing.
    let holder = Container::with_host_root(Propagation::Private);
    agent.metrics_with("busymount_workload_filesystems_at_risk", &[]);
    sh(format!("umount {plain} {staged}"));

    let metrics = agent.metrics_with(LEAKED, &[("filesystem", &number)]);
    assert_eq!(metrics.series(LEAKED, &[]).len(), 1, "{:?}", alarms(&agent));
    drop(agent);
    let file = Scratch::new().write(
        "node.json",
        busymount(&["snapshot"]).expect_success().stdout,
    );
    for flags in [&["--all"][..], &["--all", "--from", &file]] {
        let found = check(flags);
        assert_eq!(found.len(), 2, "{found:?}");
        assert!(
            found
                .iter()
                .all(|it| it.state == State::Leaked && it.pids() == [holder.pid()])
        );
    }
    busymount(&["check"]).expect_success().expect_text("2 more");
}

//! What looks guilty or broken, and is neither.

use std::time::Duration;

use scenarios::release::{each, json, release};
use scenarios::{
    Agent, Container, Fuse, Kind, NfsServer, Process, Propagation, Scratch, State, Volume, check,
    eventually, sh, throughout, try_sh, why,
};

use crate::{expect_unmountable, is_mounted, pod_directory};

#[test]
fn a_siblings_user_a_watcher_and_a_visitor_are_not_in_the_way() {
    let (volume, bind, agent) = (Volume::mounted(), Scratch::new(), Agent::start());
    sh(format!(
        "mount --bind {} {bind}; echo a >{bind}/file",
        volume.mount_point()
    ));
    let sibling = Process::holding(format!("cd {}; exec 3>>file", volume.mount_point()));
    let _visitor = Process::holding(format!("cd {bind}; exec 3<file; exec 3<&-; cd /"));
    let watcher = rustix::fs::inotify::init(rustix::fs::inotify::CreateFlags::CLOEXEC).unwrap();
    rustix::fs::inotify::add_watch(
        &watcher,
        bind.path(),
        rustix::fs::inotify::WatchFlags::ALL_EVENTS,
    )
    .unwrap();
    try_sh(format!(
        "setpriv --reuid 65534 --clear-groups umount {bind}"
    ))
    .expect_failure();
    try_sh(format!("cd {bind}; umount {bind}")).expect_busy();

    assert!(
        !why(&bind)
            .to_string()
            .contains(&format!("\"pid\": {}", sibling.pid()))
    );
    expect_unmountable(&bind);
    agent.expect_quiet();
}

#[test]
fn the_copies_of_what_came_and_went_with_a_pod_block_nothing() {
    let (pod, agent) = (pod_directory(), Agent::start_with(Agent::NO_GRACE));
    let paths = [
        "volumes/kubernetes.io~projected/token",
        "sandbox/shm",
        "task/rootfs",
        "volume-subpaths/config/app/0",
    ]
    .map(|path| format!("{pod}/{path}"));
    let [token, shm, root, config] = &paths;
    sh(format!(
        "mkdir -p {token} {shm} {root} {config} {pod}/a {pod}/b; mount -t tmpfs tmpfs {token}; mount -t tmpfs shm {shm}
         modprobe overlay; mount -t overlay -o lowerdir={pod}/a:{pod}/b overlay {root}; mount --bind {pod}/a {config}"
    ));
    let _exporter = Container::with_host_root(Propagation::Private);

    for path in &paths {
        expect_unmountable(path);
        assert_eq!(why(path).state, State::Free);
    }
    let report = why(&pod);
    assert_eq!(
        (
            report.state,
            report.json["afterwards"].as_array().unwrap().len()
        ),
        (State::Free, 4)
    );
    agent.expect_quiet();
    sh(format!("rm -r {pod}"));
}

#[test]
fn a_slow_or_idle_mount_that_answers_has_no_fault() {
    let (fuse, nfs) = (Fuse::start("--read-rate=4k -o direct_io"), Scratch::new());
    let server = NfsServer::exporting(Scratch::new().path());
    sh(server.mount_command(4, &nfs));
    let reader = Process::spawn(format!("exec dd if={fuse}/file of=/dev/null bs=4k"));
    eventually("it to wait", || reader.pid().is_in("fuse"));

    throughout(Duration::from_secs(7), "no fault", || {
        why(&fuse).faults().is_empty()
    });
    drop(reader);
    eventually("the last request to end", || {
        why(&fuse).state == State::Free
    });
    assert_eq!(why(&fuse).only(Kind::Process).pid, Some(fuse.pid()));
    assert!(why(&server).faults().is_empty());
    expect_unmountable(&fuse);
    expect_unmountable(&nfs);
}

#[test]
fn an_automount_is_not_triggered() {
    let (files, direct, indirect) = (Scratch::new(), Scratch::new(), Scratch::new());
    let maps = [
        files.write("direct", format!("{direct} -fstype=tmpfs :triggered\n")),
        files.write("indirect", "key -fstype=tmpfs :triggered\n"),
    ];
    let master = files.write(
        "master",
        format!("/- file:{}\n{indirect} file:{} browse\n", maps[0], maps[1]),
    );
    let daemon = Process::spawn(format!(
        "modprobe autofs4; exec automount --foreground {master}"
    ));
    eventually("its mounts", || {
        is_mounted(&direct) && is_mounted(&indirect)
    });
    let is_triggered = || sh("cat /proc/self/mounts").contains("triggered");

    for path in [direct.to_string(), format!("{indirect}/key")] {
        assert_eq!(why(&path).state, State::Free);
        try_sh(format!("busymount why {path}/below/it")).expect_code(2);
    }
    assert!(!is_triggered());
    sh(format!("ls {direct}/ {indirect}/key/"));
    assert!(is_triggered());
    daemon.signal(scenarios::Signal::TERM);
    eventually("its mounts to go", || {
        !is_mounted(&direct) && !is_mounted(&indirect)
    });
}

#[test]
fn a_nested_kubelets_volume_is_no_leak() {
    let agent = Agent::start_with(Agent::NO_GRACE);
    let (volume, var, bin) = (Volume::unmounted(), Scratch::new(), Scratch::new());
    bin.write("kubelet", "#!/bin/sh\nsleep infinity\ntrue\n");
    let staging = "/var/lib/kubelet/plugins/kubernetes.io/csi/pv/pvc-kind/globalmount";
    let kind = Container::spec()
        .privileged()
        .bind(var.path(), "/var", Propagation::Private)
        .bind(bin.path(), "/opt", Propagation::Private)
        .bind("/dev", "/node-dev", Propagation::Private)
        .edit(|config| config["process"]["args"] = ["/opt/kubelet"].as_slice().into())
        .start();
    let mount = format!(
        "mkdir -p {staging}; mount -t ext4 /node-dev/{} {staging}",
        volume.sysfs_name()
    );
    kind.try_sh(mount).expect_success();

    assert_eq!(agent.why(&volume).state, State::InUse);
    agent.expect_quiet();
    drop(agent);
    assert!(why(&volume).state == State::InUse && check(&[]).is_empty());
    let refused = json(&release(&volume, &["--apply"]).expect_code(1).stdout);
    assert_eq!(each(&refused, "refusals", "reason"), ["own_volume"]);
}

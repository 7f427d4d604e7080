//! A healthy node raises nothing.

use scenarios::{
    Agent, Container, Fuse, Namespace, NfsServer, Process, Propagation, Scratch, ScsiDisk, Volume,
    check, eventually, sh, try_sh,
};

use crate::{Pod, alarms, staging};

/// Two a minute for an hour.
const PODS: usize = 120;

/// What kubelet, a CSI driver and a runtime mount for a pod, and unmount again. Every tenth
/// leaves a process behind that makes one unmount fail.
fn churn(disk: &str, share: &str) -> String {
    format!(
        r#"modprobe overlay
        for n in $(seq {PODS}); do
          pod=/var/lib/kubelet/pods/$(cat /proc/sys/kernel/random/uuid); run=/run/churn/$n; v=$pod/volumes/kubernetes.io~
          all="${{v}}projected/token ${{v}}secret/tls ${{v}}csi/pvc-disk/mount ${{v}}csi/pvc-share/mount $run/shm $run/rootfs"
          set -- $all; mkdir -p $all $run/a $run/b
          mount -t tmpfs tmpfs $1; mount -t tmpfs tmpfs $2; mount --bind {disk} $3; mount --bind {share} $4
          mount -t tmpfs shm $5; mount -t overlay -o lowerdir=$run/a:$run/b overlay $6
          unshare -m --propagation slave sh -c "mount -t tmpfs own $run/a; cd $3"
          if [ $((n % 10)) = 0 ]; then (cd $1; ! umount $1 2>/dev/null); fi
          umount $all; rm -r $pod $run
        done"#
    )
}

#[test]
fn an_hours_pods_come_and_go_beside_all_that_only_looks_wrong() {
    let (agent, server) = (
        Agent::start_with(Agent::NO_GRACE),
        NfsServer::exporting(Scratch::new().path()),
    );
    // A pod with `hostPath: /` that started while another pod ran, and before any volume came.
    let gone = Pod::called("gone");
    let left = [
        gone.path("projected/token"),
        format!("{}/shm", Scratch::new()),
    ]
    .join(" ");
    sh(format!(
        "for it in {left}; do mkdir -p $it; mount -t tmpfs tmpfs $it; done"
    ));
    let _private = Container::with_host_root(Propagation::Private);
    sh(format!("umount {left}"));

    let (disk, share, pod) = (
        Volume::spec().two_paths().staged(),
        staging("pvc-share"),
        Pod::called("stays"),
    );
    let (slow, bucket) = (
        Fuse::start("--read-rate=4k -o direct_io"),
        pod.path("csi/bucket/mount"),
    );
    sh(format!(
        "{}; mount --bind {slow} {bucket}",
        server.mount_command(4, &share)
    ));
    let _following = Container::with_host_root(Propagation::Slave);
    let _sibling = Process::holding(format!("cd {}", disk.mount_point()));
    let reader = Process::spawn(format!(
        "while :; do dd if={bucket}/file of=/dev/null bs=4k 2>/dev/null; done"
    ));
    let reloaded = Volume::unmounted();
    let reloads = Process::spawn(format!(
        "while :; do dmsetup suspend {reloaded}; sleep 0.2; dmsetup resume --noudevsync --noudevrules {reloaded}; sleep 1; done"
    ));
    sh(format!(
        "dmsetup message {disk} 0 fail_path {}",
        ScsiDisk::PATHS[0]
    ));
    let user = "setpriv --reuid 65534 --regid 65534 --clear-groups unshare -Urm";
    try_sh(format!(
        "{user} sh -c 'mount -t tmpfs own {bucket}; cd {bucket}; umount {bucket}; umount {bucket}'"
    ))
    .expect_failure();
    let own = Scratch::new();
    let _job = Namespace::copy_and(Propagation::Slave, format!("mount -t tmpfs own {own}"));

    let mut pods = Process::spawn(churn(disk.mount_point(), &share));
    let mut looks = 0;
    while pods.status().is_none() {
        assert_eq!(alarms(&agent), [""; 0]);
        if looks % 5 == 0 {
            assert_eq!(check(&["--all"]).len(), 0, "{:?}", check(&["--all"]));
        }
        looks += 1;
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    assert!(pods.wait().success());
    agent.expect_quiet();
    for event in ["filesystem_stuck", "fault", "trapped_mount"] {
        assert!(agent.events(event).is_empty(), "it logged {event}");
    }
    drop((reader, reloads));
    sh(format!("dmsetup resume {reloaded}"));
    eventually("the reader to end", || {
        try_sh(format!("umount {bucket}")).code == 0
    });
    sh(format!("umount {share}"));
}

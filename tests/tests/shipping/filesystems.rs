//! A pod's volumes that are busy, leaked or dead.

use std::fs;

use scenarios::{Cleanup, Process, Scratch, Signal, Volume, eventually, sh, try_sh};

const PODS: &str = "/var/lib/kubelet/pods";

/// A `bindfs` mount, where kubelet would have a CSI driver publish it.
pub struct FuseVolume {
    /// `0:52`
    pub filesystem: String,
    path: String,
    daemon: Process,
    _remove: Cleanup,
}

impl FuseVolume {
    pub const DRIVER: &str = "fuse.csi.example.com";

    pub fn published(pod_uid: &str, name: &str) -> Self {
        let directory = format!("{PODS}/{pod_uid}/volumes/kubernetes.io~csi/{name}");
        let path = format!("{directory}/mount");
        fs::create_dir_all(&path).unwrap();
        let data = serde_json::json!({
            "driverName": Self::DRIVER,
            "specVolID": name,
            "volumeHandle": format!("{name}-handle"),
        });
        fs::write(format!("{directory}/vol_data.json"), data.to_string()).unwrap();
        let source = Scratch::new();
        let daemon = Process::spawn(format!("modprobe fuse; exec bindfs -f {source} {path}"));
        eventually("the mount", || {
            fs::read_to_string("/proc/self/mounts").is_ok_and(|mounts| mounts.contains(&path))
        });
        Self {
            filesystem: sh(format!("mountpoint -d {path}")),
            _remove: Cleanup::new(format!(
                "! grep -q ' {path} ' /proc/self/mounts || umount -c {path}; rm -rf {directory}"
            )),
            path,
            daemon,
        }
    }

    pub fn kill_its_daemon(&mut self) {
        self.daemon.signal(Signal::KILL);
        self.daemon.wait();
    }
}

/// One filesystem for each alert and panel about them. No kubelet runs their pod.
pub struct Filesystems {
    /// Has a fault from the start. It is staged too, so a private copy puts it at risk.
    pub dead: FuseVolume,
    pub leaked: FuseVolume,
    /// The number of a volume that [`Self::USER`] has as its working directory.
    pub busy: String,
    _release: Cleanup,
}

impl Filesystems {
    pub const POD: &str = "ae77c3d2-5b1e-4f0a-9c64-0d8e21b7f953";
    pub const USER: &str = "av-scan.service";

    /// `busy` is published to the pod too.
    pub fn mount(busy: &Volume) -> Self {
        let [mut dead, leaked] =
            ["pvc-dead", "pvc-leaked"].map(|name| FuseVolume::published(Self::POD, name));
        let driver = FuseVolume::DRIVER;
        let staging =
            format!("/var/lib/kubelet/plugins/kubernetes.io/csi/{driver}/0123/globalmount");
        sh(format!(
            "mkdir -p {staging}; mount --bind {} {staging}",
            dead.path
        ));
        dead.kill_its_daemon();
        let (staged, path, user) = (busy.mount_point(), Self::busy_path(), Self::USER);
        let busy = sh(format!(
            "mkdir -p {path}; mount --bind {staged} {path}; mountpoint -d {path}
             systemd-run --quiet --unit={user} --service-type=exec --working-directory={path} sleep inf"
        ));
        Self {
            dead,
            leaked,
            busy,
            _release: Cleanup::new(format!("systemctl stop {user}; umount -c {path} {staging}")),
        }
    }

    /// Does what kubelet does when their pod ends. Something must have a private copy by now.
    #[track_caller]
    pub fn fail_to_tear_down(&self) {
        sh(format!("umount {}", self.leaked.path));
        for _ in 0..2 {
            try_sh(format!("umount {}", Self::busy_path())).expect_busy();
        }
    }

    fn busy_path() -> String {
        format!(
            "{PODS}/{}/volumes/kubernetes.io~csi/pvc-busy/mount",
            Self::POD
        )
    }
}

//! Multipath maps with a filesystem on them, mounted as a CSI driver would.

use std::{fmt, fs, path::Path, thread};

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{
    LoopDisk, Namespace, Outcome, Propagation, ScsiDisk, settle_udev, sh,
    shell::{serial_number, write},
    try_sh,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filesystem {
    /// 64 MiB of zeros, for LVM, swap or partitions.
    None,
    Ext4,
    Xfs,
    Vfat,
    Btrfs,
}

impl Filesystem {
    fn mib(self) -> u32 {
        match self {
            Self::Ext4 | Self::Vfat => 32,
            Self::None => 64,
            Self::Btrfs => 128,
            Self::Xfs => 300,
        }
    }

    /// A ready-made one in the guest image. btrfs has none: it refuses twins with one uuid.
    fn blank(self) -> Option<&'static str> {
        match self {
            Self::Ext4 => Some("/var/lib/blank/ext4"),
            Self::Xfs => Some("/var/lib/blank/xfs"),
            Self::Vfat => Some("/var/lib/blank/vfat"),
            Self::None | Self::Btrfs => None,
        }
    }
}

enum Disk {
    Loop(LoopDisk),
    Scsi { _loaded: ScsiDisk },
}

/// A multipath map, shown as its name. Dropping it unmounts it on the node and removes it, and
/// fails the scenario if anything else still holds it.
#[must_use]
pub struct Volume {
    name: String,
    wwid: String,
    filesystem: Filesystem,
    mount_point: String,
    disk: Disk,
}

impl Volume {
    /// The CSI driver of staged volumes.
    pub const DRIVER: &str = "block.csi.example.com";

    /// ext4 on one loop device, until told otherwise.
    pub fn spec() -> VolumeSpec {
        VolumeSpec {
            filesystem: Filesystem::Ext4,
            two_paths: false,
        }
    }

    /// ext4, mounted where kubelet stages a CSI volume.
    #[track_caller]
    pub fn staged() -> Self {
        Self::spec().staged()
    }

    /// ext4, mounted at `/mnt/NAME/volume`.
    #[track_caller]
    pub fn mounted() -> Self {
        Self::spec().mounted()
    }

    /// ext4, not mounted.
    #[track_caller]
    pub fn unmounted() -> Self {
        Self::spec().unmounted()
    }

    /// With no filesystem, for LVM, swap or partitions.
    #[track_caller]
    pub fn blank() -> Self {
        Self::spec().filesystem(Filesystem::None).unmounted()
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn wwid(&self) -> &str {
        &self.wwid
    }

    /// The volume handle that kubelet records when it is staged.
    pub fn handle(&self) -> String {
        format!("handle-{}", self.wwid)
    }

    /// `/dev/mapper/NAME`.
    pub fn path(&self) -> String {
        format!("/dev/mapper/{self}")
    }

    /// `dm-N`.
    #[track_caller]
    pub fn sysfs_name(&self) -> String {
        self.find().expect("the map should exist")
    }

    /// The device of its first path.
    pub fn disk(&self) -> &str {
        match &self.disk {
            Disk::Loop(disk) => disk.path(),
            Disk::Scsi { .. } => ScsiDisk::PATHS[0],
        }
    }

    /// The directory that [`Self::mount`] uses. It exists, and nothing else shares its parent.
    pub fn mount_point(&self) -> &str {
        &self.mount_point
    }

    pub fn exists(&self) -> bool {
        self.find().is_some()
    }

    /// As `dmsetup` has it.
    #[track_caller]
    pub fn open_count(&self) -> u32 {
        let count = sh(format!(
            "dmsetup info --columns --noheadings -o open {self}"
        ));
        count.trim().parse().expect("dmsetup should print a number")
    }

    #[track_caller]
    pub fn mount(&self) {
        let options = match self.filesystem {
            Filesystem::Ext4 => "-t ext4",
            Filesystem::Xfs => "-t xfs -o nouuid",
            Filesystem::Vfat => "-t vfat",
            Filesystem::Btrfs => "-t btrfs",
            Filesystem::None => "",
        };
        sh(format!(
            "mount {options} {} {}",
            self.path(),
            self.mount_point
        ));
    }

    /// Unmounts it on the node, and leaves the directory in place.
    #[track_caller]
    pub fn unmount(&self) {
        sh(format!("umount {}", self.mount_point));
    }

    /// Unmounts it on the node, leaving it held by a private copy in the namespace returned.
    #[track_caller]
    pub fn leak(&self) -> Namespace {
        let holder = Namespace::copy(Propagation::Private);
        self.unmount();
        holder
    }

    /// `multipath -f NAME`.
    #[track_caller]
    pub fn flush(&self) -> Outcome {
        try_sh(format!("multipath -f {self}"))
    }

    /// Fails its one path, with I/O queued until [`Self::restore_path`].
    #[track_caller]
    pub fn lose_path(&self) {
        let path = self.disk();
        sh(format!(
            "dmsetup message {self} 0 queue_if_no_path; dmsetup message {self} 0 fail_path {path}"
        ));
    }

    #[track_caller]
    pub fn restore_path(&self) {
        sh(format!(
            "dmsetup message {self} 0 reinstate_path {}",
            self.disk()
        ));
        settle_udev();
    }

    /// Makes the map again after a flush, with the same name and uuid.
    #[track_caller]
    pub fn create_map(&self) {
        let (wwid, path, sectors) = (&self.wwid, self.disk(), self.filesystem.mib() * 2048);
        sh(match self.disk {
            Disk::Scsi { .. } => format!("multipath {path}"),
            Disk::Loop(_) => format!(
                "dmsetup create {self} --uuid mpath-{wwid} --table \
                 '0 {sectors} multipath 2 queue_mode bio 0 1 1 round-robin 0 1 1 {path} 1'"
            ),
        });
        settle_udev();
    }

    fn find(&self) -> Option<String> {
        let devices = fs::read_dir("/sys/block").ok()?.flatten();
        let mut ours = devices.filter(|device| {
            let name = fs::read_to_string(device.path().join("dm/name"));
            name.is_ok_and(|name| name.trim_end() == self.name)
        });
        ours.next()?.file_name().into_string().ok()
    }
}

impl fmt::Display for Volume {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name)
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        if thread::panicking() || !self.exists() {
            return;
        }
        let mounts = fs::read("/proc/self/mounts").unwrap_or_default();
        if String::from_utf8_lossy(&mounts).contains(&format!("{} ", self.path())) {
            sh(format!("umount --all-targets --recursive {}", self.path()));
        }
        sh(format!("dmsetup remove --retry {self}"));
    }
}

#[must_use]
pub struct VolumeSpec {
    filesystem: Filesystem,
    two_paths: bool,
}

impl VolumeSpec {
    pub fn filesystem(self, filesystem: Filesystem) -> Self {
        Self { filesystem, ..self }
    }

    /// The map that `multipath` itself makes of a two-path SCSI disk. It takes several seconds.
    pub fn two_paths(self) -> Self {
        Self {
            two_paths: true,
            ..self
        }
    }

    #[track_caller]
    pub fn staged(self) -> Volume {
        let mut volume = self.unmounted();
        let (driver, handle) = (Volume::DRIVER, volume.handle());
        let staging = format!(
            "/var/lib/kubelet/plugins/kubernetes.io/csi/{driver}/{:x}",
            Sha256::digest(&handle)
        );
        let data = json!({"driverName": driver, "volumeHandle": handle}).to_string();
        write(&format!("{staging}/vol_data.json"), data.as_bytes());
        volume.mount_point = directory(format!("{staging}/globalmount"));
        volume.mount();
        volume
    }

    #[track_caller]
    pub fn mounted(self) -> Volume {
        let volume = self.unmounted();
        volume.mount();
        volume
    }

    #[track_caller]
    pub fn unmounted(self) -> Volume {
        if !Path::new("/sys/module/dm_round_robin").exists() {
            sh("modprobe --all dm_multipath dm_round_robin");
        }
        // LVM knows that a SCSI disk can be a map's path, and not that a loop device can.
        write(
            "/etc/lvm/lvmlocal.conf",
            br#"devices { global_filter = ["r|^/dev/loop|"] }"#,
        );
        let Self { filesystem, .. } = self;
        let number = serial_number();
        let (name, wwid, disk) = if self.two_paths {
            scsi_disk(filesystem)
        } else {
            let disk = match filesystem.blank() {
                Some(image) => LoopDisk::copy_of(image),
                None => LoopDisk::blank(filesystem.mib()),
            };
            let wwid = format!("3600a098038303053453f4630457{number:05x}");
            (format!("mpath{number:03}"), wwid, Disk::Loop(disk))
        };
        let volume = Volume {
            mount_point: directory(format!("/mnt/{name}/volume")),
            name,
            wwid,
            filesystem,
            disk,
        };
        volume.create_map();
        if filesystem == Filesystem::Btrfs {
            sh(format!("mkfs.btrfs --quiet {}", volume.path()));
            settle_udev();
        }
        volume
    }
}

fn scsi_disk(filesystem: Filesystem) -> (String, String, Disk) {
    let disk = ScsiDisk::with_two_paths(filesystem.mib());
    let [path, _] = ScsiDisk::PATHS;
    if let Some(image) = filesystem.blank() {
        sh(format!(
            "dd if={image} of={path} bs=64k conv=sparse,fsync status=none"
        ));
        settle_udev();
    }
    let wwid = sh(format!(
        "udevadm info --query=property --property=ID_SERIAL --value {path}"
    ));
    ("mpatha".to_owned(), wwid, Disk::Scsi { _loaded: disk })
}

fn directory(path: String) -> String {
    fs::create_dir_all(&path).expect("the root disk should be writable");
    path
}

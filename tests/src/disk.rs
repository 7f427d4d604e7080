//! The disks below a multipath map.

use std::{path::Path, sync::Once};

use crate::{Cleanup, Scratch, settle_udev, sh, try_sh};

/// A command. The kernel's SCSI and NVMe targets are set up in that filesystem.
pub const MOUNT_CONFIGFS: &str =
    "mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config";

/// A loop device on a file of its own.
#[must_use]
pub struct LoopDisk {
    path: String,
    _detach: Cleanup,
}

impl LoopDisk {
    #[track_caller]
    pub fn blank(mib: u32) -> Self {
        Self::on_a_file_made_by(&format!("truncate --size {mib}M"))
    }

    #[track_caller]
    pub fn copy_of(image: &str) -> Self {
        Self::on_a_file_made_by(&format!("cp {image}"))
    }

    #[track_caller]
    fn on_a_file_made_by(command: &str) -> Self {
        static MODULE: Once = Once::new();
        MODULE.call_once(|| drop(sh("modprobe loop max_loop=0")));
        let file = format!("{}/disk", Scratch::new());
        let path = sh(format!("{command} {file}; losetup --find --show {file}"));
        Self {
            _detach: Cleanup::new(format!("losetup --detach {path}; rm {file}")),
            path,
        }
    }

    /// `/dev/loopN`.
    pub fn path(&self) -> &str {
        &self.path
    }
}

/// A SCSI disk in the guest's memory that shows up as `sda` and `sdb`. There is only one.
#[must_use]
pub struct ScsiDisk {
    _remove: Cleanup,
}

impl ScsiDisk {
    pub const PATHS: [&str; 2] = ["/dev/sda", "/dev/sdb"];

    #[track_caller]
    pub fn with_two_paths(mib: u32) -> Self {
        sh("modprobe sd_mod");
        // Debian builds no scsi_debug for arm64.
        let remove = if try_sh("modinfo --filename scsi_debug").code == 0 {
            Self::from_scsi_debug(mib)
        } else {
            Self::from_target(mib)
        };
        crate::eventually("both paths", || {
            Self::PATHS.iter().all(|path| Path::new(path).exists())
        });
        settle_udev();
        Self { _remove: remove }
    }

    fn from_scsi_debug(mib: u32) -> Cleanup {
        sh(format!(
            "modprobe --first-time scsi_debug dev_size_mb={mib} add_host=2 vpd_use_hostno=0 delay=0"
        ));
        Cleanup::new("udevadm settle; modprobe --remove --wait 20000 scsi_debug")
    }

    /// A RAM disk of the kernel's SCSI target, behind two loopback ports.
    fn from_target(mib: u32) -> Cleanup {
        const TARGET: &str = "/sys/kernel/config/target";
        let store = format!("{TARGET}/core/rd_mcp_0/disk");
        let ports = [1, 2].map(|port| format!("{TARGET}/loopback/naa.500140500000010{port}"));
        let each_port = format!("for port in {}; do", ports.join(" "));
        sh(format!(
            "modprobe tcm_loop; {MOUNT_CONFIGFS}
             mkdir -p {store}; echo rd_pages=$(({mib} * 1048576 / $(getconf PAGESIZE))) >{store}/control
             echo 0123456789 >{store}/wwn/vpd_unit_serial; echo 1 >{store}/enable
             {each_port}
                 mkdir -p $port/tpgt_1/lun/lun_0; basename $port >$port/tpgt_1/nexus
                 ln -s {store} $port/tpgt_1/lun/lun_0/disk
             done"
        ));
        Cleanup::new(format!(
            "udevadm settle
             {each_port} rm $port/tpgt_1/lun/lun_0/disk; rmdir $port/tpgt_1/lun/lun_0 $port/tpgt_1 $port; done
             rmdir {store}"
        ))
    }
}

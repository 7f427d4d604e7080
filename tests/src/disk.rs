//! The disks below a multipath map.

use std::{path::Path, sync::Once};

use crate::{Cleanup, Scratch, settle_udev, sh};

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
    _unload: Cleanup,
}

impl ScsiDisk {
    pub const PATHS: [&str; 2] = ["/dev/sda", "/dev/sdb"];

    #[track_caller]
    pub fn with_two_paths(mib: u32) -> Self {
        sh(format!(
            "modprobe sd_mod
             modprobe --first-time scsi_debug dev_size_mb={mib} add_host=2 vpd_use_hostno=0 delay=0"
        ));
        crate::eventually("both paths", || {
            Self::PATHS.iter().all(|path| Path::new(path).exists())
        });
        settle_udev();
        Self {
            _unload: Cleanup::new("udevadm settle; modprobe --remove --wait 20000 scsi_debug"),
        }
    }
}

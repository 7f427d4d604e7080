//! The node to which a volume has been force-attached.

use std::fs;

use scenarios::{Cleanup, Scratch, settle_udev, sh};

const FILES: usize = 200;

pub struct OtherNode {
    /// The file that is the disk.
    pub disk: String,
    directory: Scratch,
    options: &'static str,
}

impl OtherNode {
    /// `path` is the loop device by which this node has the disk.
    pub fn sharing(path: &str, fs_type: &str) -> Self {
        Self {
            disk: sh(format!("losetup --noheadings --output BACK-FILE {path}")),
            directory: Scratch::new(),
            options: if fs_type == "xfs" { "nouuid" } else { "rw" },
        }
    }

    /// Dropping what it returns unmounts it.
    pub fn mount(&self) -> Cleanup {
        let Self {
            disk,
            directory,
            options,
        } = self;
        // `mount -o loop` would reuse this node's loop device.
        let path = sh(format!("losetup --find --show {disk}"));
        sh(format!("mount -o {options} {path} {directory}"));
        Cleanup::new(format!("umount {directory}; losetup --detach {path}"))
    }

    pub fn write_files(&self) {
        for number in 0..FILES {
            fs::write(format!("{}/{number}", self.directory), contents(number)).unwrap();
        }
        sh(format!("sync --file-system {}", self.directory));
    }

    #[track_caller]
    pub fn expect_all_files(&self) {
        let _mounted = self.mount();
        let is_whole = |number: &usize| {
            let read = fs::read_to_string(format!("{}/{number}", self.directory));
            read.is_ok_and(|text| text == contents(*number))
        };
        assert_eq!((0..FILES).filter(is_whole).count(), FILES);
    }

    /// Asserts that the disk stays byte for byte the same while `action` runs.
    #[track_caller]
    pub fn expect_no_write(&self, action: impl FnOnce()) {
        settle_udev();
        let before = fs::read(&self.disk).unwrap();
        action();
        assert!(fs::read(&self.disk).unwrap() == before, "it was written to");
    }
}

fn contents(number: usize) -> String {
    format!("file {number} of the other node\n").repeat(100)
}

//! Hundreds of volumes, made with as few processes as possible.

use std::{
    fs::{self, File},
    os::fd::AsRawFd,
    process::Command,
    thread,
};

use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags, mount, unmount};

use crate::{
    LightPod, Outcome, Process, Scratch, Volume, sh, shell::serial_number, shell::write, stop_udev,
};

const LOOP_CTL_GET_FREE: libc::Ioctl = 0x4c82;
const LOOP_CONFIGURE: libc::Ioctl = 0x4c0a;
const LO_FLAGS_AUTOCLEAR: u32 = 4;

fn dmsetup(arguments: &[&str], names: &[String]) -> Outcome {
    let output = Command::new("dmsetup")
        .env("DM_DISABLE_UDEV", "1")
        .args(arguments)
        .args(names)
        .output()
        .expect("dmsetup should start");
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Outcome {
        code: output.status.code().unwrap_or(-1),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

/// A loop device that goes away with its last user.
fn loop_device(image: &str) -> (String, File) {
    let open = |path: &str| {
        File::options()
            .read(true)
            .write(true)
            .open(path)
            .expect("it should exist")
    };
    // SAFETY: this request takes no argument.
    let number = unsafe { libc::ioctl(open("/dev/loop-control").as_raw_fd(), LOOP_CTL_GET_FREE) };
    let path = format!("/dev/loop{number}");
    let (device, image) = (open(&path), open(image));
    let mut config = [0_u32; 76];
    (config[0], config[15]) = (image.as_raw_fd().cast_unsigned(), LO_FLAGS_AUTOCLEAR);
    // SAFETY: `config` has the size and layout of `struct loop_config`.
    let result = unsafe { libc::ioctl(device.as_raw_fd(), LOOP_CONFIGURE, config.as_ptr()) };
    assert_eq!(result, 0, "cannot set up {path}");
    (path, device)
}

/// Multipath maps with ext4 on them, each with a directory where kubelet would stage it.
#[must_use]
pub struct Fleet {
    pub names: Vec<String>,
}

impl Fleet {
    pub fn new(count: usize) -> Self {
        stop_udev();
        let (files, batch) = (Scratch::new(), serial_number());
        sh(format!(
            "modprobe --all loop dm_multipath dm_round_robin; mkfs.ext4 -q -O ^has_journal -b 4096 {files}/blank 256k"
        ));
        let blank = fs::read(format!("{files}/blank")).expect("mkfs should have made it");
        let names: Vec<_> = (0..count)
            .map(|index| format!("fleet{batch}-{index:03}"))
            .collect();
        let disks = names.iter().map(|name| {
            let (driver, directory) = (Volume::DRIVER, Self::mount_point(name));
            fs::create_dir_all(&directory).expect("the root disk should be writable");
            let data = format!(r#"{{"driverName":"{driver}","volumeHandle":"{name}"}}"#);
            write(&format!("{directory}/../vol_data.json"), data.as_bytes());
            let (path, open) = loop_device(&files.write(name, &blank));
            (format!("{name},mpath-{name},,,0 512 multipath 2 queue_mode bio 0 1 1 round-robin 0 1 1 {path} 1"), open)
        });
        let (tables, _open): (Vec<_>, Vec<_>) = disks.unzip();
        dmsetup(&["create", "--concise", &tables.join(";")], &[]).expect_success();
        Self { names }
    }

    pub fn mount_point(name: &str) -> String {
        format!("/var/lib/kubelet/plugins/kubernetes.io/csi/pv/pvc-{name}/globalmount")
    }

    pub fn mount(name: &str) {
        mount(
            format!("/dev/mapper/{name}"),
            Self::mount_point(name),
            "ext4",
            MountFlags::empty(),
            None,
        )
        .expect("it should mount");
    }

    pub fn unmount(name: &str) -> rustix::io::Result<()> {
        unmount(Self::mount_point(name), UnmountFlags::empty())
    }

    /// Leaves it held by a namespace that has a copy of what is mounted now, and of this.
    pub fn leak(name: &str) -> Process {
        Self::mount(name);
        let holder = Process::in_a_copy(
            MountPropagationFlags::PRIVATE,
            Command::new("busybox").args(["sleep", "inf"]),
        );
        Self::unmount(name).expect("it should unmount");
        holder
    }

    /// Mounts them all, and starts pods that each take a private copy and are each a workload.
    pub fn copy_into_pods(&self, count: usize) -> Vec<LightPod> {
        self.names.iter().for_each(|name| Self::mount(name));
        let pod = |index| LightPod::with_host_root(&format!("agent{index}-x7k2p"));
        (0..count).map(pod).collect()
    }

    /// As in a drain.
    pub fn unmount_all(&self) {
        for name in &self.names {
            Self::unmount(name).expect("it should unmount");
        }
    }

    /// One `dmsetup` for all of them.
    pub fn dmsetup(&self, arguments: &[&str]) -> Outcome {
        dmsetup(arguments, &self.names)
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        if !thread::panicking() {
            for name in &self.names {
                // Most are not mounted.
                let _ = Self::unmount(name);
            }
            self.dmsetup(&["remove", "--retry"]).expect_success();
        }
    }
}

/// The whole lives of `count` maps, each of which refuses a removal first, and of as many
/// namespaces. `catch_up` is called while each batch of maps is stuck.
pub fn live_and_die(count: usize, catch_up: impl Fn()) {
    const BATCH: usize = 50;
    for _ in 0..count / BATCH {
        let batch = serial_number();
        let names: Vec<_> = (0..BATCH)
            .map(|index| format!("brief{batch}-{index}"))
            .collect();
        let tables: Vec<_> = names
            .iter()
            .map(|name| format!("{name},,,,0 8 error"))
            .collect();
        dmsetup(&["create", "--concise", &tables.join(";")], &[]).expect_success();
        let open: Vec<_> = names
            .iter()
            .map(|name| File::open(format!("/dev/mapper/{name}")).expect("it should open"))
            .collect();
        dmsetup(&["remove"], &names).expect_busy();
        catch_up();
        drop(open);
        dmsetup(&["remove"], &names).expect_success();
        let namespaces = thread::spawn(|| {
            for _ in 0..BATCH {
                // SAFETY: only the mounts and the working directory are unshared.
                unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNS) }
                    .expect("root may");
            }
        });
        namespaces.join().expect("it should not panic");
    }
}

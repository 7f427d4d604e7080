//! Pods by the dozen: what containerd and runc leave behind, at a fiftieth of their cost.

use std::{ffi::CString, fs, os::unix::process::CommandExt, process::Command};

use rustix::{
    mount::{self, MountFlags, MountPropagationFlags, UnmountFlags},
    process::{chdir, pivot_root},
    thread::{UnshareFlags, unshare_unsafe},
};
use serde_json::json;

use crate::{
    Pid, Process, Scratch,
    shell::{serial_number, write},
};

/// A pod of one container, whose one process is a `sleep`. Dropping it ends that.
#[must_use]
pub struct LightPod(Process);

impl LightPod {
    pub const NAMESPACE: &str = "monitoring";

    /// With `hostPath: /` at `/host`, and no propagation.
    pub fn with_host_root(name: &str) -> Self {
        let root = Scratch::new();
        for directory in ["host", "proc"] {
            fs::create_dir(format!("{root}/{directory}")).expect("it should be writable");
        }
        fs::hard_link("/bin/busybox", format!("{root}/sleep")).expect("one disk has both");
        let root = CString::new(root.path()).expect("it has no NUL");
        let mut sleep = Command::new("/sleep");
        // SAFETY: the closure makes system calls, and allocates nothing.
        unsafe { sleep.arg("inf").pre_exec(move || Ok(enter(&root)?)) };
        let process = Process::start(&mut sleep);
        register(name, process.pid());
        Self(process)
    }

    pub fn pid(&self) -> Pid {
        self.0.pid()
    }
}

fn enter(root: &CString) -> rustix::io::Result<()> {
    // SAFETY: the child has one thread, and unshares no descriptors.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount::mount_change(c"/", private)?;
    mount::mount_bind(root, root)?;
    chdir(root)?;
    mount::mount_bind_recursive(c"/", c"host")?;
    mount::mount(c"proc", c"proc", c"proc", MountFlags::empty(), None)?;
    pivot_root(c".", c".")?;
    mount::unmount(c".", UnmountFlags::DETACH)
}

/// Gives the process the cgroup and the bundle by which a pod's container is named.
fn register(name: &str, pid: Pid) {
    let serial = serial_number();
    let id = format!("{serial:08x}").repeat(8);
    let cgroup =
        format!("/kubepods/pod{serial:08x}-5b1f-4c5e-9d0a-0123456789ab/cri-containerd-{id}.scope");
    let config = json!({
        "annotations": {
            "io.kubernetes.cri.sandbox-namespace": LightPod::NAMESPACE,
            "io.kubernetes.cri.sandbox-name": name,
            "io.kubernetes.cri.container-name": "agent",
        },
        "mounts": [{"destination": "/host", "source": "/", "options": ["rbind", "rprivate"]}],
        "linux": {"cgroupsPath": cgroup},
    });
    write(
        &format!("/run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}/config.json"),
        config.to_string().as_bytes(),
    );
    let directory = format!("/sys/fs/cgroup{cgroup}");
    fs::create_dir_all(&directory)
        .and_then(|()| fs::write(format!("{directory}/cgroup.procs"), pid.to_string()))
        .expect("root may make cgroups");
}

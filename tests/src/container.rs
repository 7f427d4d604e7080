//! Real runc containers, with busybox for a root filesystem.

use std::fs;

use serde_json::{Value, json};

use crate::{
    Cleanup, NamespaceInode, Outcome, Pid, Propagation, Scratch, eventually, quote, sh,
    shell::serial_number, try_sh,
};

const APPLETS: [&str; 9] = [
    "cat", "chroot", "env", "grep", "ls", "mkdir", "mount", "sh", "sleep",
];

/// What a CSI plugin needs to mount and to flush.
const PRIVILEGES: [&str; 6] = [
    "CAP_DAC_OVERRIDE",
    "CAP_IPC_LOCK",
    "CAP_MKNOD",
    "CAP_SYS_ADMIN",
    "CAP_SYS_CHROOT",
    "CAP_SYS_RESOURCE",
];

/// A running container whose one process is a `sleep`. Dropping it removes it.
#[must_use]
pub struct Container {
    id: String,
    pid: Pid,
    bundle: Scratch,
    _removal: Cleanup,
}

impl Container {
    /// Like a pod with `hostPath: /` at `/host`.
    #[track_caller]
    pub fn with_host_root(propagation: Propagation) -> Self {
        Self::spec().bind("/", "/host", propagation).start()
    }

    /// An ordinary container, to add to.
    pub fn spec() -> ContainerSpec {
        let id = format!("container{:03}", serial_number());
        let config = json!({
            "ociVersion": "1.0.2",
            "root": {"path": "rootfs"},
            "process": {
                "args": ["/bin/sleep", "infinity"],
                "cwd": "/",
                "env": ["PATH=/bin"],
                "user": {"uid": 0, "gid": 0},
            },
            "mounts": [
                {"destination": "/proc", "type": "proc", "source": "proc"},
                {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
            ],
            "linux": {
                "cgroupsPath": format!("/containers/{id}"),
                "namespaces": [{"type": "mount"}, {"type": "pid"}, {"type": "ipc"}],
            },
        });
        ContainerSpec { id, config }
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn mount_namespace(&self) -> NamespaceInode {
        self.pid.mount_namespace()
    }

    /// Its root filesystem, as the node sees it.
    pub fn root(&self) -> String {
        format!("{}/rootfs", self.bundle)
    }

    /// Runs a script inside, as `kubectl exec` would.
    #[track_caller]
    pub fn try_sh(&self, script: impl AsRef<str>) -> Outcome {
        try_sh(format!(
            "runc exec {} sh -ec {}",
            self.id,
            quote(script.as_ref())
        ))
    }
}

#[must_use]
pub struct ContainerSpec {
    id: String,
    config: Value,
}

impl ContainerSpec {
    /// Binds `source`, and every mount below it, at `destination`.
    pub fn bind(mut self, source: &str, destination: &str, propagation: Propagation) -> Self {
        if propagation == Propagation::Shared {
            self.config["linux"]["rootfsPropagation"] = "rshared".into();
        }
        let mounts = self.config["mounts"].as_array_mut();
        mounts.expect("it starts with mounts").push(json!({
            "destination": destination,
            "type": "bind",
            "source": source,
            "options": ["rbind", format!("r{propagation}")],
        }));
        self
    }

    /// Lets it mount, and use any device.
    pub fn privileged(self) -> Self {
        self.edit(|config| {
            config["process"]["capabilities"] =
                json!({"bounding": PRIVILEGES, "effective": PRIVILEGES, "permitted": PRIVILEGES});
            config["linux"]["resources"] = json!({"devices": [{"allow": true, "access": "rwm"}]});
        })
    }

    /// Changes its OCI `config.json` in any other way.
    pub fn edit(mut self, change: impl FnOnce(&mut Value)) -> Self {
        change(&mut self.config);
        self
    }

    #[track_caller]
    pub fn start(self) -> Container {
        let Self { id, config } = self;
        let bundle = Scratch::new();
        bundle.write("config.json", config.to_string());
        let bin = format!("{bundle}/rootfs/bin");
        fs::create_dir_all(&bin).expect("the bundle should be writable");
        for applet in APPLETS {
            fs::hard_link("/bin/busybox", format!("{bin}/{applet}")).expect("one disk has both");
        }
        // The container inherits runc's output, so that cannot be a pipe which we wait on.
        let pid = sh(format!(
            "cd {bundle}; runc run --detach --pid-file pid {id} >log 2>&1 || cat log >&2; cat pid"
        ));
        let pid = Pid(pid.parse().expect("runc should write a number"));
        eventually("runc to hand over to the container's program", || {
            pid.command().is_some_and(|name| !name.starts_with("runc"))
        });
        Container {
            _removal: Cleanup::new(format!("runc delete --force {id}")),
            id,
            pid,
            bundle,
        }
    }
}

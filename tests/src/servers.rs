//! An NFS server on the guest's loopback, and FUSE daemons.

use std::{fmt, fs, sync::Once};

use crate::{Cleanup, Pid, Process, Scratch, Signal, eventually, sh};

/// The kernel's own server, with one export. Dropping it takes the export away.
#[must_use]
pub struct NfsServer {
    export: String,
    _unexport: Cleanup,
}

impl NfsServer {
    #[track_caller]
    pub fn exporting(directory: &str) -> Self {
        static DAEMONS: Once = Once::new();
        DAEMONS.call_once(|| {
            sh(
                "modprobe --all nfsd nfsv3 nfsv4; mount -t nfsd nfsd /proc/fs/nfsd
                exec >/dev/null 2>&1; cd /; rpcbind; rpc.mountd",
            );
        });
        let export = format!("127.0.0.1:{directory}");
        sh(format!(
            "exportfs -o rw,no_root_squash,no_subtree_check {export}"
        ));
        let server = Self {
            _unexport: Cleanup::new(format!("exportfs -u {export} 2>/dev/null || true")),
            export,
        };
        server.start();
        server
    }

    #[track_caller]
    pub fn start(&self) {
        // With no record of its clients, the server refuses an NFSv4 rename until its grace is over.
        sh("rpc.nfsd --grace-time 10 2");
    }

    /// Ends its threads, which closes its port.
    #[track_caller]
    pub fn stop(&self) {
        sh("rpc.nfsd 0");
    }

    /// The command that mounts the export. With `noac`, each `stat` asks the server.
    pub fn mount_command(&self, version: u8, at: impl fmt::Display) -> String {
        format!("mkdir -p {at}; mount -t nfs -o vers={version},nolock,noac {self} {at}")
    }
}

/// `127.0.0.1:/PATH`
impl fmt::Display for NfsServer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.export)
    }
}

/// A `bindfs` daemon and its mount, shown as its mount point.
#[must_use]
pub struct Fuse {
    at: Scratch,
    // In this order, since a daemon that hangs must go before its mount can.
    daemon: Process,
    _unmount: Cleanup,
}

impl Fuse {
    /// Shows a new directory with a file called `file`.
    #[track_caller]
    pub fn start(options: &str) -> Self {
        let source = Scratch::new();
        source.write("file", vec![0; 1 << 16]);
        Self::showing(source.path(), options)
    }

    #[track_caller]
    pub fn showing(source: &str, options: &str) -> Self {
        let at = Scratch::new();
        let daemon = Process::spawn(format!(
            "modprobe fuse; exec bindfs -f {options} {source} {at}"
        ));
        eventually("the mount", || {
            fs::read_to_string("/proc/self/mounts").is_ok_and(|it| it.contains(&format!(" {at} ")))
        });
        sh(format!("ls {at}"));
        Self {
            _unmount: Cleanup::new(format!(
                "! grep -q ' {at} ' /proc/self/mounts || umount -c {at}"
            )),
            at,
            daemon,
        }
    }

    pub fn pid(&self) -> Pid {
        self.daemon.pid()
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        self.daemon.signal(signal);
    }
}

impl fmt::Display for Fuse {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.at.fmt(formatter)
    }
}

//! Measures the table in docs/comparison.md: which tool names what is in the way.

use std::{fmt::Display, fs};

use scenarios::{
    Cleanup, Fuse, MOUNT_TRACEFS, Namespace, NfsServer, Process, Propagation, Scratch, Signal,
    Volume, eventually, sh, try_sh,
};

/// Has `mountsnoop` running from before the holder came, which is the best case for a tracer.
struct Case {
    title: &'static str,
    log: String,
    _mountsnoop: Process,
}

impl Case {
    fn start(title: &'static str) -> Self {
        let log = Scratch::new().write("mountsnoop.log", "");
        sh(MOUNT_TRACEFS);
        let mountsnoop = Process::spawn(format!("exec stdbuf -oL mountsnoop >{log}"));
        let case = Self {
            title,
            log,
            _mountsnoop: mountsnoop,
        };
        case.traced();
        case
    }

    /// All that it has seen until now.
    fn traced(&self) -> String {
        let (marker, mut text) = (Scratch::new(), String::new());
        eventually("mountsnoop to catch up", || {
            try_sh(format!("busybox umount {marker}"));
            text = fs::read_to_string(&self.log).unwrap();
            text.contains(marker.path())
        });
        text
    }

    /// Asserts that the manual says which tools print the word `culprit` when asked about `target`.
    #[track_caller]
    fn expect_row(self, target: &str, culprit: impl Display) {
        let culprit = culprit.to_string();
        let names = |text: &str| {
            let mut words = text.split(|it: char| it.is_whitespace() || "\",()".contains(it));
            // fuser has `knfsd` for the kernel's `nfsd`.
            words.any(|word| word.trim_start_matches('k') == culprit)
        };
        let ask = |tool: &str| {
            let outcome = try_sh(format!(
                "COLUMNS=500 timeout --signal=KILL 10 {tool} {target}"
            ));
            println!("{outcome}");
            match outcome.code {
                137 => "hangs",
                _ if names(&outcome.text()) => "yes",
                _ => "no",
            }
        };
        let traced = if names(&self.traced()) {
            "in its log"
        } else {
            "no"
        };
        let [fuser, lsof, why] = ["fuser -vm", "lsof", "busymount why"].map(ask);
        let row = format!("| {} | {fuser} | {lsof} | {traced} | {why} |", self.title);
        let manual = fs::read_to_string("/checkout/docs/comparison.md").unwrap();
        assert!(manual.contains(&row), "the manual should have\n{row}");
    }

    #[track_caller]
    fn of_unmount(self, path: &str, culprit: impl Display) {
        try_sh(format!("umount --no-canonicalize {path}")).expect_busy();
        self.expect_row(path, culprit);
    }

    #[track_caller]
    fn of_flush(self, volume: &Volume, culprit: impl Display) {
        volume.flush().expect_busy();
        self.expect_row(&volume.path(), culprit);
    }
}

#[test]
fn what_stops_an_unmount() {
    let volume = Volume::mounted();
    let path = volume.mount_point();
    {
        let case = Case::start("a shell's working directory");
        let shell = Process::holding(format!("cd {path}"));
        case.of_unmount(path, shell.pid());
    }
    {
        let case = Case::start("a file that is open in a container with `rslave`");
        let container = Namespace::copy_and(Propagation::Slave, format!("exec 3>{path}/file"));
        case.of_unmount(path, container.pid());
    }
    {
        let (case, below) = (Case::start("a mount below it"), format!("{path}/below"));
        sh(format!("mkdir {below}; mount -t tmpfs tmpfs {below}"));
        let _unmount = Cleanup::new(format!("umount {below}"));
        case.of_unmount(path, &below);
    }
    {
        let case = Case::start("a loop device on one of its files");
        let device = sh(format!(
            "truncate -s 1M {path}/image; losetup --find --show {path}/image"
        ));
        let _detach = Cleanup::new(format!("losetup --detach {device}; udevadm settle"));
        case.of_unmount(path, &device);
    }
    let (server, client) = (NfsServer::exporting(path), Scratch::new());
    let case = Case::start("an NFS export whose client has left");
    sh(format!(
        "{}; ls {client}; umount {client}",
        server.mount_command(4, &client)
    ));
    case.of_unmount(path, "nfsd");
}

#[test]
fn what_keeps_a_map_in_use() {
    let volume = Volume::unmounted();
    let path = volume.mount_point();
    {
        let case = Case::start("a process that has the device open");
        let reader = Process::holding(format!("exec 3<{}", volume.path()));
        case.of_flush(&volume, reader.pid());
    }
    {
        volume.mount();
        let case = Case::start("a container's private copy of the mount");
        let container = volume.leak();
        case.of_flush(&volume, container.pid());
    }
    {
        volume.mount();
        let case = Case::start("a copy in a namespace that has no process");
        let pins = Scratch::new();
        let pin = pins.write("pin", "");
        sh(format!(
            "mount --bind --make-private {pins} {pins}; unshare --mount={pin} true"
        ));
        let _unpin = Cleanup::new(format!("umount {pin} {pins}"));
        volume.unmount();
        case.of_flush(&volume, &pin);
    }
    volume.mount();
    let case = Case::start("a file that was open during `umount -l`");
    let writer = Process::holding(format!("exec 3>{path}/file"));
    sh(format!("umount --lazy {path}"));
    case.of_flush(&volume, writer.pid());
}

#[test]
fn a_busy_mount_that_does_not_answer() {
    let case = Case::start("a working directory on FUSE, whose daemon hangs");
    let fuse = Fuse::start("-o attr_timeout=0,entry_timeout=0");
    let shell = Process::holding(format!("cd {fuse}"));
    fuse.signal(Signal::STOP);
    case.of_unmount(&fuse.to_string(), shell.pid());
    fuse.signal(Signal::CONT);
}

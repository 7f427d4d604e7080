//! A throw-away QEMU guest on a real distribution kernel. Everything that traces runs in one.

pub mod control_plane;
pub mod image;
pub mod images;
pub mod kernel;
mod network;
mod qemu;
pub mod script;

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail};
use tempfile::TempDir;

use self::{
    image::{Image, Init},
    kernel::Kernel,
    network::Network,
};
use crate::host::{self, Run};

/// The virtual machine, apart from its kernel.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub image: &'static Image,
    pub memory_mib: u32,
    pub cpus: u32,
    /// Makes the guest's clock count instructions, so that timings repeat.
    pub icount: bool,
    pub kernel_arguments: &'static str,
    pub network: network::Connect,
    /// The longest that the guest may run, by the host's clock.
    pub deadline: Duration,
}

impl Machine {
    pub const BASE: Self = Self {
        image: &images::BASE,
        memory_mib: 1024,
        cpus: 1,
        icount: false,
        kernel_arguments: "",
        network: |_| Ok(Network::default()),
        deadline: Duration::from_mins(20),
    };

    pub const NODE: Self = Self {
        image: &images::NODE,
        memory_mib: 3072,
        ..Self::BASE
    };

    /// Installs, fetches and builds all that booting needs. [`Self::boot`] would do it too.
    pub fn prepare(&self, kernel: Kernel) -> Result<()> {
        qemu::prepare()?;
        self.image.build()?;
        kernel.fetch().map(drop)
    }

    /// Starts a guest that runs `script` with `sh`, as root, and then powers off.
    ///
    /// The files below `overlay` are copied over its root first. It sees the checkout, read-only,
    /// at `/checkout`.
    pub fn boot(&self, kernel: Kernel, overlay: &Path, script: &str) -> Result<Guest> {
        let directory = tempfile::Builder::new().prefix("busymount-").tempdir()?;
        let share = directory.path().join("share");
        host::write(&share.join("script"), script)?;
        host::write(&share.join("job"), include_str!("../../guest/job.sh"))?;
        match self.image.init {
            Init::Script => host::write(&share.join("init"), include_str!("../../guest/init.sh")),
            Init::Systemd => host::write(
                &share.join("job.service"),
                include_str!("../../guest/job.service"),
            ),
        }?;
        Command::new("tar")
            .args([
                "--create",
                "--owner=0",
                "--group=0",
                "--mode=go=u-w",
                "--file",
            ])
            .arg(share.join("overlay.tar"))
            .arg("--directory")
            .args([overlay, Path::new(".")])
            .run()?;

        let network = (self.network)(&share)?;
        let mut qemu = qemu::command(self, kernel, directory.path())?
            .args(["-nic", &network.nic()])
            .spawn()
            .context("cannot start QEMU")?;
        let output = BufReader::new(qemu.stdout.take().context("QEMU has no output")?);
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output
                .split(b'\n')
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        Ok(Guest {
            qemu,
            lines,
            _network: network,
            directory,
            deadline: Instant::now() + self.deadline,
        })
    }
}

/// A running guest. Dropping it pulls the plug.
pub struct Guest {
    qemu: Child,
    lines: Receiver<String>,
    _network: Network,
    directory: TempDir,
    deadline: Instant,
}

impl Guest {
    /// The script's next line of output, or `None` once the guest is off.
    ///
    /// Fails at `deadline`, or at the machine's own if that is earlier.
    pub fn line_before(&self, deadline: Instant) -> Result<Option<String>> {
        let left = deadline
            .min(self.deadline)
            .checked_duration_since(Instant::now());
        match left.map(|left| self.lines.recv_timeout(left)) {
            Some(Ok(line)) => Ok(Some(line)),
            Some(Err(RecvTimeoutError::Disconnected)) => Ok(None),
            _ if deadline < self.deadline => Err(self.failure("the deadline passed")),
            _ => Err(self.failure("the guest ran out of time")),
        }
    }

    /// Hands each remaining line to `on_line`, and returns the script's exit code.
    pub fn finish(mut self, mut on_line: impl FnMut(&str)) -> Result<u8> {
        while let Some(line) = self.line_before(self.deadline)? {
            on_line(&line);
        }
        if !self.qemu.wait()?.success() {
            bail!("QEMU failed: {}", self.read("qemu.log"));
        }
        // `oops=panic` turns every oops into one of these.
        if self.read("console.log").contains("Kernel panic") {
            return Err(self.failure("the kernel panicked"));
        }
        let status = self.read("share/status").trim().parse();
        status.map_err(|_| self.failure("the guest stopped before its script ended"))
    }

    fn failure(&self, what: &str) -> anyhow::Error {
        const SHOWN: usize = 80;
        let console = self.read("console.log");
        let lines: Vec<_> = console.lines().collect();
        let end = lines[lines.len().saturating_sub(SHOWN)..].join("\n");
        anyhow!("{what}; the end of the console:\n{end}")
    }

    fn read(&self, file: &str) -> String {
        let bytes = fs::read(self.directory.path().join(file)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        // Both fail only if it is gone already.
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}

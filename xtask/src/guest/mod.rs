//! A throw-away QEMU guest on a real distribution kernel. Everything that traces runs in one.

pub mod control_plane;
pub mod image;
pub mod images;
pub mod kernel;
mod network;
mod qemu;
pub mod script;
mod share;

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::Child,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail};
use tempfile::TempDir;

use self::{image::Image, kernel::Kernel, network::Network};

/// What `job.sh` writes before the script's exit code.
const STATUS: &str = "\x01status ";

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
        qemu::prepare(kernel.architecture)?;
        self.image.build(kernel.architecture)?;
        kernel.fetch().map(drop)
    }

    /// Starts a guest that runs `script` with `sh`, as root, and then powers off.
    ///
    /// The files below `overlay` are copied over its root first. It has a copy of the checkout
    /// at `/checkout`.
    pub fn boot(&self, kernel: Kernel, overlay: &Path, script: &str) -> Result<Guest> {
        let directory = tempfile::Builder::new().prefix("busymount-").tempdir()?;
        let share = directory.path().join("share");
        share::fill(
            &share,
            self.image.init,
            kernel.architecture,
            overlay,
            script,
        )?;
        let network = (self.network)(&share)?;
        share::pack(&share, &directory.path().join("share.img"))?;
        let mut qemu = qemu::command(self, kernel, directory.path())?
            .args(["-nic", &network.nic()])
            .spawn()
            .context("cannot start QEMU")?;
        let output = BufReader::new(qemu.stdout.take().context("QEMU has no output")?);
        let (sender, lines) = mpsc::channel();
        let status = thread::spawn(move || {
            let mut status = None;
            for line in output.split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line);
                let (text, code) = line.split_once(STATUS).unwrap_or((&line, ""));
                status = code.parse().ok().or(status);
                if (code.is_empty() || !text.is_empty()) && sender.send(text.to_owned()).is_err() {
                    break;
                }
            }
            status
        });
        Ok(Guest {
            qemu,
            lines,
            status: Some(status),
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
    /// Ends with the output, and gives the script's exit code.
    status: Option<JoinHandle<Option<u8>>>,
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
        let status = self.status.take().and_then(|reader| reader.join().ok()?);
        status.ok_or_else(|| self.failure("the guest stopped before its script ended"))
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

//! What a guest can reach: nothing, or servers that were started for it on the host's loopback.

use std::{
    fs::File,
    path::Path,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result};

/// Sets up one guest's network. It is given the directory of which the guest gets a copy at `/share`.
pub type Connect = fn(&Path) -> Result<Network>;

/// The servers end when this is dropped.
#[derive(Default)]
pub struct Network {
    /// QEMU's `guestfwd` and `hostfwd` rules: the only ways in and out.
    pub forwards: Vec<String>,
    servers: Vec<Child>,
}

impl Network {
    /// The value of QEMU's `-nic`.
    pub fn nic(&self) -> String {
        if self.forwards.is_empty() {
            return "none".to_owned();
        }
        let forwards = self.forwards.join(",");
        format!("user,model=virtio-net-pci,restrict=on,ipv6=off,{forwards}")
    }

    /// Whether every server still runs.
    pub fn is_serving(&mut self) -> bool {
        let mut servers = self.servers.iter_mut();
        servers.all(|server| matches!(server.try_wait(), Ok(None)))
    }

    /// Starts `program` in `directory`, where its output goes to `NAME.log`.
    pub fn serve(&mut self, directory: &Path, program: &Path, arguments: &str) -> Result<()> {
        let name = program.file_name().context("a server needs a name")?;
        let log = File::create(directory.join(name).with_extension("log"))?;
        let server = Command::new("setpriv")
            .args(["--pdeathsig", "KILL"])
            .arg(program)
            .args(arguments.split_whitespace())
            // Neither a proxy nor the user's own cluster may get into it.
            .env_clear()
            .current_dir(directory)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .with_context(|| format!("cannot start {}", program.display()))?;
        self.servers.push(server);
        Ok(())
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        for server in self.servers.iter_mut().rev() {
            // Both fail only if it is gone already.
            let _ = server.kill();
            let _ = server.wait();
        }
    }
}

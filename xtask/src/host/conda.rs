//! Programs that Debian does not package come from conda-forge.

use std::{fmt, path::PathBuf, process::Command};

use anyhow::Result;

use super::{Run, cache, checkout, find, step};

/// The package is not in the cache, and nothing here can fetch it.
#[derive(Debug)]
pub struct NoClient(pub String);

impl fmt::Display for NoClient {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let remedy = "put micromamba, mamba or conda on PATH";
        write!(formatter, "{} comes from conda-forge: {remedy}", self.0)
    }
}

impl std::error::Error for NoClient {}

/// A command for a program of `package`, run at the root of the checkout.
pub fn tool(program: &str, package: &str) -> Result<Command> {
    let mut command = Command::new(self::package(package)?.join("bin").join(program));
    command.current_dir(checkout());
    Ok(command)
}

/// The prefix that holds the files of `package`, such as `etcd` or `kubernetes-node=1.34`.
///
/// Its dependencies are left out: this is for source code and self-contained programs.
pub fn package(package: &str) -> Result<PathBuf> {
    let name = package.split(['=', '<', '>']).next().unwrap_or(package);
    let entry = cache::entry(&format!("conda-{name}"), package, |entry| {
        let client = ["micromamba", "mamba", "conda"]
            .into_iter()
            .find_map(find)
            .ok_or_else(|| NoClient(package.to_owned()))?;
        step(format_args!("Fetching {package} from conda-forge"));
        Command::new(client)
            .args(["create", "--yes", "--no-deps", "--override-channels"])
            .args(["--channel", "conda-forge", "--prefix"])
            .arg(entry.join("prefix"))
            .arg(package)
            .read()
            .map(drop)
    })?;
    Ok(entry.join("prefix"))
}

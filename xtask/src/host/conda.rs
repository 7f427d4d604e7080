//! Programs that Debian does not package come from conda-forge.

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result};

use super::{Run, cache, find, step};

/// The prefix that holds the files of `package`, such as `etcd` or `kubernetes-node=1.34`.
///
/// Its dependencies are left out: this is for source code and self-contained programs.
pub fn package(package: &str) -> Result<PathBuf> {
    let name = package.split(['=', '<', '>']).next().unwrap_or(package);
    let entry = cache::entry(&format!("conda-{name}"), package, |entry| {
        let client = ["micromamba", "mamba", "conda"]
            .into_iter()
            .find_map(find)
            .with_context(|| {
                format!("{package} comes from conda-forge: put micromamba, mamba or conda on PATH")
            })?;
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

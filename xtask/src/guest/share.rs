//! The disk that a guest has at `/share`. A disk serves every kernel, and RHEL's have no 9p.

use std::{fs, path::Path, process::Command};

use anyhow::Result;

use super::{
    image::{EXT4, Init},
    qemu::Board,
};
use crate::{
    architecture::Architecture,
    host::{self, Run, tool},
};

/// What scenarios and the demo read of the checkout.
const CHECKOUT: [&str; 5] = ["dashboards", "deploy", "docs", "tests", "xtask"];

pub fn fill(
    share: &Path,
    init: Init,
    architecture: Architecture,
    overlay: &Path,
    script: &str,
) -> Result<()> {
    let starter = match init {
        Init::Script => ("init", include_str!("../../guest/init.sh")),
        Init::Systemd => ("job.service", include_str!("../../guest/job.service")),
    };
    for (name, contents) in [
        ("script", script),
        ("job", include_str!("../../guest/job.sh")),
        ("port", Board::of(architecture).output),
        starter,
    ] {
        host::write(&share.join(name), contents)?;
    }
    fs::create_dir(share.join("checkout"))?;
    Command::new("cp")
        .arg("--recursive")
        .args(CHECKOUT.map(|directory| host::checkout().join(directory)))
        .arg(share.join("checkout"))
        .run()?;
    Command::new("tar")
        .args(["--create", "--owner=0", "--group=0", "--mode=go=u-w"])
        .arg("--file")
        .arg(share.join("overlay.tar"))
        .arg("--directory")
        .args([overlay, Path::new(".")])
        .run()
}

pub fn pack(share: &Path, disk: &Path) -> Result<()> {
    tool("mke2fs", "e2fsprogs")?
        .args(EXT4)
        .args([share, disk])
        .arg("2G")
        .read()
        .map(drop)
}

//! The Debian package.

use std::{fs, path::Path, process::Command};

use anyhow::Result;

use super::{epoch, package_version};
use crate::{
    architecture::Architecture,
    host::{self, Run, checkout, files_below, tool},
};

pub const SCRIPTS: [&str; 3] = ["postinst", "postrm", "prerm"];

/// Adds the control files to the tree at `root`, and packs it.
pub fn build(root: &Path, architecture: Architecture, deb: &Path) -> Result<()> {
    let (sources, control) = (checkout().join("deploy/debian"), root.join("DEBIAN"));
    let mut kibibytes = 0;
    for file in files_below(root)? {
        kibibytes += file.metadata()?.len().div_ceil(1024);
    }
    let fields = fs::read_to_string(sources.join("control"))?
        .replace("@VERSION@", &package_version())
        .replace("@ARCHITECTURE@", &architecture.to_string())
        .replace("@KIBIBYTES@", &kibibytes.to_string());
    host::write(&control.join("control"), fields)?;
    host::write(&control.join("conffiles"), "/etc/default/busymount\n")?;
    for script in SCRIPTS {
        host::write(&control.join(script), fs::read(sources.join(script))?)?;
    }

    // The builder's umask must not reach the package.
    Command::new("chmod")
        .args(["--recursive", "u=rwX,go=rX"])
        .arg(root)
        .run()?;
    // Every dpkg can unpack gzip; Ubuntu's default, zstd, is new to Debian's.
    tool("dpkg-deb", "dpkg")?
        .args(["--root-owner-group", "-Zgzip", "-z6", "--build"])
        .args([root, deb])
        .env("SOURCE_DATE_EPOCH", epoch())
        .read()
        .map(drop)
}

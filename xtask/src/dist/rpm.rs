//! The RPM package.

use std::path::Path;

use anyhow::Result;

use super::{epoch, package_version};
use crate::{
    architecture::Architecture,
    host::{self, Run, checkout, tool},
};

pub fn file_name(architecture: Architecture) -> String {
    format!(
        "busymount-{}-1.{}.rpm",
        package_version(),
        architecture.machine()
    )
}

/// Packs the tree at `root`.
pub fn build(root: &Path, architecture: Architecture, rpm: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let definitions = [
        format!("tree {}", root.display()),
        format!("package_version {}", package_version()),
        format!("_topdir {}", scratch.path().display()),
        format!("_dbpath {}/database", scratch.path().display()),
        "_rpmfilename built.rpm".to_owned(),
        // Nothing of this machine or this moment may reach the package.
        "_buildhost localhost".to_owned(),
        "use_source_date_epoch_as_buildtime 1".to_owned(),
        "clamp_mtime_to_source_date_epoch 1".to_owned(),
    ];
    tool("rpmbuild", "rpm")?
        .args([
            "-bb",
            "--target",
            &format!("{}-linux", architecture.machine()),
        ])
        .args(definitions.iter().flat_map(|it| ["--define", it]))
        .arg(checkout().join("deploy/rpm/busymount.spec"))
        .env("SOURCE_DATE_EPOCH", epoch())
        // Nor may the user's ~/.rpmmacros.
        .env("HOME", scratch.path())
        .read()?;
    host::copy(&scratch.path().join("RPMS/built.rpm"), rpm)
}

//! Installs busymount as a user would, for the `install` suite to try.

use std::{path::Path, process::Command};

use anyhow::Result;

use crate::{
    architecture::Architecture,
    cargo::{statically, target_directory},
    host::{self, Run, checkout, step},
};

/// Replaces the guest's busymount with what `cargo install` makes of the working tree.
pub fn with_cargo(architecture: Architecture, overlay: &Path) -> Result<()> {
    step(format_args!(
        "Installing for {architecture} with `cargo install --git`"
    ));
    let (root, repository) = (tempfile::tempdir()?, tempfile::tempdir()?);
    // The checkout's own history may be shallow, or absent.
    let git = || {
        let mut git = Command::new("git");
        git.current_dir(repository.path()).args([
            "-c",
            "user.name=xtask",
            "-c",
            "user.email=",
            "-c",
            "commit.gpgsign=false",
        ]);
        git
    };
    git().arg("init").read()?;
    git()
        .arg("--work-tree")
        .arg(checkout())
        .args(["add", "--all"])
        .read()?;
    git()
        .args(["commit", "--no-verify", "--message=The working tree"])
        .read()?;
    // Cargo would take what an earlier run built of these, from another clone, for up to date.
    statically("clean", architecture)?
        .args(["--quiet", "--release"])
        .args(["busymount", "tracer-ebpf", "tracer-model"].map(|name| format!("--package={name}")))
        .run()?;
    // Static only because this machine's C library may be newer than the guest's.
    statically("install", architecture)?
        .arg("--git")
        .arg(format!("file://{}", repository.path().display()))
        .args(["busymount", "--quiet", "--root"])
        .arg(root.path())
        .arg("--target-dir")
        .arg(target_directory())
        // The suite is about what a clone needs to build. Optimising it fully takes minutes more.
        .args(["--config", r#"profile.release.package."*".opt-level=0"#])
        .env("CARGO_PROFILE_RELEASE_LTO", "off")
        .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1")
        .env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "16")
        .run()?;
    let installed = root.path().join("bin/busymount");
    host::copy(&installed, &overlay.join("usr/local/bin/busymount"))
}

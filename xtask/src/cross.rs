//! What building for another architecture takes: a linker, and Rust's standard library.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{
    architecture::Architecture,
    host::{self, Run, cache, step},
    toolchain::Toolchain,
};

/// Installs both, and returns the flags with which rustc finds them.
pub fn flags(architecture: Architecture) -> Result<Vec<String>> {
    let machine = architecture.machine();
    host::install(&[
        &format!("gcc-{}-linux-gnu", machine.replace('_', "-")),
        &format!("libc6-dev-{architecture}-cross"),
    ])?;
    let mut flags = vec![format!("-Clinker={machine}-linux-gnu-gcc")];
    if let Some(sysroot) = standard_library(&architecture.rust_target())? {
        flags.push(format!("--sysroot={}", sysroot.display()));
    }
    Ok(flags)
}

/// A sysroot with the standard library, or `None` if the compiler's own has it.
fn standard_library(target: &str) -> Result<Option<PathBuf>> {
    let rustc = |arguments: &[&str]| Command::new("rustc").args(arguments).read();
    let own = rustc(&["--print", "target-libdir", "--target", target])?;
    if Path::new(own.trim()).exists() {
        return Ok(None);
    }
    let (name, version) = (format!("std-{target}"), rustc(&["--version"])?);
    if !cache::has(&name, &version)? {
        step(format_args!("Asking rustup for {target}"));
        let mut rustup = Command::new("rustup");
        if rustup.args(["target", "add", target]).read().is_ok() {
            return Ok(None);
        }
    }
    cache::entry(&name, &version, |sysroot| compile(target, sysroot)).map(Some)
}

/// Only this step takes unstable options. What is built against the result is plain stable Rust.
fn compile(target: &str, sysroot: &Path) -> Result<()> {
    step(format_args!("Compiling Rust's library for {target}"));
    let project = tempfile::tempdir()?;
    let manifest = project.path().join("Cargo.toml");
    host::write(
        &manifest,
        "[package]\nname = \"empty\"\nedition = \"2024\"\n",
    )?;
    host::write(&project.path().join("src/lib.rs"), "")?;
    Toolchain::install()?
        .cargo()
        .args(["build", "--quiet", "--release", "-Zbuild-std=std,test"])
        .args(["--target", target, "--manifest-path"])
        .arg(manifest)
        .arg("--target-dir")
        .arg(project.path())
        // Link-time optimisation needs the bitcode.
        .env("CARGO_ENCODED_RUSTFLAGS", "-Cembed-bitcode=yes")
        .run()?;
    let libraries = sysroot.join(format!("lib/rustlib/{target}/lib"));
    for file in fs::read_dir(project.path().join(target).join("release/deps"))? {
        let path = file?.path();
        let name = path.file_name().context("a library has no name")?;
        host::copy(&path, &libraries.join(name))?;
    }
    Ok(())
}

//! `cargo xtask dist`: a tarball, a Debian package and an image of one static binary.

pub mod deb;
mod image;
mod tree;

use std::{
    env::consts::ARCH,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail};
use sha2::{Digest, Sha256};

use crate::{
    cargo::{cargo, target_directory},
    host::{self, Run, checkout, step},
};

/// The workspace has one version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The binary that users get.
pub fn build() -> Result<PathBuf> {
    step("Building a static, optimised busymount");
    // Naming the target keeps the static flag away from the procedural macros.
    let target = format!("{ARCH}-unknown-linux-gnu");
    cargo()
        .args(["build", "--locked", "--release", "--package", "busymount"])
        .args(["--target", &target])
        .env("RUSTFLAGS", "-C target-feature=+crt-static")
        .run()?;

    Ok(target_directory().join(target).join("release/busymount"))
}

pub fn run() -> Result<()> {
    let binary = build()?;
    let output = target_directory().join("dist");
    if output.exists() {
        fs::remove_dir_all(&output)?;
    }
    for file in package(&binary, &output)? {
        println!("{}", file.display());
    }
    Ok(())
}

/// Packs `binary`, which must be static, in every way. Returns the files made in `output`.
pub fn package(binary: &Path, output: &Path) -> Result<Vec<PathBuf>> {
    step("Packaging busymount");
    let architecture = architecture()?;
    let name = format!("busymount-{VERSION}-linux-{architecture}");
    let tarball = output.join(format!("{name}.tar.gz"));
    let deb = output.join(format!("busymount_{VERSION}_{architecture}.deb"));
    let image = output.join(format!("{name}.oci.tar"));
    fs::create_dir_all(output)?;

    let scratch = tempfile::tempdir()?;
    let root = scratch.path().join(&name);
    tree::lay_out(binary, &root)?;
    tar(scratch.path(), &tarball)?;
    deb::build(&root, architecture, &deb)?;
    image::build(binary, architecture, &image)?;

    let mut files = vec![tarball, deb, image];
    let lines = files.iter().map(|file| {
        let name = file.strip_prefix(output)?.display();
        Ok(format!("{}  {name}\n", sha256(&fs::read(file)?)))
    });
    let sums = output.join("SHA256SUMS");
    host::write(&sums, lines.collect::<Result<String>>()?)?;
    files.push(sums);
    Ok(files)
}

/// This machine's, as Debian and OCI call it.
fn architecture() -> Result<&'static str> {
    match ARCH {
        "x86_64" => Ok("amd64"),
        "aarch64" => Ok("arm64"),
        other => bail!("busymount has no probes for {other}"),
    }
}

fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// The time that every packaged file gets, so that one commit always gives the same packages.
fn epoch() -> String {
    let of_commit = || {
        let mut git = Command::new("git");
        git.args(["log", "-1", "--format=%ct"]);
        git.current_dir(checkout()).read()
    };
    let seconds = std::env::var("SOURCE_DATE_EPOCH").or_else(|_| of_commit());
    seconds.map_or("0".to_owned(), |seconds| seconds.trim().to_owned())
}

/// Archives the entries of `directory`, compressed if the name of `archive` says so.
fn tar(directory: &Path, archive: &Path) -> Result<()> {
    let entries = fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name()));
    let mut entries = entries.collect::<Result<Vec<_>>>()?;
    entries.sort();
    Command::new("tar")
        .args(["--create", "--auto-compress", "--sort=name"])
        .args(["--owner=0", "--group=0", "--numeric-owner"])
        .args(["--mode=u=rwX,go=rX", &format!("--mtime=@{}", epoch())])
        .arg("--file")
        .arg(archive)
        .args(entries)
        .current_dir(directory)
        .run()
        .with_context(|| format!("cannot make {}", archive.display()))
}

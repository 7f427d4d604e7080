//! `cargo xtask dist`: a tarball, a Debian package and an image for each architecture, one
//! image for all, and the kubectl plugin.

pub mod deb;
pub mod image;
pub mod plugin;
mod tree;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::{
    architecture::Architecture,
    cargo::{statically, target_directory},
    host::{self, Run, checkout, step},
};

/// The workspace has one version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A static binary for each architecture, which must include this machine's.
pub type Binaries = BTreeMap<Architecture, PathBuf>;

#[derive(clap::Args)]
pub struct Options {
    /// Where you will serve the files, for the krew manifest
    #[arg(long, default_value = "https://localhost")]
    url: String,
}

/// The binary that users get.
pub fn build(package: &str, architecture: Architecture) -> Result<PathBuf> {
    step(format_args!(
        "Building a static, optimised {package} for {architecture}"
    ));
    statically("build", architecture)?
        .args(["--locked", "--release", "--package", package])
        .run()?;
    let directory = target_directory().join(architecture.rust_target());
    Ok(directory.join("release").join(package))
}

pub fn run(options: &Options) -> Result<()> {
    let each = |package| {
        let built = Architecture::ALL.map(|it| Ok((it, build(package, it)?)));
        built.into_iter().collect::<Result<Binaries>>()
    };
    let (binaries, plugins) = (each("busymount")?, each("kubectl-busymount")?);
    let output = target_directory().join("dist");
    if output.exists() {
        fs::remove_dir_all(&output)?;
    }
    let mut files = package(&binaries, &plugins, &output)?;
    files.extend(plugin::package(&plugins, &options.url, &output)?);
    files.push(write_checksums(&files, &output)?);
    for file in files {
        println!("{}", file.display());
    }
    Ok(())
}

/// Packs the binaries in every way, and the images with `plugins` too. Returns the files made in `output`.
pub fn package(binaries: &Binaries, plugins: &Binaries, output: &Path) -> Result<Vec<PathBuf>> {
    step("Packaging busymount");
    let native = binaries.get(&Architecture::of_host()?);
    let native = native.context("the manual takes a binary that this machine can run")?;
    fs::create_dir_all(output)?;
    let mut files = Vec::new();
    for (&architecture, binary) in binaries {
        let name = format!("busymount-{VERSION}-linux-{architecture}");
        let tarball = output.join(format!("{name}.tar.gz"));
        let deb = output.join(format!("busymount_{VERSION}_{architecture}.deb"));
        let image = output.join(format!("{name}.oci.tar"));

        let scratch = tempfile::tempdir()?;
        let root = scratch.path().join(&name);
        tree::lay_out(binary, native, &root)?;
        tar(scratch.path(), &tarball)?;
        deb::build(&root, architecture, &deb)?;
        image::build(&[(architecture, binary.clone())].into(), plugins, &image)?;
        files.extend([tarball, deb, image]);
    }
    let image = output.join(format!("busymount-{VERSION}.oci.tar"));
    image::build(binaries, plugins, &image)?;
    files.push(image);
    Ok(files)
}

pub fn write_checksums(files: &[PathBuf], output: &Path) -> Result<PathBuf> {
    let lines = files.iter().map(|file| {
        let name = file.strip_prefix(output)?.display();
        Ok(format!("{}  {name}\n", sha256(&fs::read(file)?)))
    });
    let sums = output.join("SHA256SUMS");
    host::write(&sums, lines.collect::<Result<String>>()?)?;
    Ok(sums)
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

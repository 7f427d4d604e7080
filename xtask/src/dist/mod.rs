//! `cargo xtask dist`: every file of a release. One commit, built with the same compiler and
//! distribution, gives the same bytes wherever it is checked out.

pub mod chart;
pub mod deb;
pub mod image;
pub mod plugin;
mod rpm;
mod sbom;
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
    cargo::{self, target_directory},
    host::{self, Run, checkout, step},
};

/// The workspace has one version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

const LICENCES: [&str; 2] = ["LICENSE-APACHE", "LICENSE-MIT"];

/// A static binary for each architecture, which must include this machine's.
pub type Binaries = BTreeMap<Architecture, PathBuf>;

#[derive(clap::Args)]
pub struct Options {
    /// Where you will serve the files, for the krew manifest
    #[arg(long, default_value = "https://localhost")]
    url: String,
    /// Where you will push the image, for the packaged chart
    #[arg(long, default_value = "localhost")]
    registry: String,
}

/// The binary that users get.
pub fn build(package: &str, architecture: Architecture) -> Result<PathBuf> {
    step(format_args!(
        "Building a static, optimised {package} for {architecture}"
    ));
    let paths = local_paths()?;
    cargo::statically_with("build", architecture, cargo::remap_flags(&paths))?
        .args(["--locked", "--release", "--package", package])
        .run()?;
    let directory = target_directory().join(architecture.rust_target());
    Ok(directory.join("release").join(package))
}

/// Panic messages name source files, and must name them alike on every machine.
fn local_paths() -> Result<Vec<(PathBuf, String)>> {
    let mut paths = cargo::local_paths();
    let rustc = |arguments: &[&str]| Command::new("rustc").args(arguments).read();
    // Where the library's source is installed, rustc names that in place of `/rustc/COMMIT`.
    let source = Path::new(rustc(&["--print", "sysroot"])?.trim()).join("lib/rustlib/src/rust");
    let version = rustc(&["--version", "--verbose"])?;
    let commit = version
        .lines()
        .find_map(|line| line.strip_prefix("commit-hash: "));
    let commit = commit.context("rustc does not name its commit")?;
    paths.push((target_directory(), "target".to_owned()));
    paths.push((source, format!("/rustc/{commit}")));
    Ok(paths)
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
    files.push(chart::package(&options.registry, &output)?);
    files.push(sbom::write(&output)?);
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
        let rpm = output.join(rpm::file_name(architecture));
        let image = output.join(format!("{name}.oci.tar"));

        let scratch = tempfile::tempdir()?;
        let root = scratch.path().join(&name);
        tree::lay_out(binary, native, &root)?;
        tar(scratch.path(), &tarball)?;
        rpm::build(&root, architecture, &rpm)?;
        deb::build(&root, architecture, &deb)?;
        image::build(&[(architecture, binary.clone())].into(), plugins, &image)?;
        files.extend([tarball, deb, rpm, image]);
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

/// To dpkg and rpm, `~` is what sorts a pre-release before its release.
fn package_version() -> String {
    VERSION.replace('-', "~")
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
        .args(["--format=gnu", "--owner=0", "--group=0", "--numeric-owner"])
        .args(["--mode=u=rwX,go=rX", &format!("--mtime=@{}", epoch())])
        .arg("--file")
        .arg(archive)
        .args(entries)
        .current_dir(directory)
        .env_remove("TAR_OPTIONS")
        .env_remove("GZIP")
        .run()
        .with_context(|| format!("cannot make {}", archive.display()))
}

#[cfg(test)]
mod tests {
    use std::{thread::sleep, time::Duration};

    use super::*;

    #[test]
    fn packing_later_and_elsewhere_gives_the_same_bytes() {
        let pack = || {
            let scratch = tempfile::tempdir().unwrap();
            let (binary, output) = (scratch.path().join("program"), scratch.path().join("dist"));
            let script = "#!/bin/sh\nif [ $1 = manual ]; then echo >$2/busymount.1; fi\n";
            host::write(&binary, script).unwrap();
            let binaries = Binaries::from(Architecture::ALL.map(|it| (it, binary.clone())));
            let mut files = package(&binaries, &binaries, &output).unwrap();
            files.extend(plugin::package(&binaries, "https://localhost", &output).unwrap());
            files.push(chart::package("localhost", &output).unwrap());
            fs::read_to_string(write_checksums(&files, &output).unwrap()).unwrap()
        };
        let first = pack();
        // Archives count time in seconds.
        sleep(Duration::from_secs(1));
        assert_eq!(pack(), first);
        assert_eq!(first.lines().count(), 13, "{first}");
    }
}

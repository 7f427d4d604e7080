//! `cargo xtask probes`: compiles the eBPF programs into the objects that busymount embeds.
//!
//! The objects are committed, so that installing busymount takes nothing but stable Rust. They
//! come out the same on any machine, which lets a test hold them to their source.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Result, ensure};

use crate::{
    architecture::Architecture,
    cargo::target_directory,
    host::{self, Run, checkout, step},
    toolchain::Toolchain,
};

const PROGRAMS: [&str; 2] = ["probes", "reader"];
const TARGET: &str = "bpfel-unknown-none";

#[derive(clap::Args)]
pub struct Options {
    /// Change nothing, and fail if the committed objects differ from their source
    #[arg(long)]
    pub check: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let toolchain = Toolchain::install()?;
    Architecture::ALL
        .into_iter()
        .try_for_each(|architecture| compile(&toolchain, architecture, options))
}

/// A kprobe reads registers, so each architecture has objects of its own.
fn compile(toolchain: &Toolchain, architecture: Architecture, options: &Options) -> Result<()> {
    step(format_args!("Compiling the probes for {architecture}"));
    cargo(toolchain, architecture, "build")?.run()?;
    for program in PROGRAMS {
        let object = object(toolchain, program)?;
        let name = format!("tracer/bpf/{}/{program}.o", architecture.machine());
        let path = checkout().join(&name);
        if fs::read(&path).is_ok_and(|committed| committed == object) {
            step(format_args!("{name} matches its source"));
            continue;
        }
        ensure!(
            !options.check,
            "{name} differs from its source: run `cargo xtask probes`"
        );
        host::write(&path, &object)?;
        step(format_args!("Wrote {name}, {} bytes", object.len()));
    }
    Ok(())
}

/// Runs clippy on the programs, which build for no other target.
pub fn lint() -> Result<()> {
    cargo(&Toolchain::install()?, Architecture::Amd64, "clippy")?
        .args(["--", "-D", "warnings"])
        .run()
}

fn cargo(toolchain: &Toolchain, architecture: Architecture, subcommand: &str) -> Result<Command> {
    let mut flags = vec![
        format!("--cfg=bpf_target_arch=\"{}\"", architecture.machine()),
        "-Clink-arg=--btf".to_owned(),
    ];
    flags.extend(crate::cargo::remap_flags(&local_paths(toolchain)));
    let mut cargo = toolchain.cargo_for_bpf()?;
    cargo
        .args([subcommand, "--package", "tracer-ebpf", "--bins"])
        .args(["--features", "programs", "--profile", "probes"])
        .args(["--target", TARGET, "-Zbuild-std=core", "--target-dir"])
        .arg(build_directory())
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(cargo)
}

/// Apart from the other builds, whose build scripts `RUSTC_BOOTSTRAP` would run again.
fn build_directory() -> PathBuf {
    target_directory().join("bpf")
}

/// The directories that `.BTF` would record, and what it records instead.
fn local_paths(toolchain: &Toolchain) -> Vec<(PathBuf, String)> {
    let mut paths = crate::cargo::local_paths();
    paths.push((toolchain.library(), "library".to_owned()));
    paths
}

/// The compiled program without its DWARF, which the linker needed only to make BTF from.
fn object(toolchain: &Toolchain, program: &str) -> Result<Vec<u8>> {
    let linked = build_directory().join(TARGET).join("probes").join(program);
    let stripped = linked.with_extension("o");
    toolchain
        .objcopy()
        .arg("--strip-debug")
        .args([&linked, &stripped])
        .run()?;
    let object = fs::read(stripped)?;
    let text = String::from_utf8_lossy(&object);
    for (path, _) in local_paths(toolchain) {
        let path = path.display();
        ensure!(
            !text.contains(&format!("\0{path}/")),
            "{program}.o holds {path}, a path of this machine"
        );
    }
    Ok(object)
}

//! The compiler, linker and `core` that the probes are built with. Other versions of them would
//! make other bytes.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{
    cargo::{self, at_checkout},
    host::{Run, cache, conda, step},
};

const RUST: &str = "1.95.0";
const LINKER: &str = "0.13.0";
const LIBRARY: &str = "lib/rustlib/src/rust/library";

pub struct Toolchain {
    sysroot: PathBuf,
    /// As it was installed, without the library's source.
    installed: PathBuf,
}

impl Toolchain {
    pub fn install() -> Result<Self> {
        let sysroot = sysroot()?;
        Ok(Self {
            sysroot: with_source(&sysroot)?,
            installed: sysroot,
        })
    }

    /// The source of `core`, which Rust ships compiled for no BPF target.
    pub fn library(&self) -> PathBuf {
        self.sysroot.join(LIBRARY)
    }

    pub fn cargo(&self) -> Command {
        let mut cargo = at_checkout(self.sysroot.join("bin/cargo"));
        cargo
            .env("PATH", path_with(&[&self.sysroot.join("bin")]))
            .env("LD_LIBRARY_PATH", self.sysroot.join("lib"))
            .env("RUSTC_BOOTSTRAP", "1");
        cargo
    }

    /// The same, with bpf-linker at hand.
    pub fn cargo_for_bpf(&self) -> Result<Command> {
        let directories = [&self.sysroot, &linker(&self.installed)?].map(|root| root.join("bin"));
        let mut cargo = self.cargo();
        cargo.env("PATH", path_with(&[&directories[0], &directories[1]]));
        Ok(cargo)
    }

    pub fn objcopy(&self) -> Command {
        let tools = self.sysroot.join(format!(
            "lib/rustlib/{}-unknown-linux-gnu/bin",
            env::consts::ARCH
        ));
        let mut objcopy = Command::new(tools.join("rust-objcopy"));
        objcopy.env("LD_LIBRARY_PATH", self.sysroot.join("lib"));
        objcopy
    }
}

fn path_with(first: &[&Path]) -> String {
    let first = first.iter().map(|path| path.display().to_string());
    first.chain(env::var("PATH")).collect::<Vec<_>>().join(":")
}

fn has_version(program: &Path, version: &str) -> bool {
    let said = Command::new(program).arg("--version").read();
    said.is_ok_and(|said| said.split_whitespace().nth(1) == Some(version))
}

fn sysroot() -> Result<PathBuf> {
    let mut rustc = Command::new("rustc");
    if !has_version(Path::new("rustc"), RUST) {
        step(format_args!("Asking rustup for Rust {RUST}"));
        Command::new("rustup")
            .args(["toolchain", "install", RUST, "--profile", "minimal"])
            .args(["--component", "clippy,rust-src", "--no-self-update"])
            .read()?;
        rustc.env("RUSTUP_TOOLCHAIN", RUST);
    }
    Ok(rustc.args(["--print", "sysroot"]).read()?.trim().into())
}

/// `sysroot` with the source of `core` in it, or failing that a copy with conda-forge's. Cargo
/// hashes the source's path into every symbol unless it lies inside the sysroot.
fn with_source(sysroot: &Path) -> Result<PathBuf> {
    if !sysroot.join(LIBRARY).exists() {
        step("Asking rustup for the source of Rust's core library");
        let rustup = Command::new("rustup")
            .args(["component", "add", "rust-src", "--toolchain"])
            .args(sysroot.file_name())
            .read();
        if let Err(error) = rustup {
            return copy_with_source(sysroot).with_context(|| error);
        }
    }
    Ok(sysroot.to_owned())
}

fn copy_with_source(sysroot: &Path) -> Result<PathBuf> {
    cache::entry("rust", RUST, |entry| {
        let source = conda::package(&format!("rust-src={RUST}"))?;
        Command::new("cp")
            .arg("-R")
            .args([sysroot.join("bin"), sysroot.join("lib"), source.join("lib")])
            .arg(entry)
            .run()
    })
}

/// bpf-linker, built against the compiler's own LLVM. A distribution's may be too old, and moves
/// with its updates.
fn linker(sysroot: &Path) -> Result<PathBuf> {
    let llvm = sysroot.join(format!("lib/libLLVM.so.22.1-rust-{RUST}-stable"));
    let recipe = format!("{LINKER} {}", llvm.display());
    cache::entry("bpf-linker", &recipe, |entry| {
        ensure!(llvm.exists(), "the probes need Rust {RUST} from rustup");
        step(format_args!("Building bpf-linker {LINKER}"));
        fs::create_dir(entry.join("lib"))?;
        symlink(&llvm, entry.join("lib/libLLVM.so"))?;
        cargo::cargo()
            .args(["install", "bpf-linker", "--version", LINKER, "--locked"])
            .args(["--no-default-features", "--features", "llvm-22", "--debug"])
            .arg("--root")
            .arg(entry)
            .env("LLVM_PREFIX", entry)
            .read()
            .map(drop)
    })
}

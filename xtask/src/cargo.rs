//! Builds the programs that run in the guest.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::host::{self, checkout, step};

/// Cargo, run at the root of the checkout.
pub fn cargo() -> Command {
    at_checkout(env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// A particular cargo, run at the root of the checkout.
pub fn at_checkout(cargo: impl AsRef<OsStr>) -> Command {
    let mut cargo = Command::new(cargo);
    cargo.current_dir(checkout());
    // `cargo run` describes xtask in these. Build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        let inherited = ["CARGO_PKG_", "CARGO_MANIFEST_"];
        if inherited
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// A cargo subcommand whose executables run on any x86-64 Linux, whatever its C library.
pub fn statically(subcommand: &str) -> Command {
    let mut cargo = cargo();
    cargo
        .args([subcommand, "--target", "x86_64-unknown-linux-gnu"])
        .env_remove("RUSTFLAGS")
        .env(
            "CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUSTFLAGS",
            "-C target-feature=+crt-static",
        );
    cargo
}

/// Where cargo puts what it builds.
pub fn target_directory() -> PathBuf {
    checkout().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Statically linked executables by name: busymount, the scenarios' helpers, and test suites.
pub struct Programs(BTreeMap<String, PathBuf>);

impl Programs {
    pub fn build(suites: &[&str]) -> Result<Self> {
        step("Building busymount for the guest");
        let output = statically("build")
            .args(["--profile", "guest", "--bins"])
            .args(["--package", "busymount", "--package", "scenarios"])
            .args(suites.iter().flat_map(|suite| ["--test", suite]))
            .arg("--message-format=json-render-diagnostics")
            .stderr(Stdio::inherit())
            .output()
            .context("cannot start cargo")?;
        ensure!(output.status.success(), "the build failed");
        let executables = String::from_utf8_lossy(&output.stdout)
            .lines()
            .filter_map(|line| {
                let message: Value = serde_json::from_str(line).ok()?;
                let name = message["target"]["name"].as_str()?;
                let name = if message["profile"]["test"].as_bool()? {
                    Self::suite_name(name)
                } else {
                    name.to_owned()
                };
                Some((name, message["executable"].as_str()?.into()))
            })
            .collect();
        Ok(Self(executables))
    }

    /// What a suite's executable is called in the guest.
    pub fn suite_name(suite: &str) -> String {
        format!("suite-{suite}")
    }

    pub fn suite(&self, suite: &str) -> Result<&Path> {
        let path = self.0.get(&Self::suite_name(suite));
        Ok(path.with_context(|| format!("cargo built no suite {suite}"))?)
    }

    /// Puts the programs, and of the suites only `suite`, on the `PATH` of a guest's `root`.
    pub fn install(&self, root: &Path, suite: Option<&str>) -> Result<()> {
        let suite = suite.map(Self::suite_name);
        self.0
            .iter()
            .filter(|(name, _)| !name.starts_with("suite-") || suite.as_ref() == Some(name))
            .try_for_each(|(name, path)| host::copy(path, &root.join("usr/local/bin").join(name)))
    }
}

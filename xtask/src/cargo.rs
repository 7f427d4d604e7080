//! Builds the programs that run in the guest.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{
    architecture::Architecture,
    cross,
    host::{self, Run, checkout, step},
};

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

/// A cargo subcommand whose executables run on any Linux of `architecture`, whatever its C library.
pub fn statically(subcommand: &str, architecture: Architecture) -> Result<Command> {
    statically_with(subcommand, architecture, Vec::new())
}

/// The same, with more flags for rustc.
pub fn statically_with(
    subcommand: &str,
    architecture: Architecture,
    mut flags: Vec<String>,
) -> Result<Command> {
    flags.insert(0, "-Ctarget-feature=+crt-static".to_owned());
    if !architecture.is_native() {
        flags.extend(cross::flags(architecture)?);
    }
    let mut cargo = cargo();
    // Naming the target keeps the flags away from the procedural macros.
    cargo
        .args([subcommand, "--target", &architecture.rust_target()])
        .env_remove("RUSTC_BOOTSTRAP")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(cargo)
}

/// The directories of this machine that a build would record, and what it is to record instead.
/// The last match wins.
pub fn local_paths() -> Vec<(PathBuf, String)> {
    let cargo_home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cargo")))
        .unwrap_or_default();
    // Each registry's directory is named after its host, which differs behind a mirror.
    let registries = fs::read_dir(cargo_home.join("registry/src"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|registry| (registry.path(), "crates"));
    let paths = [(checkout(), "busymount"), (cargo_home, "cargo")];
    let paths = paths.into_iter().chain(registries);
    paths.map(|(path, name)| (path, name.to_owned())).collect()
}

pub fn remap_flags(paths: &[(PathBuf, String)]) -> Vec<String> {
    let flag =
        |(path, name): &(PathBuf, _)| format!("--remap-path-prefix={}={name}", path.display());
    paths.iter().map(flag).collect()
}

/// Runs a subcommand on the kubectl plugin. Its tests and its scenarios share one build, which is
/// not optimised: its dependencies are many.
pub fn on_plugin(subcommand: &str) -> Result<Command> {
    let mut cargo = statically(subcommand, Architecture::of_host()?)?;
    cargo.args(["--quiet", "--package", "kubectl-busymount"]);
    Ok(cargo)
}

/// Builds the plugin for a guest of this machine's architecture.
pub fn plugin() -> Result<PathBuf> {
    step("Building the kubectl plugin");
    on_plugin("build")?.run()?;
    let target = Architecture::of_host()?.rust_target();
    Ok(target_directory()
        .join(target)
        .join("debug/kubectl-busymount"))
}

/// Where cargo puts what it builds.
pub fn target_directory() -> PathBuf {
    checkout().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Statically linked executables by name: busymount, the scenarios' helpers, and test suites.
pub struct Programs(BTreeMap<String, PathBuf>);

impl Programs {
    pub fn build(architecture: Architecture, suites: &[&str]) -> Result<Self> {
        step(format_args!(
            "Building busymount for an {architecture} guest"
        ));
        let output = statically("build", architecture)?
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

    pub fn busymount(&self) -> Result<&Path> {
        Ok(self
            .0
            .get("busymount")
            .context("cargo built no busymount")?)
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

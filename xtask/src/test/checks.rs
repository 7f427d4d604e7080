//! What can be checked without a guest.

use std::fs;

use anyhow::{Result, ensure};

use super::suites::SUITES;
use crate::{
    cargo::{cargo, on_plugin},
    deploy,
    host::{Run, checkout, files_below, step, tool},
    probes,
};

pub fn run() -> Result<()> {
    every_suite_is_listed()?;

    step("Checking the formatting");
    cargo().args(["fmt", "--all", "--check"]).run()?;

    step("Running shellcheck");
    let mut scripts = vec![checkout().join(".ci/run")];
    for directory in ["deploy", "tests", "xtask"].map(|name| checkout().join(name)) {
        if directory.exists() {
            let files = files_below(&directory)?.into_iter();
            scripts.extend(files.filter(|file| file.extension().is_some_and(|end| end == "sh")));
        }
    }
    tool("shellcheck", "shellcheck")?.args(scripts).run()?;

    step("Running clippy");
    // `--all-targets` passes over the suites, as `cargo test` does.
    for targets in ["--all-targets", "--test=*"] {
        cargo()
            .args(["clippy", "--workspace", targets, "--", "-D", "warnings"])
            .run()?;
    }
    cargo()
        .args([
            "clippy",
            "--package",
            "fuzz",
            "--features",
            "targets",
            "--",
            "-D",
            "warnings",
        ])
        .run()?;
    probes::lint()?;
    probes::run(&probes::Options { check: true })?;

    deploy::check()?;

    step("Running the unit tests");
    let others = [
        "test",
        "--workspace",
        "--exclude=kubectl-busymount",
        "--quiet",
    ];
    cargo().args(others).run()?;
    on_plugin("test")?.run()
}

/// A suite that the table lacks would never run, and nobody would notice.
fn every_suite_is_listed() -> Result<()> {
    for entry in fs::read_dir(checkout().join("tests/tests"))? {
        let path = entry?.path();
        let is_suite = path.is_file() || path.join("main.rs").exists();
        ensure!(
            !is_suite || SUITES.iter().any(|suite| path.ends_with(suite.name)),
            "{} is missing from xtask/src/test/suites.rs",
            path.display()
        );
    }
    Ok(())
}

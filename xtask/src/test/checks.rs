//! What can be checked without a guest.

use std::fs;

use anyhow::{Result, ensure};

use super::{left_out::LeftOut, suites::SUITES};
use crate::{
    cargo::{cargo, on_plugin},
    deploy,
    host::{Run, checkout, conda, files_below, step, tool},
    probes,
};

pub fn run(left_out: &LeftOut) -> Result<()> {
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

    left_out.excuse("actionlint", lint_the_workflow())?;
    left_out.excuse("cargo-deny", check_the_dependencies())?;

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
    let probes = probes::lint().and_then(|()| probes::run(&probes::Options { check: true }));
    left_out.excuse("the probes' lint and freshness", probes)?;

    deploy::check()?;
    left_out.excuse("the chart's checks", deploy::chart::check())?;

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

fn lint_the_workflow() -> Result<()> {
    step("Running actionlint");
    // Named, since it finds them by itself only in a git repository.
    let workflows = files_below(&checkout().join(".github/workflows"))?;
    conda::tool("actionlint", "actionlint=1.7")?
        .args(workflows)
        .run()
}

fn check_the_dependencies() -> Result<()> {
    step("Running cargo-deny");
    conda::tool("cargo-deny", "cargo-deny=0.19")?
        .args(["--locked", "check", "bans", "licenses", "sources"])
        .run()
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

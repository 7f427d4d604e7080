//! The alert rules: promtool's verdict, and a test and a runbook for each.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};

use crate::{
    architecture::Architecture,
    host::{Run, cache, checkout, debian::Archive, files_below},
};

pub fn check() -> Result<()> {
    let rules = checkout().join("dashboards/alerts.yaml");
    lint(&rules)?;
    let files = files_below(&checkout().join("dashboards/tests"))?;
    promtool()?.args(["test", "rules"]).args(&files).read()?;

    let tests = files.iter().map(fs::read_to_string);
    let tests = tests.collect::<Result<String, _>>()?;
    let rules = fs::read_to_string(rules)?;
    for alert in rules
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- alert: "))
    {
        let runbook = format!("docs/runbooks/{alert}.md");
        ensure!(
            rules.contains(&runbook) && checkout().join(&runbook).exists(),
            "{alert} must name a runbook at {runbook}"
        );
        ensure!(
            tests.contains(&format!("alertname: {alert}\n")),
            "no test in dashboards/tests expects {alert} to fire"
        );
        ensure!(
            tests.contains(&format!("alertname: {alert}}}")),
            "no test in dashboards/tests expects {alert} to be silent"
        );
    }
    Ok(())
}

pub fn lint(rules: &Path) -> Result<()> {
    promtool()?
        .args(["check", "rules", "--lint-fatal"])
        .arg(rules)
        .read()
        .map(drop)
}

/// Unpacked and not installed, since installing the package would start a server.
fn promtool() -> Result<Command> {
    let entry = cache::entry("promtool", "bookworm", |entry| {
        Archive::open("bookworm", Architecture::of_host()?)?.unpack("prometheus", entry)
    })?;
    Ok(Command::new(entry.join("usr/bin/promtool")))
}

//! `cargo xtask manifests`: makes the generated files of `deploy/`, and checks what is shipped.

mod alerts;
pub mod chart;
mod dashboards;
mod links;
mod names;

use anyhow::Result;

use crate::{
    dist,
    host::{Run, checkout, step, tool},
};

#[derive(clap::Args)]
pub struct Options {
    /// Change nothing; check the manifests, alert rules and dashboards
    #[arg(long)]
    check: bool,
}

pub fn run(options: &Options) -> Result<()> {
    if options.check {
        check().and_then(|()| chart::check())
    } else {
        chart::generate()
    }
}

/// All but the chart, which takes Helm.
pub fn check() -> Result<()> {
    step("Testing the alert rules");
    alerts::check()?;
    step("Checking the dashboards against Grafana's schema");
    dashboards::check()?;
    step("Checking the package's scripts");
    tool("shellcheck", "shellcheck")?
        .args(dist::deb::SCRIPTS)
        .current_dir(checkout().join("deploy/debian"))
        .run()?;
    step("Checking the links, metrics and versions in rules, panels and docs");
    links::check()?;
    names::check()
}

//! The dashboards. Grafana publishes its schema as TypeScript types, so `tsc` is the validator.

use std::{fmt::Write, fs, os::unix::fs::symlink};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::host::{self, Run, cache, checkout, tool};

const PACKAGES: [&str; 2] = ["@grafana/schema@13.2.3", "typescript@5.9.3"];

/// `Json` turns each enum into its values. Grafana has defaults for what a panel's options omit.
const TYPES: &str = "
import type * as grafana from '@grafana/schema';
type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;
type Options<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]?: Options<T[K]> } : T;
";

pub fn check() -> Result<()> {
    let mut source = TYPES.to_owned();
    for name in ["fleet", "node"] {
        let path = checkout().join(format!("dashboards/{name}.json"));
        let text = fs::read_to_string(&path)?;
        let context = || format!("in {}", path.display());
        let dashboard: Value = serde_json::from_str(&text).with_context(context)?;
        writeln!(source, "const {name}: Json<grafana.Dashboard> = {text};")?;
        for panel in dashboard["panels"].as_array().context("no panels")? {
            source += &panel_assertions(panel).with_context(context)?;
        }
    }
    compile(&source)
}

/// A dashboard's type leaves open what depends on the kind of panel.
fn panel_assertions(panel: &Value) -> Result<String> {
    let (title, defaults) = (&panel["title"], &panel["fieldConfig"]["defaults"]);
    ensure!(
        panel["description"].is_string() && defaults["unit"].is_string(),
        "the panel {title} needs a description and a unit"
    );
    ensure!(
        panel["datasource"]["uid"] == "${datasource}",
        "the panel {title} ignores the data-source variable"
    );
    let (plugin, custom) = match panel["type"].as_str() {
        Some("stat") => ("stat", "undefined"),
        Some("table") => ("table", "grafana.TableFieldOptions"),
        Some("timeseries") => ("timeseries", "grafana.GraphFieldConfig"),
        _ => bail!("no types are listed for the kind of the panel {title}"),
    };
    let module = format!("./node_modules/@grafana/schema/dist/types/raw/composable/{plugin}");
    let options = format!("import('{module}/panelcfg/x/types.gen').Options");
    let mut source = format!("({}) satisfies Options<{options}>;\n", panel["options"]);
    if let Some(fields) = defaults.get("custom") {
        writeln!(source, "({fields}) satisfies Options<{custom}>;")?;
    }
    Ok(source)
}

fn compile(source: &str) -> Result<()> {
    let packages = cache::entry("grafana-schema", &PACKAGES.join(" "), |entry| {
        tool("npm", "npm")?
            .args(["install", "--ignore-scripts", "--no-audit", "--prefix"])
            .arg(entry)
            .args(PACKAGES)
            .read()
            .map(drop)
    })?;
    let scratch = tempfile::tempdir()?;
    let modules = scratch.path().join("node_modules");
    symlink(packages.join("node_modules"), &modules)?;
    host::write(&scratch.path().join("dashboards.ts"), source)?;
    tool("node", "nodejs")?
        .arg(modules.join("typescript/bin/tsc"))
        .args(["--noEmit", "--strict", "--skipLibCheck", "--pretty"])
        .args(["--lib", "es2020", "--module", "preserve", "dashboards.ts"])
        .current_dir(&scratch)
        .read()
        .map(drop)
}

//! The software bill of materials, in `CycloneDX` 1.6: what is linked into each released program.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::VERSION;
use crate::{
    architecture::Architecture,
    cargo::cargo,
    host::{self, Run},
};

/// By package URL.
type Components = BTreeMap<String, Value>;

/// Returns the file made in `output`.
pub fn write(output: &Path) -> Result<PathBuf> {
    let release = format!("pkg:generic/busymount@{VERSION}");
    let (mut all, mut programs, mut dependencies) = (Components::new(), Vec::new(), Vec::new());
    for program in ["busymount", "kubectl-busymount"] {
        let mut parts = runtime()?;
        for architecture in Architecture::ALL {
            parts.extend(crates(program, &architecture.rust_target(), "")?);
        }
        if program == "busymount" {
            parts.extend(crates("tracer-ebpf", "bpfel-unknown-none", "programs")?);
        }
        let own = format!("pkg:cargo/{program}@{VERSION}");
        parts
            .get_mut(&own)
            .context("cargo did not list the program")?["type"] = json!("application");
        let others: BTreeSet<_> = parts.keys().filter(|part| **part != own).collect();
        dependencies.push(json!({"ref": own, "dependsOn": others}));
        programs.push(own);
        all.extend(parts);
    }
    dependencies.push(json!({"ref": release, "dependsOn": programs}));
    // It has no serial number and no time, so that one commit gives one file.
    let bom = json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "component": {"type": "application", "bom-ref": release, "name": "busymount", "version": VERSION},
        },
        "components": all.into_values().collect::<Value>(),
        "dependencies": dependencies,
    });
    let path = output.join(format!("busymount-{VERSION}.cdx.json"));
    host::write(&path, format!("{bom:#}\n"))?;
    Ok(path)
}

/// Build scripts, procedural macros and what only tests use are in no binary, and are left out.
fn crates(package: &str, target: &str, features: &str) -> Result<Components> {
    let listing = cargo()
        .args(["tree", "--locked", "--package", package, "--target", target])
        .args(["--features", features, "--edges=normal,no-proc-macro"])
        .args(["--prefix=none", "--color=never", "--format={l}|{p}"])
        .read()?;
    let parse = |line: &str| {
        let (licence, package) = line.split_once('|')?;
        let mut words = package.split(' ');
        let (name, version) = (words.next()?, words.next()?.strip_prefix('v')?);
        // Old manifests have a slash for OR.
        Some(component(
            "cargo",
            name,
            version,
            &licence.replace('/', " OR "),
        ))
    };
    let lines = listing.lines();
    lines
        .map(|line| parse(line).with_context(|| format!("cargo tree printed {line:?}")))
        .collect()
}

/// What static linking takes from this machine.
fn runtime() -> Result<Components> {
    let rustc = Command::new("rustc").arg("--version").read()?;
    let rust = rustc.split(' ').nth(1).context("rustc has no version")?;
    let mut parts = Components::from([component("generic", "rust-std", rust, "MIT OR Apache-2.0")]);
    let distribution = Command::new("sh")
        .args(["-c", ". /etc/os-release; printf %s \"$ID\""])
        .read()?;
    for architecture in Architecture::ALL {
        let package = if architecture.is_native() {
            "libc6-dev".to_owned()
        } else {
            format!("libc6-dev-{architecture}-cross")
        };
        let query = ["--show", "--showformat=${Version}\n", &package];
        let versions = Command::new("dpkg-query").args(query).read()?;
        let version = versions.lines().next().unwrap_or_default();
        let kind = format!("deb/{distribution}");
        parts.extend([component(&kind, &package, version, "LGPL-2.1-or-later")]);
    }
    Ok(parts)
}

fn component(kind: &str, name: &str, version: &str, licence: &str) -> (String, Value) {
    let url = format!("pkg:{kind}/{name}@{}", version.replace('+', "%2B"));
    let component = json!({
        "type": "library",
        "bom-ref": url,
        "purl": url,
        "name": name,
        "version": version,
        "licenses": [{"expression": licence}],
    });
    (url, component)
}

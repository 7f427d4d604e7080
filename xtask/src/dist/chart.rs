//! The packaged Helm chart. `helm package` would stamp it with the time of day.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{VERSION, tar};
use crate::host::{self, checkout};

/// Its pods get their image from `registry`. Returns the file made in `output`.
pub fn package(registry: &str, output: &Path) -> Result<PathBuf> {
    let scratch = tempfile::tempdir()?;
    let chart = scratch.path().join("busymount");
    host::copy_below(&checkout().join("deploy/helm/busymount"), &chart)?;
    let (values, default) = (chart.join("values.yaml"), "\n  registry: localhost\n");
    let text = fs::read_to_string(&values)?;
    ensure!(
        text.contains(default),
        "the chart's values name no registry"
    );
    let registry = Value::from(registry.trim_end_matches('/'));
    host::write(
        &values,
        text.replace(default, &format!("\n  registry: {registry}\n")),
    )?;
    let archive = output.join(format!("busymount-{VERSION}.tgz"));
    tar(scratch.path(), &archive)?;
    Ok(archive)
}

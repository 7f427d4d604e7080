//! Catches a rule, panel, manifest or page that names a metric or a version that does not exist.

use std::{collections::BTreeSet, fs};

use anyhow::{Result, ensure};
use regex_lite::Regex;

use crate::{
    dist::VERSION,
    host::{checkout, files_below},
};

const DECLARATIONS: &str = "tracer/src/sinks/metrics";

pub fn check() -> Result<()> {
    let sources = files_below(&checkout().join(DECLARATIONS))?;
    let sources = sources.iter().map(fs::read_to_string);
    let names = Names::new(&sources.collect::<Result<String, _>>()?)?;
    let mut files = super::links::pages()?;
    // The changelog names the versions that were.
    files.retain(|file| !file.ends_with("CHANGELOG.md"));
    for directory in ["dashboards", "deploy"] {
        files.extend(files_below(&checkout().join(directory))?);
    }
    let mut faults = Vec::new();
    for file in files {
        let text = String::from_utf8_lossy(&fs::read(&file)?).into_owned();
        let unknown = names.unknown_in(&text).into_iter();
        faults.extend(unknown.map(|name| format!("{} names {name}", file.display())));
    }
    ensure!(
        faults.is_empty(),
        "the metrics are those of {DECLARATIONS} and the version is {VERSION}, but\n{}",
        faults.join("\n")
    );
    Ok(())
}

struct Names {
    metric: Regex,
    version: Regex,
    declared: BTreeSet<String>,
}

impl Names {
    fn new(source: &str) -> Result<Self> {
        let literals = Regex::new(r#""(busymount_[a-z_]+)""#)?;
        let declared = literals.captures_iter(source);
        Ok(Self {
            metric: Regex::new(r"\bbusymount_[a-z][a-z0-9_]*\*?")?,
            version: Regex::new(r"busymount[-_:](\d+\.\d+\.\d+)")?,
            declared: declared.map(|literal| literal[1].to_owned()).collect(),
        })
    }

    fn unknown_in<'a>(&self, text: &'a str) -> BTreeSet<&'a str> {
        let metrics = self.metric.find_iter(text).map(|found| found.as_str());
        let versions = self.version.captures_iter(text);
        let old = versions.filter(|found| !VERSION.starts_with(&found[1]));
        metrics
            .filter(|name| !self.has(name))
            .chain(old.map(|found| found.get(0).map_or("", |all| all.as_str())))
            .collect()
    }

    fn has(&self, name: &str) -> bool {
        match name.strip_suffix('*') {
            Some(start) => self.declared.iter().any(|name| name.starts_with(start)),
            None => self.declared.contains(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_metric_and_an_old_version_are_caught() {
        let names = Names::new(r#"gauge("busymount_device_blocked") // busymount_gone"#).unwrap();
        let text = format!(
            "busymount_device_blocked{{}} busymount_device_* busymount:{VERSION}
             busymount_device_block busymount_gone busymount_x_* busymount:0.0.1"
        );
        assert_eq!(
            Vec::from_iter(names.unknown_in(&text)),
            [
                "busymount:0.0.1",
                "busymount_device_block",
                "busymount_gone",
                "busymount_x_*"
            ]
        );
    }
}

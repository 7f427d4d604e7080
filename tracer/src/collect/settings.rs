//! What an operator's settings come to on this node.

use std::fmt;

use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use tracer_model::text::{counted, some_of};
use tracer_model::{NamespaceInode, Printable, Query, printable};

use super::Collector;
use super::census::Finder;

const MAX_NAMES: usize = 10;

#[derive(Debug, Serialize, Deserialize)]
pub struct SettingsInForce {
    pub exclusion: Option<Exclusion>,
    pub volume_directories: Vec<Printable>,
    pub node_namespaces: Vec<NamespaceInode>,
}

/// What `--device.exclude` leaves out.
#[derive(Debug, Serialize, Deserialize)]
pub struct Exclusion {
    pub pattern: Printable,
    /// Maps first: those are the volumes.
    pub devices: Vec<Printable>,
}

impl fmt::Display for Exclusion {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let pattern = String::from_utf8_lossy(&self.pattern.to_bytes()).into_owned();
        write!(out, "--device.exclude {} ", self.pattern.shell_word())?;
        match self.devices.len() {
            0 => write!(out, "matches no device's name or dm-N")?,
            count => {
                let (count, names) = (
                    counted(count, "device", "devices"),
                    some_of(&self.devices, MAX_NAMES),
                );
                write!(out, "leaves out {count}: {names}")?;
            }
        }
        let is_glob = |pair: &[u8]| pair[0].is_ascii_alphanumeric() && b"*?".contains(&pair[1]);
        let matches_all =
            Regex::new(&pattern).is_ok_and(|it| it.is_match("") && it.is_match("\u{1}"));
        out.write_str(if matches_all {
            ". A part of it can be empty, so it matches every name"
        } else if pattern.as_bytes().windows(2).any(is_glob) && !pattern.contains('\\') {
            ". It is a regular expression and no glob: write ^sd for the names that begin with sd"
        } else if self.devices.is_empty() && pattern.contains([',', '/', ' ']) {
            ". It is one regular expression, for names with no /dev: write ^(sda|sdb)$ for those two"
        } else {
            ""
        })
    }
}

impl Collector {
    pub fn exclusion(&self) -> Option<Exclusion> {
        let pattern = printable(self.settings.exclude.as_ref()?.as_str());
        let mut devices: Vec<_> = self.sysfs.all().filter(|it| self.is_excluded(it)).collect();
        devices.sort_by_key(|it| (!it.is_map(), &it.name));
        let devices = devices.into_iter().map(|it| it.name.clone()).collect();
        Some(Exclusion { pattern, devices })
    }

    pub fn settings_in_force(&mut self) -> SettingsInForce {
        if self.settings.exclude.is_some() {
            self.sysfs.reload();
        }
        SettingsInForce {
            exclusion: self.exclusion(),
            volume_directories: self.settings.volume_directories.clone(),
            node_namespaces: self.node().namespaces.iter().map(|it| it.inode).collect(),
        }
    }

    /// Logs what is left out, and later only the devices that have come since.
    pub fn log_exclusion(&mut self) {
        let Some(mut exclusion) = self.exclusion() else {
            return;
        };
        let all = exclusion.devices.iter().cloned().collect();
        if let Some(logged) = self.logged_as_excluded.replace(all) {
            exclusion.devices.retain(|name| !logged.contains(name));
            if exclusion.devices.is_empty() {
                return;
            }
        }
        tracing::info!(
            event = "devices_excluded",
            count = exclusion.devices.len(),
            "{exclusion}"
        );
    }

    /// The kernel knows a mount by its real path, so each directory gets that as well.
    pub(super) fn resolve_volume_directories(&mut self) {
        let mut resolved = Vec::new();
        for directory in &self.settings.volume_directories {
            let path = directory.to_bytes();
            let query = Query::new(&path);
            let (found, rest) = Finder::new(&self.sources(), &query).real_start(&path);
            let missing = rest.split(|&it| it == b'/').find(|name| !name.is_empty());
            if let Some(found) = &found
                .as_ref()
                .filter(|_| missing.is_some_and(|name| !is_pattern(name)))
            {
                tracing::warn!(
                    event = "path_missing",
                    "--at-risk.paths {directory} matches nothing yet: no {} was found in the node's {}",
                    printable(missing.unwrap_or_default()),
                    printable(found),
                );
            }
            let real = found.map(|found| Query::new(&[&found, &b"/"[..], rest].concat()));
            resolved.extend(real.and_then(|it| it.clean_path()));
        }
        resolved.retain(|it| !self.settings.volume_directories.contains(it));
        self.settings.volume_directories.extend(resolved);
    }
}

fn is_pattern(name: &[u8]) -> bool {
    name.iter().any(|it| b"*?[".contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_that_is_likely_a_slip_is_explained() {
        let said = |pattern: &str, devices: &[&str]| {
            let (pattern, devices) = (
                pattern.into(),
                devices.iter().map(|&it| it.into()).collect(),
            );
            Exclusion { pattern, devices }.to_string()
        };
        assert!(
            said("sd*", &["mpaths"])
                .contains("1 device: mpaths. It is a regular expression and no glob")
        );
        assert!(said("loop|", &["sda"]).ends_with("matches every name"));
        assert!(said("/dev/sda", &[]).contains("no /dev"));
        assert!(said("sda,sdb", &[]).contains("(sda|sdb)"));
        for pattern in ["^sd", "^sd.*", r"^loop\d*$", "^(sda|)$"] {
            assert!(
                said(pattern, &["sda"]).ends_with("1 device: sda"),
                "{pattern}"
            );
        }
    }
}

//! `busymount release`: what it frees, and above all what it refuses.

mod freeing;
mod races;
mod refusals;

use std::{collections::BTreeMap, fs};

use scenarios::{Outcome, Volume, busymount};
use serde_json::Value;

/// The mount table of every namespace that has a process.
fn all_mounts() -> BTreeMap<String, String> {
    let processes = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .map(|entry| entry.path());
    let mut tables = BTreeMap::new();
    for process in processes {
        if let Ok(namespace) = fs::read_link(process.join("ns/mnt")) {
            let table = || {
                String::from_utf8_lossy(&fs::read(process.join("mountinfo")).unwrap_or_default())
                    .into_owned()
            };
            tables
                .entry(namespace.display().to_string())
                .or_insert_with(table);
        }
    }
    tables
}

fn release(volume: &Volume, flags: &[&str]) -> Outcome {
    busymount(&[&["release", volume.name(), "--json"], flags].concat())
}

#[track_caller]
fn json(text: &str) -> Value {
    println!("{text}");
    serde_json::from_str(text).unwrap()
}

fn each<'a>(release: &'a Value, list: &str, field: &str) -> Vec<&'a str> {
    release[list]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|entry| entry[field].as_str())
        .collect()
}

//! Catches a link in the manual to a file or a heading that does not exist.

use std::{fs, path::PathBuf};

use anyhow::{Result, ensure};
use regex_lite::Regex;

use crate::host::{checkout, files_below};

/// Every page of the manual.
pub fn pages() -> Result<Vec<PathBuf>> {
    let at_root = [
        "CHANGELOG.md",
        "CONTRIBUTING.md",
        "README.md",
        "SECURITY.md",
    ];
    let mut pages = files_below(&checkout().join("docs"))?;
    pages.extend(at_root.map(|name| checkout().join(name)));
    Ok(pages)
}

pub fn check() -> Result<()> {
    // With a colon it would lead outside.
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)")?;
    let mut faults = Vec::new();
    for page in pages()? {
        for found in link.captures_iter(&fs::read_to_string(&page)?) {
            let target = match &found[1] {
                "" => page.clone(),
                path => page.with_file_name(path),
            };
            let exists = found.get(2).map_or(target.exists(), |wanted| {
                let text = fs::read_to_string(&target).unwrap_or_default();
                text.lines()
                    .filter_map(anchor)
                    .any(|it| it == wanted.as_str())
            });
            if !exists {
                faults.push(format!("{} has {}", page.display(), &found[0]));
            }
        }
    }
    ensure!(
        faults.is_empty(),
        "these links lead nowhere:\n{}",
        faults.join("\n")
    );
    Ok(())
}

/// As GitHub makes it of a heading.
fn anchor(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches('#').trim();
    let kept = title
        .chars()
        .filter(|&it| it.is_alphanumeric() || " -_".contains(it));
    Some(kept.collect::<String>().to_lowercase().replace(' ', "-"))
}

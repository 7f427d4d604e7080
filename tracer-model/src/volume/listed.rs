//! The directories that an operator has listed as holding volumes.

use glob::{MatchOptions, Pattern};

use crate::Printable;

/// Whether `path` is at or below the directory, or one that it matches as a shell's pattern.
pub(crate) fn is_below(path: &[u8], directory: &Printable) -> bool {
    let bytes = directory.to_bytes();
    let rest = path.strip_prefix(bytes.strip_suffix(b"/").unwrap_or(&bytes));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(b"/"))
        || directory.contains(['*', '?', '[']) && matches(path, &bytes)
}

fn matches(path: &[u8], pattern: &[u8]) -> bool {
    let options = MatchOptions {
        require_literal_separator: true,
        ..MatchOptions::new()
    };
    let path = String::from_utf8_lossy(path);
    let mut ends = path
        .match_indices('/')
        .map(|(end, _)| end)
        .chain([path.len()]);
    Pattern::new(&String::from_utf8_lossy(pattern))
        .is_ok_and(|pattern| ends.any(|end| pattern.matches_with(&path[..end], options)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_directory_or_a_pattern_covers_all_below_it() {
        let covers = |directory: &str| super::is_below(b"/srv/vol[1]/data/a", &directory.into());
        for directory in [
            "/",
            "/srv/",
            "/srv/vol[1]",
            "/srv/*",
            "/s?v/vol*/data",
            "/[rs]rv",
            "/**/a",
            "/srv/**",
        ] {
            assert!(covers(directory), "{directory}");
        }
        for directory in ["/sr", "/mnt/*", "/*/data", "/srv/[", "/srv/*/data/a/*"] {
            assert!(!covers(directory), "{directory}");
        }
    }
}

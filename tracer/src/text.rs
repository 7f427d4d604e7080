//! Untrusted bytes, made safe to show.
//!
//! Paths, process names and arguments are chosen by whoever runs on the node. They enter a report
//! only through [`printable`], and a suggested command only through [`shell_word`].

use std::fmt::Write as _;
use std::time::Duration;

use jiff::Timestamp;

/// The bytes as one line of inert text.
///
/// Invalid UTF-8, control characters and characters that reorder or hide text become `\xNN`, and
/// a backslash is doubled, so that no two inputs look alike.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\\' => text.push_str("\\\\"),
                _ if misleads(character) => {
                    escape(&mut text, character.encode_utf8(&mut [0; 4]).as_bytes());
                }
                _ => text.push(character),
            }
        }
        escape(&mut text, chunk.invalid());
    }
    text
}

fn misleads(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{061c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

fn escape(text: &mut String, bytes: &[u8]) {
    for byte in bytes {
        // Writing to a string cannot fail.
        let _ = write!(text, "\\x{byte:02x}");
    }
}

/// Text from [`printable`] as one shell word that stands for the original bytes.
pub fn shell_word(text: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "%+,-./:=@_".contains(c);
    if !text.is_empty() && text.chars().all(plain) {
        text.to_owned()
    } else if text.contains('\\') {
        // A quote becomes \x27, so that a shell without $'…' still sees one quoted word.
        format!("$'{}'", text.replace('\'', "\\x27"))
    } else {
        format!("'{}'", text.replace('\'', "'\\''"))
    }
}

/// At most `limit` bytes of the text, with `…` where the rest was.
pub fn shortened(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let end = text.floor_char_boundary(limit.saturating_sub('…'.len_utf8()));
    format!("{}…", &text[..end])
}

/// The bytes before the first NUL.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// `14:02:11 UTC`, with the date unless it is that of `now`. A fleet has no one local time.
pub fn clock_time(time: Timestamp, now: Timestamp) -> String {
    let day = |time: Timestamp| time.as_second().div_euclid(86_400);
    let format = if day(time) == day(now) {
        "%T UTC"
    } else {
        "%F %T UTC"
    };
    time.strftime(format).to_string()
}

/// In its largest unit that gives two or more: `90 seconds`, `12 minutes`, `3 days`.
pub fn roughly(duration: Duration) -> String {
    let seconds = usize::try_from(duration.as_secs())
        .unwrap_or(usize::MAX)
        .max(1);
    match seconds {
        ..120 => counted(seconds, "second"),
        120..7200 => counted(seconds / 60, "minute"),
        7200..172_800 => counted(seconds / 3600, "hour"),
        _ => format!("{} days", seconds / 86_400),
    }
}

/// `1 mount`, `2 mounts`, `2 processes`, `2 copies`.
pub fn counted(count: usize, noun: &str) -> String {
    match noun.strip_suffix('y') {
        _ if count == 1 => format!("1 {noun}"),
        Some(stem) => format!("{count} {stem}ies"),
        None if noun.ends_with(['s', 'h']) && noun != "path" => format!("{count} {noun}es"),
        None => format!("{count} {noun}s"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn hostile_bytes_become_text() {
        assert_eq!(printable(b"a\n\x1b[2J\xff\\"), r"a\x0a\x1b[2J\xff\\");
        assert_eq!(printable("é\u{202e}".as_bytes()), r"é\xe2\x80\xae");
    }

    #[test]
    fn a_shell_reads_a_word_back_as_the_original_bytes() {
        for name in [&b"/plain"[..], b"a b", b"it's $(x)", b"\n'\xff\\`x`", b""] {
            let script = format!("printf %s {}", shell_word(&printable(name)));
            let shell = std::process::Command::new("bash")
                .args(["-c", &script])
                .output();
            assert_eq!(shell.unwrap().stdout, name);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn printable_text_has_no_controls(bytes: Vec<u8>) {
            prop_assert!(!printable(&bytes).chars().any(char::is_control));
        }

        #[test]
        fn shortened_text_fits(text: String, limit in 3..40usize) {
            prop_assert!(shortened(&text, limit).len() <= limit);
        }
    }
}

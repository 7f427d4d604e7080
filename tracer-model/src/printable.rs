//! Untrusted bytes, and the same bytes made safe to show.
//!
//! Paths, process names and arguments are chosen by whoever runs on the node. They enter a report
//! only as [`Printable`], and an advised command only through [`Printable::shell_word`].

use std::fmt::{self, Write as _};
use std::ops::Deref;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Stands where something was left out. In a name itself this character is escaped.
const CUT_MARK: char = '…';

/// Bytes as one line of inert text.
///
/// Invalid UTF-8, control characters and characters that reorder or hide text become `\xNN`, and
/// a backslash is doubled, so that no two inputs look alike. Deserialising refuses any other text.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Printable {
    text: String,
    cut: bool,
}

/// A path as the kernel has it. One that was too long is `cut`, and has only its end.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RawPath {
    pub bytes: Vec<u8>,
    pub cut: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("a name has a control character or a stray backslash")]
pub struct NotPrintable;

pub fn printable(bytes: impl AsRef<[u8]>) -> Printable {
    Printable::within(bytes.as_ref(), usize::MAX)
}

/// The bytes before the first NUL.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().position(|&it| it == 0).unwrap_or(bytes.len())]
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

impl Printable {
    /// Cut at its end if the text would be longer than `limit` bytes.
    pub fn within(bytes: &[u8], limit: usize) -> Self {
        // A census makes one for every thread's name, and nearly all are plain. With no
        // early end, the processor looks at many bytes at once.
        let is_plain = |byte: &u8| matches!(byte, b' '..=b'[' | b']'..=b'~');
        if bytes.len() <= limit && bytes.iter().fold(true, |all, it| all & is_plain(it)) {
            let text = str::from_utf8(bytes).unwrap_or_default().to_owned();
            return Self { text, cut: false };
        }
        let mut text = String::with_capacity(bytes.len().min(limit));
        // Where the text could end with room for the mark, and without half an escape.
        let mut end = 0;
        for chunk in bytes.utf8_chunks() {
            let invalid = Some(chunk.invalid()).filter(|bytes| !bytes.is_empty());
            for piece in chunk.valid().chars().map(Ok).chain(invalid.map(Err)) {
                match piece {
                    Ok('\\') => text.push_str("\\\\"),
                    Ok(character) if misleads(character) || character == CUT_MARK => {
                        escape(&mut text, character.encode_utf8(&mut [0; 4]).as_bytes());
                    }
                    Ok(character) => text.push(character),
                    Err(bytes) => escape(&mut text, bytes),
                }
                if text.len() > limit {
                    text.truncate(end);
                    text.push(CUT_MARK);
                    return Self { text, cut: true };
                }
                if text.len() + CUT_MARK.len_utf8() <= limit {
                    end = text.len();
                }
            }
        }
        Self { text, cut: false }
    }

    /// The start of something longer.
    pub fn start_of(bytes: &[u8]) -> Self {
        Self {
            text: format!("{}{CUT_MARK}", printable(bytes)),
            cut: true,
        }
    }

    /// The parts, with `separator` between them.
    pub fn join(parts: &[&Self], separator: &str) -> Self {
        let texts: Vec<_> = parts.iter().map(|part| part.as_str()).collect();
        Self {
            text: texts.join(printable(separator).as_str()),
            cut: parts.iter().any(|part| part.cut),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether it stands for more bytes than it shows.
    pub fn is_cut(&self) -> bool {
        self.cut
    }

    /// The bytes that it shows. A cut leaves its mark in them, so that they name nothing else.
    pub fn to_bytes(&self) -> Vec<u8> {
        unescape(&self.text).unwrap_or_default()
    }

    /// One shell word that stands for the original bytes.
    pub fn shell_word(&self) -> String {
        let text = &self.text;
        let plain = |c: char| c.is_ascii_alphanumeric() || "%+,-./:=@_".contains(c);
        if !text.is_empty() && text.chars().all(plain) {
            text.clone()
        } else if self.to_bytes() == text.as_bytes() {
            format!("'{}'", text.replace('\'', "'\\''"))
        } else {
            // A quote becomes \x27, so that a shell without $'…' still sees one quoted word.
            format!("$'{}'", text.replace('\'', "\\x27"))
        }
    }
}

fn unescape(text: &str) -> Option<Vec<u8>> {
    if !text.contains('\\') {
        return Some(text.into());
    }
    let (mut bytes, mut rest) = (Vec::with_capacity(text.len()), text.as_bytes());
    let digit = |byte: u8| u8::try_from(char::from(byte).to_digit(16)?).ok();
    loop {
        let byte;
        (byte, rest) = match *rest {
            [] => return Some(bytes),
            [b'\\', b'\\', ref rest @ ..] => (b'\\', rest),
            [b'\\', b'x', high, low, ref rest @ ..] => (digit(high)? << 4 | digit(low)?, rest),
            [b'\\', ..] => return None,
            [byte, ref rest @ ..] => (byte, rest),
        };
        bytes.push(byte);
    }
}

/// Reads back text that was printable when it was written.
impl TryFrom<String> for Printable {
    type Error = NotPrintable;

    fn try_from(text: String) -> Result<Self, NotPrintable> {
        if text.contains(misleads) || unescape(&text).is_none() {
            return Err(NotPrintable);
        }
        let cut = text.contains(CUT_MARK);
        Ok(Self { text, cut })
    }
}

/// Takes the text as raw bytes.
impl From<&str> for Printable {
    fn from(text: &str) -> Self {
        printable(text)
    }
}

/// Takes the text as printable already, as a part of a [`Printable`] is.
impl FromStr for Printable {
    type Err = NotPrintable;

    fn from_str(text: &str) -> Result<Self, NotPrintable> {
        text.to_owned().try_into()
    }
}

impl Deref for Printable {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl PartialEq<&str> for Printable {
    fn eq(&self, other: &&str) -> bool {
        self.text == *other
    }
}

impl fmt::Display for Printable {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&self.text)
    }
}

impl fmt::Debug for Printable {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(&self.text, formatter)
    }
}

impl Serialize for Printable {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl RawPath {
    pub fn printable(&self) -> Printable {
        let mut shown = printable(&self.bytes);
        if self.cut {
            shown.text.insert(0, CUT_MARK);
            shown.cut = true;
        }
        shown
    }

    /// Its bytes, if they are all there.
    pub fn whole(self) -> Option<Vec<u8>> {
        (!self.cut).then_some(self.bytes)
    }
}

/// For `deserialize_with`: a sentence or a command, which has names in it and must stay inert.
pub(crate) fn sentence<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    inert(String::deserialize(from)?)
}

/// As [`sentence`], for a list.
pub(crate) fn sentences<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    Vec::deserialize(from)?.into_iter().map(inert).collect()
}

fn inert<E: de::Error>(text: String) -> Result<String, E> {
    if text.contains(misleads) {
        Err(E::custom(NotPrintable))
    } else {
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn hostile_bytes_become_text() {
        assert_eq!(printable(b"a\n\x1b[2J\xff\\"), r"a\x0a\x1b[2J\xff\\");
        assert_eq!(printable("é\u{202e}"), r"é\xe2\x80\xae");
    }

    #[test]
    fn a_shell_reads_a_word_back_as_the_original_bytes() {
        for name in [&b"/plain"[..], b"a b", b"it's $(x)", b"\n'\xff\\`x`", b""] {
            let script = format!("printf %s {}", printable(name).shell_word());
            let shell = std::process::Command::new("bash")
                .args(["-c", &script])
                .output();
            assert_eq!(shell.unwrap().stdout, name);
        }
    }

    #[test]
    fn a_name_cannot_pass_for_one_that_was_cut() {
        assert!(!printable("a…").is_cut());
        assert_ne!(
            printable("a…").as_str(),
            Printable::within(b"abcde", 4).as_str()
        );
        assert_eq!(Printable::within(b"a\n\n", 7), "a…");
    }

    #[test]
    fn text_that_is_not_inert_is_not_read() {
        for json in [
            r#""\u001b[2J""#,
            r#""a\nb""#,
            r#""\\n""#,
            r#""\\x1""#,
            r#""\u202e""#,
        ] {
            assert!(serde_json::from_str::<Printable>(json).is_err(), "{json}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn printable_text_is_inert_and_loses_nothing(bytes: Vec<u8>) {
            let text = printable(&bytes);
            prop_assert!(!text.chars().any(char::is_control));
            prop_assert_eq!(text.to_bytes(), bytes);
        }

        #[test]
        fn a_cut_fits_and_is_read_back_as_one(bytes: Vec<u8>, limit in 3..40usize) {
            let text = Printable::within(&bytes, limit);
            prop_assert!(text.len() <= limit);
            prop_assert_eq!(text.is_cut(), printable(&bytes).len() > limit);
            prop_assert_eq!(text.parse::<Printable>().unwrap(), text);
        }
    }
}

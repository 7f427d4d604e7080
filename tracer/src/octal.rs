//! The escapes in `/proc/swaps`, `/proc/PID/mountinfo` and the kernel's other tables of paths.

/// The bytes that a field stands for. The kernel writes white space and backslashes as `\NNN`.
pub fn unescape(mut field: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(field.len());
    loop {
        let byte;
        (byte, field) = match *field {
            [
                b'\\',
                high @ b'0'..=b'3',
                middle @ b'0'..=b'7',
                low @ b'0'..=b'7',
                ref rest @ ..,
            ] => (
                (high - b'0') * 64 + (middle - b'0') * 8 + (low - b'0'),
                rest,
            ),
            [plain, ref rest @ ..] => (plain, rest),
            [] => return bytes,
        };
        bytes.push(byte);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_escape_is_undone_once() {
        assert_eq!(unescape(br"a\040b\011\012\377"), b"a b\t\n\xff");
        assert_eq!(unescape(br"\134040"), br"\040");
    }

    #[test]
    fn what_is_no_escape_stays() {
        for field in [r"\", r"\04", r"\048", r"\400", r"\+40", ""] {
            assert_eq!(unescape(field.as_bytes()), field.as_bytes());
        }
    }
}

//! Another program's arguments, split as GNU `getopt_long` would.

/// Which options take a value. Any other takes none.
pub(super) struct Syntax {
    /// The value is the rest of the word, or else the next word.
    pub short: &'static str,
    /// The value is the rest of the word, if there is any.
    pub optional: &'static str,
    pub long: &'static [&'static str],
}

#[derive(Default)]
pub(super) struct Arguments<'a> {
    /// In order, without their dashes, each with its value or an empty one.
    pub short: Vec<(u8, &'a [u8])>,
    long: Vec<(&'a [u8], &'a [u8])>,
    pub operands: Vec<&'a [u8]>,
}

/// A long option can be cut short. Three letters tell apart all that matter here.
fn abbreviates(given: &[u8], name: &str) -> bool {
    given.len() >= 3 && name.as_bytes().starts_with(given)
}

impl<'a> Arguments<'a> {
    pub fn split(words: &'a [Vec<u8>], syntax: &Syntax) -> Self {
        let mut found = Self::default();
        let mut words = words.iter().map(Vec::as_slice);
        while let Some(word) = words.next() {
            match word {
                b"--" => found.operands.extend(words.by_ref()),
                [b'-', b'-', option @ ..] => {
                    let mut parts = option.splitn(2, |&byte| byte == b'=');
                    let name = parts.next().unwrap_or_default();
                    let takes_value = syntax.long.iter().any(|long| long.as_bytes() == name);
                    let value = parts
                        .next()
                        .or_else(|| takes_value.then(|| words.next()).flatten());
                    found.long.push((name, value.unwrap_or_default()));
                }
                [b'-', letters @ ..] if !letters.is_empty() => {
                    for (index, &letter) in letters.iter().enumerate() {
                        let required = syntax.short.as_bytes().contains(&letter);
                        if !required && !syntax.optional.as_bytes().contains(&letter) {
                            found.short.push((letter, b""));
                            continue;
                        }
                        let rest = &letters[index + 1..];
                        let value = if required && rest.is_empty() {
                            words.next()
                        } else {
                            Some(rest)
                        };
                        found.short.push((letter, value.unwrap_or_default()));
                        break;
                    }
                }
                _ => found.operands.push(word),
            }
        }
        found
    }

    /// The value of an option with one of these short names, or this long one.
    pub fn value(&self, short: &str, long: &str) -> Option<&'a [u8]> {
        let short = self
            .short
            .iter()
            .rev()
            .find(|(letter, _)| short.as_bytes().contains(letter));
        let long = || {
            self.long
                .iter()
                .rev()
                .find(|(name, _)| abbreviates(name, long))
        };
        short
            .map(|&(_, value)| value)
            .or_else(|| long().map(|&(_, value)| value))
    }

    pub fn has(&self, short: &str, long: &str) -> bool {
        self.value(short, long).is_some()
    }

    /// Whether every option is one of these.
    pub fn are_among(&self, short: &str, long: &[&str]) -> bool {
        self.short
            .iter()
            .all(|(letter, _)| short.as_bytes().contains(letter))
            && self
                .long
                .iter()
                .all(|(given, _)| long.iter().any(|name| name.as_bytes().starts_with(given)))
    }

    /// The last of these short options, where each overrides the others.
    pub fn last_of(&self, letters: &str) -> Option<u8> {
        self.short
            .iter()
            .rev()
            .map(|&(letter, _)| letter)
            .find(|letter| letters.as_bytes().contains(letter))
    }
}

//! Another program's arguments, split as GNU `getopt_long` would.

/// A program's options. One that is not listed is taken to have no value.
pub(super) struct Syntax<'a> {
    /// The value is the rest of the word, or else the next word.
    pub short: &'static str,
    /// The value is the rest of the word, if there is any.
    pub optional: &'static str,
    /// Lists of names, with `=` after each that takes a value.
    ///
    /// What an abbreviation stands for depends on all of a program's options, so the lists have
    /// those too that mean nothing to a removal.
    pub long: &'a [&'static str],
    /// `getopt_long` takes the start of a name for the whole; popt does not.
    pub abbreviations: bool,
}

enum Long {
    Flag(&'static str),
    WithValue(&'static str),
    Unknown,
    /// An abbreviation that is ambiguous, or that the program does not allow.
    Refused,
}

impl Syntax<'_> {
    fn long(&self, given: &[u8]) -> Long {
        let entries = self.long.iter().flat_map(|list| list.split(' '));
        let (mut only, mut fitting) = (Long::Unknown, 0);
        for entry in entries {
            let (name, option) = match entry.strip_suffix('=') {
                Some(name) => (name, Long::WithValue(name)),
                None => (entry, Long::Flag(entry)),
            };
            if name.as_bytes() == given {
                return option;
            }
            if name.as_bytes().starts_with(given) {
                (only, fitting) = (option, fitting + 1);
            }
        }
        if fitting > usize::from(self.abbreviations) {
            return Long::Refused;
        }
        only
    }
}

pub(super) enum Word<'a> {
    Short(u8),
    Long(&'static str),
    Operand(&'a [u8]),
}

#[derive(Default)]
pub(super) struct Arguments<'a> {
    /// In order, without their dashes, each with its value or an empty one.
    pub short: Vec<(u8, &'a [u8])>,
    /// Each under its whole name.
    long: Vec<(&'static str, &'a [u8])>,
    /// Whether there is a long option that the syntax does not list.
    pub has_unknown_long: bool,
    pub operands: Vec<&'a [u8]>,
    /// The known options and the operands, for a program to which their order matters.
    pub in_order: Vec<Word<'a>>,
}

impl<'a> Arguments<'a> {
    /// `None` if the program would end with a usage error.
    pub fn split(words: &'a [Vec<u8>], syntax: &Syntax) -> Option<Self> {
        let mut found = Self::default();
        let mut words = words.iter().map(Vec::as_slice);
        while let Some(word) = words.next() {
            let before = (found.short.len(), found.long.len(), found.operands.len());
            match word {
                b"--" => found.operands.extend(words.by_ref()),
                [b'-', b'-', option @ ..] => {
                    let mut parts = option.splitn(2, |&byte| byte == b'=');
                    match (syntax.long(parts.next()?), parts.next()) {
                        (Long::Flag(name), None) => found.long.push((name, b"")),
                        (Long::WithValue(name), value) => {
                            found.long.push((name, value.or_else(|| words.next())?));
                        }
                        (Long::Unknown, _) => found.has_unknown_long = true,
                        (Long::Flag(_), Some(_)) | (Long::Refused, _) => return None,
                    }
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
                            words.next()?
                        } else {
                            rest
                        };
                        found.short.push((letter, value));
                        break;
                    }
                }
                _ => found.operands.push(word),
            }
            let short = found.short[before.0..].iter().map(|it| Word::Short(it.0));
            let long = found.long[before.1..].iter().map(|it| Word::Long(it.0));
            let operands = found.operands[before.2..]
                .iter()
                .copied()
                .map(Word::Operand);
            found.in_order.extend(short.chain(long).chain(operands));
        }
        Some(found)
    }

    /// The value of an option with one of these short names, or this long one.
    pub fn value(&self, short: &str, long: &str) -> Option<&'a [u8]> {
        let short = self
            .short
            .iter()
            .rev()
            .find(|(letter, _)| short.as_bytes().contains(letter));
        let long = || self.long.iter().rev().find(|(name, _)| *name == long);
        short
            .map(|&(_, value)| value)
            .or_else(|| long().map(|&(_, value)| value))
    }

    pub fn has(&self, short: &str, long: &str) -> bool {
        self.value(short, long).is_some()
    }

    /// Whether every short option is one of these, and every long one is listed.
    pub fn are_among(&self, short: &str) -> bool {
        let is_known = |(letter, _): &(u8, _)| short.as_bytes().contains(letter);
        !self.has_unknown_long && self.short.iter().all(is_known)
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

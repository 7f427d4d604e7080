//! Short forms of hashes, paths and names, with `…` for what is left out.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Range;

use super::wrap::width;

const SHORTEST_HASH: usize = 8;
/// With less room than this, a path would say nothing, and is better too long.
const SHORTEST_PATH: usize = 24;
const UUID: &[usize] = &[8, 4, 4, 4, 12];
const SHA256: &[usize] = &[64];
/// A static pod's UID. A WWID may look the same, and is told apart by its end.
const MD5: &[usize] = &[32];

/// All that a text has, so that no two are shortened to the same.
pub(super) struct Hashes<'a>(BTreeSet<&'a str>);

impl<'a> Hashes<'a> {
    pub fn of(text: &'a str) -> Self {
        Self(find(text).map(|place| &text[place]).collect())
    }

    /// `is_uid` if the word is known to be a pod's UID.
    pub fn shorten(&self, word: &str, is_uid: bool) -> String {
        let (mut short, mut done) = (String::new(), 0);
        for place in find(word) {
            let (before, hash) = (&word[..place.start], &word[place.clone()]);
            let may_be_wwid = hash.len() == MD5[0] && !is_uid && !before.ends_with("/pods/");
            let length = self.telling_length(hash);
            if !may_be_wwid && self.0.contains(hash) && length + 1 < hash.len() {
                short.extend([&word[done..place.start + length], "…"]);
                done = place.end;
            }
        }
        short + &word[done..]
    }

    fn telling_length(&self, hash: &str) -> usize {
        let before = self
            .0
            .range::<str, _>((Unbounded, Excluded(hash)))
            .next_back();
        let after = self.0.range::<str, _>((Excluded(hash), Unbounded)).next();
        let shared = before.into_iter().chain(after).map(|other| {
            let pairs = other.bytes().zip(hash.bytes());
            pairs.take_while(|(a, b)| a == b).count()
        });
        shared.map(|it| it + 1).fold(SHORTEST_HASH, usize::max)
    }
}

fn find(text: &str) -> impl Iterator<Item = Range<usize>> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    let is_in_word = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_alphanumeric);
    let end_of = move |mut at: usize, groups: &[usize]| {
        for (index, length) in groups.iter().enumerate() {
            if index > 0 {
                bytes.get(at).filter(|&&it| it == b'-')?;
                at += 1;
            }
            let group = bytes.get(at..at + length)?;
            group.iter().all(u8::is_ascii_hexdigit).then_some(())?;
            at += length;
        }
        (!is_in_word(at)).then_some(at)
    };
    std::iter::from_fn(move || {
        let mut starts = (at..bytes.len()).filter(|&it| it == 0 || !is_in_word(it - 1));
        let found = starts.find_map(|start| {
            let mut shapes = [UUID, SHA256, MD5].into_iter();
            Some(start..shapes.find_map(|groups| end_of(start, groups))?)
        })?;
        at = found.end;
        Some(found)
    })
}

/// If the word is a path that does not fit, it loses directories from its middle. It keeps the
/// first, the last, and the last that has a hash, which is what tells volumes apart.
pub(super) fn path(word: String, room: Option<usize>) -> String {
    let room = room.map_or(usize::MAX, |it| it.max(SHORTEST_PATH));
    if !word.starts_with('/') || width(&word) <= room {
        return word;
    }
    let names: Vec<_> = word.split('/').collect();
    let hashed = names.iter().rposition(|name| name.contains('…'));
    let end = names
        .len()
        .saturating_sub(2)
        .min(hashed.unwrap_or(usize::MAX));
    let without =
        |start: usize| format!("{}/…/{}", names[..start].join("/"), names[end..].join("/"));
    let after_hash = hashed
        .filter(|&it| it > 1 && it + 2 < names.len())
        .map(|it| {
            let last = names[names.len() - 1];
            format!("/{}/…/{}/…/{last}", names[1], names[it])
        });
    let mut forms: Vec<_> = (2..end).rev().map(without).chain(after_hash).collect();
    let fitting = forms.iter().position(|it| width(it) <= room);
    forms.truncate(fitting.map_or(usize::MAX, |it| it + 1));
    forms.pop().unwrap_or(word)
}

/// At most `room` columns of the text. Names differ at either end, so it loses its middle.
pub(super) fn cell(text: &str, room: usize) -> String {
    if width(text) <= room {
        return text.to_owned();
    }
    let half = room.saturating_sub(1) / 2;
    let places = || text.char_indices().map(|(place, _)| place);
    let start = places().take_while(|&it| width(&text[..it]) <= half).last();
    let end = places().rev().take_while(|&it| width(&text[it..]) <= half);
    let (start, end) = (start.unwrap_or(0), end.last().unwrap_or(text.len()));
    format!("{}…{}", &text[..start], &text[end..])
}

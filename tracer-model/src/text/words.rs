//! Times, counts and lists in words.

use std::time::Duration;

use jiff::Timestamp;

/// At most `limit` bytes of the text, with `…` where the rest was.
pub fn shortened(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let end = text.floor_char_boundary(limit.saturating_sub('…'.len_utf8()));
    format!("{}…", &text[..end])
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
        ..120 => counted(seconds, "second", "seconds"),
        120..7200 => counted(seconds / 60, "minute", "minutes"),
        7200..172_800 => counted(seconds / 3600, "hour", "hours"),
        _ => format!("{} days", seconds / 86_400),
    }
}

/// `1 copy`, `2 copies`
pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// `a, b, c and 4 more`
pub fn some_of(items: impl IntoIterator<Item: ToString>, limit: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items
        .by_ref()
        .take(limit)
        .map(|item| item.to_string())
        .collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn shortened_text_fits(text: String, limit in 3..40usize) {
            prop_assert!(super::shortened(&text, limit).len() <= limit);
        }
    }
}

//! Breaking a sentence into lines. No word is broken, and no command that the sentence quotes.

use textwrap::core::Word as Fragment;
pub(super) use textwrap::core::display_width as width;
use textwrap::wrap_algorithms::wrap_first_fit;

pub(super) const BRANCHES: [char; 4] = ['│', '├', '└', '─'];
/// After a colon, each of these begins a command that goes on to the end of the sentence.
const LAST_COMMANDS: [&str; 4] = ["kubectl busymount ", "busymount ", "mount --", "while ["];

pub(super) struct Word<'a> {
    pub text: &'a str,
    pub is_command: bool,
}

/// The spaces and branches that a line begins with, and the rest.
pub(super) fn split_margin(line: &str) -> (&str, &str) {
    let text = line.trim_start_matches(|it| it == ' ' || BRANCHES.contains(&it));
    line.split_at(line.len() - text.len())
}

/// Joined by spaces, they are the text again.
pub(super) fn words(text: &str) -> Vec<Word<'_>> {
    let (mut words, mut rest) = (Vec::<Word>::new(), Some(text));
    while let Some(text) = rest {
        let is_after_colon = words.last().is_some_and(|it| it.text.ends_with(':'));
        let command = command_length(text, is_after_colon);
        let start = command.unwrap_or(0);
        let end = text[start..].find(' ').map_or(text.len(), |it| start + it);
        words.push(Word {
            text: &text[..end],
            is_command: command.is_some(),
        });
        rest = text.get(end + 1..);
    }
    words
}

/// If the text begins with a command, a place in that command's last word.
fn command_length(text: &str, is_after_colon: bool) -> Option<usize> {
    if is_after_colon && LAST_COMMANDS.iter().any(|it| text.starts_with(it)) {
        return Some(text.len());
    }
    if let Some(quoted) = text.strip_prefix('`') {
        return Some(quoted.find('`')? + 1);
    }
    let target = text.strip_prefix("busymount why ")?;
    let (mut is_quoted, mut is_escaped) = (false, false);
    let end = target.find(|it| {
        is_quoted ^= it == '\'' && !is_escaped;
        is_escaped = it == '\\' && !is_quoted;
        it == ' ' && !is_quoted
    });
    Some(text.len() - target.len() + end.unwrap_or(target.len()))
}

/// `room` is that of the first line, and of the others.
pub(super) fn fill(words: &[String], room: Option<(usize, usize)>) -> Vec<String> {
    let Some(room) = room else {
        return vec![words.join(" ")];
    };
    let spaced: Vec<_> = words.iter().map(|word| format!("{word} ")).collect();
    let fragments: Vec<_> = spaced.iter().map(|word| Fragment::from(word)).collect();
    let room = [room.0, room.1].map(|it| f64::from(u16::try_from(it).unwrap_or(u16::MAX)));
    let lines = wrap_first_fit(&fragments, &room).into_iter().map(|line| {
        let text: String = line
            .iter()
            .flat_map(|it| [it.word, it.whitespace])
            .collect();
        text.trim_end().to_owned()
    });
    lines.collect()
}

//! Fitting a report to a terminal. No word is broken, so a path can still be copied.

use textwrap::{Options, WordSeparator, WordSplitter};

/// How far a label's text, and a command below it, are indented.
const LABEL: usize = 10;
const COMMAND: usize = 12;
const LABELS: [&str; 8] = [
    "", "Why", "Retry", "First", "Now", "Later", "For good", "History",
];

pub fn wrap(text: &str, width: usize) -> String {
    let mut wrapped = String::new();
    for line in text.lines() {
        let Some(indent) = continuation(line) else {
            wrapped.extend([line, "\n"]);
            continue;
        };
        let options = Options::new(width)
            .subsequent_indent(&indent)
            .break_words(false)
            .word_separator(WordSeparator::AsciiSpace)
            .word_splitter(WordSplitter::NoHyphenation);
        wrapped.extend([&textwrap::fill(line, options), "\n"]);
    }
    wrapped
}

/// What the line's further lines begin with. `None` for a command, which stays whole.
fn continuation(line: &str) -> Option<String> {
    let text = line.trim_start_matches([' ', '│', '├', '└', '─']);
    let margin = &line[..line.len() - text.len()];
    if margin.contains(|it| it != ' ') {
        Some(margin.replace('├', "│").replace(['└', '─'], " ") + "  ")
    } else if margin.len() == COMMAND {
        None
    } else if line
        .get(..LABEL)
        .is_some_and(|it| LABELS.contains(&it.trim_end()))
    {
        Some(" ".repeat(LABEL))
    } else {
        Some(format!("{margin}  "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_but_commands_and_long_words_is_wrapped() {
        let text = "\
/a/path-that-is-longer-than-a-line is in use
├─ sleep (pid 7) has /a open at fd 3
Now       have sleep let go, or end it:
            kill 7 && echo this command stays whole
";
        let expected = "\
/a/path-that-is-longer-than-a-line
  is in use
├─ sleep (pid 7) has /a open
│    at fd 3
Now       have sleep let go,
          or end it:
            kill 7 && echo this command stays whole
";
        assert_eq!(wrap(text, 30), expected);
    }
}

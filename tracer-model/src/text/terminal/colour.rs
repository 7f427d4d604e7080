//! Colour. It is added last, around text that is inert already, so no name has a part in an escape.

use anstyle::{AnsiColor, Style};

use super::Terminal;

pub(super) const LABEL: Style = Style::new().bold();
pub(super) const COMMAND: Style = AnsiColor::Cyan.on_default();
pub(super) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(super) const GOOD: Style = AnsiColor::Green.on_default();
const WARNING: Style = AnsiColor::Yellow.on_default();

const VERDICTS: [(&str, Style); 13] = [
    ("is blocked", BAD),
    ("is leaked", BAD),
    ("has been blocked", BAD),
    ("has been leaked", BAD),
    ("cannot be unmounted", BAD),
    ("cannot be used", BAD),
    ("cannot be released", BAD),
    ("is still held", BAD),
    ("Fault:", BAD),
    ("is at risk", WARNING),
    ("is still at risk", WARNING),
    ("is no longer at risk", GOOD),
    ("is free", GOOD),
];

/// For a table's cell.
pub(super) fn of_state(text: &str) -> Style {
    match text {
        "blocked" | "leaked" | "broken" => BAD,
        "at_risk" => WARNING,
        _ => Style::new(),
    }
}

impl Terminal {
    pub(super) fn paint(self, style: Style, text: &str) -> String {
        let (words, spaces) = text.split_at(text.trim_end().len());
        if self.colour && !words.is_empty() {
            format!("{style}{words}{style:#}{spaces}")
        } else {
            text.to_owned()
        }
    }

    pub(super) fn paint_verdicts(self, text: &str) -> String {
        let verdicts = VERDICTS.iter().filter(|_| self.colour);
        verdicts.fold(text.to_owned(), |text, &(words, style)| {
            text.replacen(words, &self.paint(style, words), 1)
        })
    }
}

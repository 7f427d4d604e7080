//! Fits text to a terminal: its width, short hashes, and colour.
//!
//! The rest of `text` writes whole lines, and their layout says what each is:
//!
//! | A line that | Is |
//! |---|---|
//! | begins with 12 spaces | a command, which is never wrapped or shortened |
//! | begins with a label, in 10 columns, or with 10 spaces | that label's text |
//! | has tabs, which no name can have | a row of a table, of which the first is the heading |
//! | is any other | a sentence, or a branch of a tree |

mod colour;
mod shorten;
mod table;
mod wrap;

use self::shorten::Hashes;

/// A serial console, and a terminal that `kubectl exec` has only just made, have no size.
const UNKNOWN_WIDTH: usize = 80;
const LABEL_WIDTH: usize = 10;
const COMMAND_INDENT: &str = "            ";
/// What follows these may be typed somewhere, so it is not shortened.
const TO_BE_TYPED: [&str; 7] = [
    "First", "Now", "Later", "For good", "Instead", "WWID", "Episode",
];
/// These have an item on each line. The rest of a long one is indented, further than a command.
const LISTS: [&str; 5] = ["Waiting", "History", "Timeline", "Held by", "Fault"];
const LIST_INDENT: usize = 14;
const OTHER_LABELS: [&str; 10] = [
    "Claim", "Node", "Why", "Retry", "Refused", "Cause", "Volume", "Volumes", "Path", "Attempts",
];

/// Where text is going. The default is a pipe, which gets every line and every name whole.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terminal {
    pub width: Option<usize>,
    /// Whether hashes, and paths that do not fit, are shortened.
    pub shorten: bool,
    pub colour: bool,
}

impl Terminal {
    /// `columns` is the size of the terminal, if the text goes to one. `variable` reads the environment.
    pub fn new(columns: Option<u16>, variable: impl Fn(&str) -> Option<String>) -> Self {
        let asked = variable("COLUMNS").and_then(|it| it.trim().parse().ok());
        let own = columns.map(|it| if it > 0 { it.into() } else { UNKNOWN_WIDTH });
        let width = asked.or(own).filter(|&width| width > 0);
        Self {
            width,
            shorten: width.is_some(),
            // <https://no-color.org>
            colour: columns.is_some()
                && variable("NO_COLOR").is_none_or(|it| it.is_empty())
                && variable("TERM").is_none_or(|it| it != "dumb"),
        }
    }

    pub fn show(self, text: &str) -> String {
        let hashes = Hashes::of(if self.shorten { text } else { "" });
        let lines: Vec<_> = text.lines().collect();
        let is_row = |line: &str| line.contains('\t');
        let (mut shown, mut label) = (Vec::new(), "");
        for lines in lines.chunk_by(|a, b| is_row(a) && is_row(b)) {
            let line = lines[0];
            if is_row(line) {
                shown.extend(self.table(lines, &hashes));
            } else if let Some(command) = line.strip_prefix(COMMAND_INDENT)
                && !command.trim_start().starts_with(wrap::BRANCHES)
            {
                shown.push(COMMAND_INDENT.to_owned() + &self.paint(colour::COMMAND, command));
            } else {
                label = label_of(line, label);
                shown.extend(self.sentence(line, label, &hashes));
            }
        }
        shown.into_iter().map(|line| line + "\n").collect()
    }

    /// A first line that programs read too, so that it keeps its words.
    pub fn verdict(self, line: &str, is_fine: bool) -> String {
        let style = if is_fine { colour::GOOD } else { colour::BAD };
        self.paint(style, line) + "\n"
    }

    fn sentence(self, line: &str, label: &str, hashes: &Hashes) -> Vec<String> {
        let (margin, text) = match line.split_at_checked(LABEL_WIDTH) {
            Some(parts) if !label.is_empty() => parts,
            _ => wrap::split_margin(line),
        };
        let below = if label.is_empty() {
            margin.replace('├', "│").replace(['└', '─'], " ") + "  "
        } else if LISTS.contains(&label) {
            " ".repeat(LIST_INDENT)
        } else {
            " ".repeat(LABEL_WIDTH)
        };
        let room = self.width.map(|it| it.saturating_sub(wrap::width(&below)));
        let may_shorten =
            self.shorten && !TO_BE_TYPED.contains(&label) && !line.starts_with("WWID");
        let mut words: Vec<String> = Vec::new();
        for word in wrap::words(text) {
            let is_uid = words.last().is_some_and(|it| it == "uid");
            words.push(if word.is_command || !may_shorten && !is_uid {
                word.text.to_owned()
            } else {
                shorten::path(hashes.shorten(word.text, is_uid), room)
            });
        }
        let first = self.width.map(|it| it.saturating_sub(wrap::width(margin)));
        let lines = wrap::fill(&words, first.zip(room)).into_iter().enumerate();
        let lines = lines.map(|(index, text)| match (index, label) {
            (0, "") => format!("{margin}{}", self.paint_verdicts(&text)),
            (_, "") => format!("{below}{}", self.paint_verdicts(&text)),
            (0, _) => self.paint(colour::LABEL, margin) + &text,
            _ => format!("{below}{text}"),
        });
        lines.collect()
    }
}

/// The label that the line has, or is below. Empty if there is none.
fn label_of<'a>(line: &'a str, above: &'a str) -> &'a str {
    match line.get(..LABEL_WIDTH).map(str::trim_end) {
        Some("") => above,
        Some(it)
            if [&TO_BE_TYPED[..], &LISTS, &OTHER_LABELS]
                .iter()
                .any(|all| all.contains(&it)) =>
        {
            it
        }
        _ => "",
    }
}

#[cfg(test)]
mod tests;

//! What standard output is: a terminal of some width, or a pipe.

use std::env;
use std::io::{self, IsTerminal as _};

use tracer_model::text::Terminal;

/// A serial console, and a terminal that `kubectl exec` has only just made, have no size.
const UNKNOWN_WIDTH: usize = 80;

pub fn stdout() -> Terminal {
    let is_terminal = io::stdout().is_terminal();
    let asked = env::var("COLUMNS")
        .ok()
        .and_then(|it| it.trim().parse().ok());
    let own = is_terminal.then(|| match rustix::termios::tcgetwinsize(io::stdout()) {
        Ok(size) if size.ws_col > 0 => size.ws_col.into(),
        _ => UNKNOWN_WIDTH,
    });
    let width = asked.or(own).filter(|&width| width > 0);
    Terminal {
        width,
        shorten: width.is_some(),
        // <https://no-color.org>
        colour: is_terminal
            && env::var_os("NO_COLOR").is_none_or(|it| it.is_empty())
            && env::var_os("TERM").is_none_or(|it| it != "dumb"),
    }
}

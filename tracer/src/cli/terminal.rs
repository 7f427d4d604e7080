//! What standard output is: a terminal of some width, or a pipe.

use std::env;
use std::io::{self, IsTerminal as _};

use tracer_model::text::Terminal;

pub fn stdout() -> Terminal {
    let columns = || rustix::termios::tcgetwinsize(io::stdout()).map_or(0, |size| size.ws_col);
    Terminal::new(io::stdout().is_terminal().then(columns), |name| {
        env::var(name).ok()
    })
}

//! Standard output, notes and progress.

use std::io::{self, IsTerminal as _, Write as _};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde::Serialize;
use tracer_model::text::Terminal;

/// Of every object that `-o json` prints.
pub const SCHEMA: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
    Wide,
}

/// Prints `data` as JSON or YAML, or else `text`, which is told whether it is to be wide.
pub fn show(
    format: Option<Format>,
    data: &impl Serialize,
    text: impl FnOnce(bool) -> String,
) -> Result<()> {
    print(match format {
        Some(Format::Json) => serde_json::to_string_pretty(data)? + "\n",
        // By way of JSON, so that the two have one shape.
        Some(Format::Yaml) => serde_saphyr::to_string(&serde_json::to_value(data)?)?,
        Some(Format::Wide) => Terminal {
            shorten: false,
            ..terminal()
        }
        .show(&text(true)),
        None => terminal().show(&text(false)),
    })
}

pub fn terminal() -> Terminal {
    let columns = || terminal_size::terminal_size_of(io::stdout()).map_or(0, |(width, _)| width.0);
    Terminal::new(io::stdout().is_terminal().then(columns), |name| {
        std::env::var(name).ok()
    })
}

/// A reader that has seen enough, such as `head`, is no error.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            bail!("cannot write the output: {error}")
        }
        _ => Ok(()),
    }
}

pub fn note(message: impl std::fmt::Display) {
    // There is nowhere else to say it.
    let _ = writeln!(io::stderr(), "busymount: {message}");
}

/// Says on standard error how far something long has come. What is quick says nothing.
pub struct Progress {
    last: Instant,
    is_on_screen: bool,
}

impl Progress {
    pub fn start() -> Self {
        Self {
            last: Instant::now(),
            is_on_screen: false,
        }
    }

    pub fn update(&mut self, message: std::fmt::Arguments) {
        let is_terminal = io::stderr().is_terminal();
        let pause = Duration::from_millis(if is_terminal { 500 } else { 3000 });
        if self.last.elapsed() < pause {
            return;
        }
        self.last = Instant::now();
        if is_terminal {
            self.is_on_screen = true;
            let _ = write!(io::stderr(), "\r{message}\x1b[K");
        } else {
            note(message);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_on_screen {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}

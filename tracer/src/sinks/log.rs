//! The log: one line for each record, on standard error, and never worth waiting for.
//!
//! A field called `json.NAME` holds JSON. A JSON log nests it under `NAME`; a text log leaves it
//! out, so its message must say the same in words.

use std::fmt::{self, Write as _};
use std::io::{self, Write as _};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_log::NormalizeEvent as _;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt as _};

use crate::kernel::privileges;

/// How many bytes may wait for a reader that has stopped.
const MAX_BACKLOG: usize = 1 << 20;

static BACKLOG: AtomicUsize = AtomicUsize::new(0);
static LOST: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// Starts the log. If no thread can be had there is none, which is no reason to stop.
pub fn start(level: LevelFilter, format: Format) {
    let (sender, lines) = mpsc::channel::<String>();
    let _ = thread::Builder::new().name("log".into()).spawn(move || {
        privileges::drop_all();
        for line in lines {
            if io::stderr().write_all(line.as_bytes()).is_err() {
                LOST.fetch_add(1, Ordering::Relaxed);
            }
            BACKLOG.fetch_sub(line.len(), Ordering::Relaxed);
        }
    });
    let subscriber =
        tracing_subscriber::registry().with(Lines { sender, format }.with_filter(level));
    // The probes log through the `log` crate. Both fail only if a log has been started before.
    let _ = tracing::subscriber::set_global_default(subscriber);
    let _ = tracing_log::LogTracer::init();
}

/// Waits a moment for the lines that are not yet written.
pub fn flush(patience: Duration) {
    let deadline = Instant::now() + patience;
    while BACKLOG.load(Ordering::Relaxed) > 0 && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
}

pub(super) fn lost() -> u64 {
    LOST.load(Ordering::Relaxed)
}

struct Lines {
    sender: Sender<String>,
    format: Format,
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let line = line(event, self.format);
        let length = line.len();
        if BACKLOG.fetch_add(length, Ordering::Relaxed) > MAX_BACKLOG
            || self.sender.send(line).is_err()
        {
            BACKLOG.fetch_sub(length, Ordering::Relaxed);
            LOST.fetch_add(1, Ordering::Relaxed);
        }
    }
}

fn line(event: &Event<'_>, format: Format) -> String {
    let normalized = event.normalized_metadata();
    let metadata = normalized.as_ref().unwrap_or(event.metadata());
    let mut fields = Fields::default();
    event.record(&mut fields);
    let (time, level) = (
        format!("{:.3}", Timestamp::now()),
        metadata.level().as_str(),
    );
    if format == Format::Text {
        // Only a library's message can have more than one line.
        let mut line = format!("{time} {level:<5} {}", fields.message.replace('\n', " "));
        for (name, value) in fields.plain {
            let bare = value
                .as_str()
                .filter(|text| !text.is_empty() && !text.contains([' ', '"', '=']));
            let _ = write!(
                line,
                " {name}={}",
                bare.map_or_else(|| value.to_string(), str::to_owned)
            );
        }
        return line + "\n";
    }
    let head = [
        ("timestamp", time.as_str()),
        ("level", level),
        ("target", metadata.target()),
        ("message", &fields.message),
    ];
    let all = head
        .map(|(name, text)| (name, text.into()))
        .into_iter()
        .chain(fields.plain)
        .chain(fields.nested);
    let members: Vec<_> = all
        .map(|(name, value)| format!("\"{name}\":{value}"))
        .collect();
    format!("{{{}}}\n", members.join(","))
}

#[derive(Default)]
struct Fields {
    message: String,
    plain: Vec<(&'static str, Value)>,
    nested: Vec<(&'static str, Value)>,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, text: &str) {
        match (field.name(), field.name().strip_prefix("json.")) {
            ("message", _) => text.clone_into(&mut self.message),
            (_, Some(name)) => self
                .nested
                .push((name, serde_json::from_str(text).unwrap_or_default())),
            (name, _) if name.starts_with("log.") => {}
            (name, _) => self.plain.push((name, text.into())),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        if !field.name().starts_with("log.") {
            self.plain.push((field.name(), value.into()));
        }
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.plain.push((field.name(), value.into()));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.plain.push((field.name(), value.into()));
    }
}

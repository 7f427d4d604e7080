//! Findings in the forms that people and programs read: metrics, pages, logs and text.

pub mod connections;
pub mod episode;
pub mod http;
mod landing;
pub mod log;
mod metrics;
pub mod status;
pub mod text;
pub mod textfile;
pub mod traced;

/// As the commands print it.
pub fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("every key is a string") + "\n"
}

/// On one line, for a log or a stream.
pub fn json_line(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("every key is a string")
}

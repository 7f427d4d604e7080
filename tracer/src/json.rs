//! JSON for output. These panic only on a type that has no JSON form, whatever its value.

use serde::Serialize;

/// As the commands print it.
pub fn pretty(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("the type has a JSON form") + "\n"
}

/// On one line, for a log or a stream.
pub fn line(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the type has a JSON form")
}

//! Output as one-line facts. Each says one thing, so that no addition can make one untrue.

use regex_lite::Regex;
use scenarios::Metrics;
use serde_json::Value;

/// The fields and labels whose values come from a fixed set, which scripts compare with.
const ENUMERATED: &[&str] = &[
    "cause",
    "event",
    "io",
    "kind",
    "level",
    "outcome",
    "probe",
    "propagation",
    "reason",
    "result",
    "runtime",
    "schema",
    "state",
    "tool",
    "topic",
    "type",
    "via",
];

/// `SOURCE PATH TYPE` for each field, and `SOURCE PATH = WORD` for each enumerated value.
///
/// The path of the whole is `.`, and `[]` stands for an array's elements. Two things occur at many
/// depths, and start a path of their own: a holder, as `<KIND>`, and a workload, as `<workload>`.
pub fn json(source: &str, value: &Value) -> Vec<String> {
    let mut facts = Vec::new();
    describe("", value, &mut facts);
    facts
        .iter()
        .map(|fact| format!("{source} {fact}"))
        .collect()
}

fn describe(path: &str, value: &Value, facts: &mut Vec<String>) {
    let shown = if path.is_empty() { "." } else { path };
    facts.push(format!("{shown} {}", type_of(value)));
    let field = path.rsplit('.').next().unwrap_or_default();
    match value {
        Value::Array(elements) => {
            for element in elements {
                describe(&format!("{path}[]"), element, facts);
            }
        }
        Value::Object(members) => {
            let path = match value["kind"].as_str() {
                Some(kind) if members.contains_key("held_by") => format!("<{kind}>"),
                _ if field == "workload" => "<workload>".to_owned(),
                _ => path.to_owned(),
            };
            for (name, member) in members {
                describe(&format!("{path}.{name}"), member, facts);
            }
        }
        _ if !ENUMERATED.contains(&field) => {}
        Value::String(word) => facts.push(format!("{path} = {word}")),
        Value::Number(number) => facts.push(format!("{path} = {number}")),
        Value::Null | Value::Bool(_) => {}
    }
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(text) if is_time(text) => "time",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// RFC 3339 in UTC, with any number of decimals.
fn is_time(text: &str) -> bool {
    let shape = text.replace(|letter: char| letter.is_ascii_digit(), "0");
    shape.starts_with("0000-00-00T00:00:00") && shape.ends_with('Z')
}

/// `metric NAME TYPE`, `metric NAME label LABEL` and `metric NAME label LABEL = WORD`.
pub fn metrics(page: &str) -> Vec<String> {
    let types = page.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    let mut facts: Vec<_> = types.map(|typed| format!("metric {typed}")).collect();
    for sample in Metrics::parse(page.to_owned()).samples() {
        for (label, value) in &sample.labels {
            let fact = format!("metric {} label {label}", sample.name);
            if ENUMERATED.contains(&label.as_str()) && !value.is_empty() {
                facts.push(format!("{fact} = {value}"));
            }
            facts.push(fact);
        }
    }
    facts
}

/// `flag COMMAND FLAG` followed by `switch` or `value`, `env VARIABLE` and `default VALUE`.
pub fn flags(command: &str, help: &str) -> Vec<String> {
    let heading = Regex::new(r"(?m)^ {2,6}(?:(-\w), )?(--[\w.-]+)( <)?").unwrap();
    let note = Regex::new(r"\[(env|default):\s+([^\s=\]]+)=?\]").unwrap();
    let mut facts = Vec::new();
    // A flag's notes are anywhere between its heading and the next.
    let descriptions = heading.split(help).skip(1);
    for (found, description) in heading.captures_iter(help).zip(descriptions) {
        let takes = found.get(3).map_or("switch", |_| "value");
        for name in [found.get(1), found.get(2)].into_iter().flatten() {
            facts.push(format!("flag {command} {} {takes}", name.as_str()));
        }
        for note in note.captures_iter(description) {
            let (flag, what, value) = (&found[2], &note[1], &note[2]);
            facts.push(format!("flag {command} {flag} {what} {value}"));
        }
    }
    facts
}

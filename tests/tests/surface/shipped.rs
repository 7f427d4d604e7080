//! The names in the files that are shipped beside the binary.

use serde_json::Value;

use crate::seen::Seen;

const ALERTS: &str = include_str!("../../../dashboards/alerts.yaml");
const CHART_ALERTS: &str = include_str!("../../../deploy/helm/busymount/files/alerts.yaml");
const VALUES: &str = include_str!("../../../deploy/helm/busymount/values.yaml");
const SCHEMA: &str = include_str!("../../../deploy/helm/busymount/values.schema.json");

#[test]
fn alerts_and_chart_values() {
    let mut seen = Seen::default();
    for (file, rules) in [("rules", ALERTS), ("chart", CHART_ALERTS)] {
        for line in rules.lines() {
            if let Some(name) = line.trim().strip_prefix("- alert: ") {
                seen.add(format!("alert {file} {name}"));
            }
        }
    }
    defaults(&mut seen);
    let schema = serde_json::from_str(SCHEMA).unwrap();
    accepted("", &schema, &schema, &mut seen);

    seen.expect(&[include_str!("pinned/shipped.txt")]);
}

/// `chart PATH default VALUE` for each key of `values.yaml` that has a value on its line.
fn defaults(seen: &mut Seen) {
    let mut path = Vec::new();
    for line in VALUES.lines() {
        let text = line.trim_start();
        if let Some((key, value)) = text
            .split_once(':')
            .filter(|_| !text.starts_with(['#', '-']))
        {
            path.truncate((line.len() - text.len()) / 2);
            path.push(key);
            let value = value.split(" #").next().unwrap_or_default().trim();
            if !value.is_empty() {
                seen.add(format!("chart .{} default {value}", path.join(".")));
            }
        }
    }
}

/// `chart PATH TYPE` and `chart PATH = WORD` for what the schema allows. Helm refuses the rest.
fn accepted(path: &str, schema: &Value, root: &Value, seen: &mut Seen) {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let property = match property["$ref"].as_str() {
            Some(reference) => root.pointer(reference.trim_start_matches('#')).unwrap(),
            None => property,
        };
        let path = format!("{path}.{name}");
        for kind in words(&property["type"]) {
            seen.add(format!("chart {path} {kind}"));
        }
        for word in words(&property["enum"]) {
            seen.add(format!("chart {path} = {word}"));
        }
        accepted(&path, property, root, seen);
    }
}

/// One string, or an array of them.
fn words(value: &Value) -> impl Iterator<Item = &str> {
    let all = value.as_array().into_iter().flatten().chain([value]);
    all.filter_map(Value::as_str)
}

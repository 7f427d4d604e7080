//! What these scenarios look for in a report.

use scenarios::{Kind, Outcome, Report, Volume, busymount};
use serde_json::Value;

/// Asserts that the report names these workloads and no other. Each lists the fields that matter.
#[track_caller]
pub fn expect_workloads(report: &Report, expected: &[Value]) {
    let processes = report.holders_of_kind(Kind::Process);
    let named: Vec<_> = processes
        .iter()
        .map(|process| process.field("workload"))
        .collect();
    for fields in expected {
        assert!(
            named.iter().any(|one| has(one, fields)),
            "no {fields} in {report}"
        );
    }
    for one in named {
        assert!(
            expected.iter().any(|fields| has(one, fields)),
            "{one} is blamed in {report}"
        );
    }
    assert!(report.complete, "{report}");
}

/// Asserts who made the one attempt to remove the device.
#[track_caller]
pub fn expect_remover(report: &Report, fields: &Value) {
    assert_eq!(report.attempts(), [("multipath", "busy")]);
    let remover = &report.json["attempts"][0]["workload"];
    assert!(
        has(remover, fields),
        "expected an attempt by {fields} in {report}"
    );
}

/// The report as an operator reads it. A snapshot must have the same names.
#[track_caller]
pub fn text_report(volume: &Volume) -> Outcome {
    scenarios::expect_same_from_snapshot(volume, &scenarios::why(volume));
    let outcome = busymount(&["why", volume.name()]).expect_code(1);
    println!("{}", outcome.stdout);
    outcome
}

fn has(workload: &Value, fields: &Value) -> bool {
    let fields = fields.as_object().expect("fields come as an object");
    fields.iter().all(|(key, value)| workload[key] == *value)
}

//! The admission policy, in the real API server, against `lint`.

use std::collections::BTreeSet;

use regex_lite::Regex;
use scenarios::{eventually, sh, try_sh};
use serde_json::{Value, json};

use crate::stage::Stage;

const CASES: &str = "/checkout/tests/tests/cluster/cases.yaml";
const BINDING: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/busymount-agent";
const HOLDER: &str = "/apis/apps/v1/namespaces/monitoring/daemonsets/log-shipper";

fn names(pattern: &str, text: &str) -> BTreeSet<String> {
    let pattern = Regex::new(pattern).unwrap();
    pattern
        .captures_iter(text)
        .map(|found| found[1].to_owned())
        .collect()
}

#[test]
fn the_policy_and_lint_object_to_the_same_cases_and_what_runs_keeps_running() {
    let stage = Stage::set();
    let cases = sh(format!("cat {CASES}"));
    let (bad, good) = (
        names("name: (bad-[a-z-]+)", &cases),
        names("name: (good-[a-z-]+)", &cases),
    );
    let create = || {
        try_sh(format!(
            "kubectl create --dry-run=server --validate=false -o name -f {CASES}"
        ))
    };
    let objected_to = |text| names("([a-z-]+), container [a-z, ]+: a hostPath mount", text);

    let linted = try_sh(format!("kubectl-busymount lint {CASES} -o json")).expect_code(1);
    let linted: Value = serde_json::from_str(&linted.stdout).unwrap();
    let linted = linted["findings"].as_array().unwrap().iter();
    assert_eq!(
        linted
            .map(|it| it["name"].as_str().unwrap().to_owned())
            .collect::<BTreeSet<_>>(),
        bad
    );

    let warned = create().expect_success();
    assert_eq!(objected_to(&warned.stderr), bad);

    let holder = stage.start_holder();
    stage.patch(BINDING, &json!({"spec": {"validationActions": ["Deny"]}}));
    eventually("the policy to deny", || create().code != 0);
    let denied = create();
    assert_eq!(objected_to(&denied.stderr), bad);
    assert_eq!(names("/(.+)", &denied.stdout), good);

    stage.patch(HOLDER, &json!({"metadata": {"labels": {"team": "logs"}}}));
    stage.delete(&holder);
    let holder = stage.ready_pod("log-shipper-");
    try_sh("kubectl set image -n monitoring daemonset/log-shipper ship=newer")
        .expect_failure()
        .expect_text("HostToContainer");
    let debug = json!([{"op": "add", "path": "/spec/ephemeralContainers", "value": [
        {"name": "debug", "image": "i", "volumeMounts": [{"name": "host", "mountPath": "/host"}]},
    ]}]);
    try_sh(format!(
        "kubectl patch pod -n monitoring {} --subresource ephemeralcontainers --type json -p '{debug}'",
        holder.name
    ))
    .expect_failure()
    .expect_text("container debug: a hostPath mount");

    stage.patch(BINDING, &json!({"spec": {"validationActions": ["Warn"]}}));
    stage.stop_holder();
    stage.kubectl("apply --dry-run=server -f /checkout/deploy/kubernetes/roles.yaml -f /checkout/deploy/kubernetes/admission-policy.yaml");
}

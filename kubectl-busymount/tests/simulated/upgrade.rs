//! Agents of the first release, whose answers in `first-release/` were saved from a real node.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::cluster::{self, add_claim, blocked, in_use};
use crate::expect;
use crate::release::start_pod;
use crate::server::{Answer, Server};

const CHECK: &str = include_str!("first-release/check.json");
const HISTORY: &str = include_str!("first-release/history.json");

/// Node 0 has the old agent, and `prod/orders` is blocked there although no object says so, as
/// after a forced detach. `check` is what that agent's own check prints.
fn halfway(check: &'static str, alone: String) -> Arc<Server> {
    let mut objects = cluster::with_nodes(2);
    add_claim(&mut objects, "orders");
    objects.get_mut("persistentvolumes").unwrap()[0]["spec"]["csi"] =
        json!({"driver": "block.csi.example.com", "volumeHandle": "lun-mpath003"});
    let report = serde_json::from_str::<Value>(CHECK).unwrap()[0].to_string();
    Server::start(objects, move |pod, asked| {
        let has = |words| asked.contains(words);
        match pod {
            "agent-1" if has("volumes") => Answer::Line(in_use([])),
            "agent-1" => Answer::Line(blocked(1, [])),
            "release" => Answer::Exit(0, "Removed 1 copy\n".into(), ""),
            _ if has("\"ask\"") => Answer::Refused,
            _ if has("check --all") => {
                Answer::Exit(2, String::new(), "error: unexpected argument '--all' found")
            }
            _ if has("snapshot") => Answer::Exit(
                2,
                String::new(),
                "error: unrecognized subcommand 'snapshot'",
            ),
            _ if has("/nonexistent") => Answer::Exit(1, alone.clone(), ""),
            _ if has("check") => Answer::Exit((check != "[]").into(), check.into(), ""),
            _ if has("history") => Answer::Exit(0, HISTORY.into(), ""),
            _ if has("-- pv/pv-orders") => Answer::Exit(1, report.clone(), ""),
            _ => Answer::Exit(
                2,
                String::new(),
                "busymount: no block device or volume is called \"x\"",
            ),
        }
    })
}

#[test]
fn an_old_agent_is_asked_by_exec_and_a_newer_image_releases() {
    let server = halfway(CHECK, CHECK.replace("blocked", "leaked"));
    *server.controller.lock().unwrap() = start_pod;

    let check = server.run("check", 1);
    expect(
        &check,
        "node-0  blocked  1      0        0       prod/orders",
    );
    expect(&check, "node-0: its agent is old");
    let why = server.run("why pvc/orders", 1);
    expect(&why, "Node      node-0");
    expect(&why, "kubectl busymount release pvc/orders -n prod --apply");
    assert!(!why.contains("inferred"), "{why}");
    expect(
        &server.run("history --node node-0", 0),
        "has been blocked for 24 seconds",
    );
    expect(
        &server.run("snapshot pv/pv-orders", 2),
        "too old to take a snapshot",
    );
    expect(&server.run("release pvc/orders", 0), "too old to plan");

    expect(
        &server.run("release pvc/orders --apply", 0),
        "Removed 1 copy",
    );
    expect(&server.logged("POST jobs")[0], "busymount:next");
    assert!(!server.logged("busymount release")[0].contains("--agent.container"));

    server
        .objects
        .lock()
        .unwrap()
        .get_mut("daemonsets")
        .unwrap()[0]["spec"]["template"]["spec"]["containers"][1]["image"] =
        json!("busymount:running");
    expect(&server.run("release pvc/orders --apply", 2), "--image");
}

#[test]
fn a_risk_that_an_old_agent_has_yet_to_count_fails_preflight() {
    halfway("[]", CHECK.replace("blocked", "at_risk")).run("preflight node-0", 1);
}

#[test]
fn a_viewer_is_told_why_an_old_agent_cannot_be_asked() {
    let server = halfway(CHECK, String::new());
    server.forbidden.lock().unwrap().push("/exec");

    expect(
        &server.run("check", 2),
        "takes the right to exec, which the operator role has. Upgrade it",
    );
    expect(&server.run("why pvc/orders", 2), "Cannot tell");
    server.run("release pvc/orders --apply", 2);
}

//! The reports are those of real guests, read from their JSON as a command reads the agent's.

use serde_json::{Value, json};

use super::*;
use crate::text::Terminal;
use crate::{Detail, State, diagnose, snapshot_file};

const SAVED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/snapshots");

#[expect(clippy::disallowed_methods, reason = "the fixtures are files")]
fn saved(name: &str) -> Report {
    let file = std::fs::read(format!("{SAVED}/{name}.snapshot.json")).unwrap();
    let snapshot = snapshot_file::read(&file).unwrap();
    let report = diagnose(&snapshot, snapshot.subjects[0], Detail::Grouped).unwrap();
    serde_json::from_value(json!(report)).unwrap()
}

fn renamed(report: &Report, name: &str) -> Report {
    let json = json!(report).to_string().replace(&**report.name(), name);
    serde_json::from_str(&json).unwrap()
}

/// Volumes that have leaked into every pod. Pod N has the node's root at `/hostM`, of `mounts`.
fn leaked(volumes: usize, pods: usize, mounts: usize) -> Vec<Report> {
    let mut report = json!(saved("private_copy"));
    let copy = report["holders"][0]["held_by"][0].take();
    let copies = (0..pods).map(|pod| {
        let mut copy = copy.clone();
        copy["path"] = json!("/host/var/lib/kubelet/plugins/kubernetes.io/csi/pv/a/globalmount");
        copy["carrier"] = json!({"source": "/", "destination": format!("/host{}", pod % mounts), "propagation": "rprivate"});
        copy["held_by"][0]["held_by"][0]["workload"] = json!({"namespace": "monitoring", "pod": format!("agent-{pod}"), "container": "agent"});
        copy
    });
    report["holders"][0]["held_by"] = copies.collect::<Value>();
    let report = serde_json::from_value(report).unwrap();
    (0..volumes)
        .map(|it| renamed(&report, &format!("map{it}")))
        .collect()
}

fn shown(reports: &[Report], context: &Context) -> String {
    let terminal = Terminal {
        width: Some(80),
        shorten: true,
        colour: false,
    };
    let mut culprits = Culprits::default();
    let blames: Vec<_> = reports.iter().map(|it| culprits.blame(it)).collect();
    let reports: Vec<_> = reports.iter().zip(&blames).collect();
    terminal.show(&summary(&reports, &culprits, context).join("\n"))
}

fn commands(text: &str) -> Vec<&str> {
    text.lines()
        .filter_map(|it| it.strip_prefix("            "))
        .filter(|it| !it.starts_with(' '))
        .collect()
}

#[test]
fn a_crowd_is_summed_up_in_a_hundred_lines_with_one_cure() {
    for mounts in [1, 3, 50] {
        let text = shown(&leaked(250, 50, mounts), &Context::default());
        assert!(text.lines().count() <= 100, "{text}");
        assert!(text.lines().all(|it| it.chars().count() <= 80), "{text}");
        assert!(text.contains("and 230 more volumes"), "{text}");
        assert_eq!(
            commands(&text),
            ["busymount release --all", "busymount release --all --apply"]
        );
    }
}

#[test]
fn a_count_of_holders_that_are_cut_is_the_least_that_there_are() {
    let mut reports = leaked(4, 50, 1);
    let text = shown(&reports, &Context::default());
    assert!(text.contains("and 40 more holders"), "{text}");

    reports[0].holders[0].omitted = 450;
    let text = shown(&reports, &Context::default());
    assert!(text.contains("and at least 40 more holders"), "{text}");
}

#[test]
fn each_fix_is_with_the_workloads_that_it_is_for() {
    let text = shown(&leaked(11, 3, 2), &Context::default());
    let groups = text.split("\n\n").filter(|it| it.starts_with("Cause"));
    let words = ["agent-0", "agent-1", "agent-2", "/host0", "/host1"];
    let found: Vec<_> = groups
        .map(|group| words.map(|it| group.contains(it)))
        .collect();
    assert_eq!(
        found,
        [
            [true, false, true, true, false],
            [false, true, false, false, true]
        ],
        "{text}"
    );
}

#[test]
fn a_release_is_advised_for_exactly_the_volumes_that_it_would_free() {
    let mut reports = leaked(4, 1, 1);
    let context = |has_unreported| Context {
        has_unreported,
        settings: " --socket=/a",
        ..Context::default()
    };
    let by_name = "busymount release map0 map1 map2 map3 --apply --socket=/a";
    assert_eq!(commands(&shown(&reports, &context(true)))[1], by_name);

    let mut open = renamed(&saved("raw_open"), "open");
    open.state = State::Blocked;
    let steps = open.advice.iter().flat_map(|it| it.commands.clone());
    let steps: Vec<_> = steps.collect();
    reports.push(open);
    let text = shown(&reports, &context(false));
    assert_eq!(commands(&text)[..steps.len()], steps, "{text}");
    assert_eq!(commands(&text).last(), Some(&by_name), "{text}");
}

#[test]
fn the_odd_one_out_is_seen_in_a_crowd() {
    let reports = [
        leaked(250, 50, 50),
        vec![saved("unresponsive"), saved("lazy_unmount")],
    ]
    .concat();
    let text = shown(&reports, &Context::default());
    let table = text.split("\n\n").next().unwrap();
    assert!(
        table.contains("unresponsive") && table.contains("lazy_unmount"),
        "{text}"
    );
    assert!(
        text.contains("Fault ") && text.contains("Cause     lazy_unmount"),
        "{text}"
    );
    assert!(text.lines().count() <= 120, "{text}");
}

#[test]
fn any_report_has_a_row_and_the_commands_of_its_own_advice() {
    for entry in std::fs::read_dir(SAVED).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let Some(report) = name.strip_suffix(".snapshot.json").map(saved) else {
            continue;
        };
        let text = shown(std::slice::from_ref(&report), &Context::default());
        let row = text.lines().nth(1).unwrap();
        assert!(
            row.split("  ").filter(|it| !it.is_empty()).count() == 5,
            "{text}"
        );
        let own: Vec<_> = report.advice.iter().flat_map(|it| &it.commands).collect();
        let shown = commands(&text);
        assert_eq!(shown, own[..shown.len()], "{text}");
        assert_eq!(
            shown.len() < own.len(),
            text.contains("then take down"),
            "{text}"
        );
    }
}

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::{Value, json};

use crate::cluster::{self, add, add_claim, blocked, node_of, running_pod};
use crate::expect;
use crate::server::{Answer, Server};

const NODES: usize = 1000;
const FULL_DRAIN: usize = 250;

/// Of each hundred nodes, one has no agent, one never answers, and two have had a full drain stick.
/// Each agent takes a second, as one does that must look twice. `--nocapture` shows the figures.
#[test]
fn a_preflight_of_a_thousand_nodes_takes_under_a_minute_and_bounded_memory() {
    let claims = |node: usize| {
        (0..FULL_DRAIN)
            .filter(move |_| node % 50 == 7)
            .map(move |it| format!("{node}-{it}"))
    };
    let mut objects = cluster::with_nodes(NODES);
    objects.get_mut("pods").unwrap().retain(|pod| {
        let name = pod["metadata"]["name"].as_str().unwrap();
        !name.starts_with("agent") || node_of(name) % 100 != 1
    });
    let spec = json!({"containers": [{"name": "app", "args": ["x".repeat(4000)]}]});
    for node in 0..NODES {
        claims(node).for_each(|name| add_claim(&mut objects, &name));
        for pod in 0..28 {
            add(
                &mut objects,
                "pods",
                running_pod("prod", &format!("app-{node}-{pod}"), node, spec.clone()),
            );
        }
    }
    let server = Server::start(objects, move |pod, _| {
        thread::sleep(Duration::from_secs(1));
        match node_of(pod) {
            node if node % 100 == 2 => Answer::Never,
            node => Answer::Line(blocked(node, claims(node))),
        }
    });

    let (started, plugin) = (
        Instant::now(),
        server.plugin("preflight -o json").spawn().unwrap(),
    );
    let status = format!("/proc/{}/status", plugin.id());
    let peak = thread::spawn(move || {
        let read = || {
            thread::sleep(Duration::from_millis(20));
            let status = fs::read_to_string(&status).ok()?;
            status
                .split_once("VmHWM:")?
                .1
                .split_whitespace()
                .next()?
                .parse::<u64>()
                .ok()
        };
        std::iter::from_fn(read).max().unwrap() >> 10
    });
    let output = plugin.wait_with_output().unwrap();
    let (took, mebibytes) = (started.elapsed(), peak.join().unwrap());

    println!("{NODES} nodes: {took:.1?}, {mebibytes} MiB");
    assert!(
        took < Duration::from_mins(1) && mebibytes < 96,
        "{took:?}, {mebibytes} MiB"
    );
    assert!((32..=64).contains(&server.most_streams.load(Ordering::SeqCst)));
    assert_eq!(output.status.code(), Some(1));
    expect(&String::from_utf8_lossy(&output.stderr), " of 1000 nodes");
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
    let nodes = answer["nodes"].as_array().unwrap();
    let count = |path, value| {
        nodes
            .iter()
            .filter(|it| it.pointer(path) == Some(&json!(value)))
            .count()
    };
    assert_eq!(
        (
            count("/error/reason", "no_agent"),
            count("/error/reason", "no_answer")
        ),
        (10, 10)
    );
    assert_eq!(
        (count("/state", "blocked"), count("/state", "latent")),
        (20, 960)
    );
    assert_eq!(
        (&nodes[0]["stuck"], &nodes[0]["findings"][0]["claim"]),
        (&json!(FULL_DRAIN), &json!("prod/107-0"))
    );
    let [manifest] = &answer["manifests"].as_array().unwrap()[..] else {
        panic!("one manifest is at fault");
    };
    assert_eq!(
        (&manifest["level"], &manifest["nodes"]),
        (&json!("holding"), &json!(NODES))
    );
}

#[test]
fn a_node_that_cannot_be_seen_whole_fails_the_check() {
    let server = Server::start(cluster::with_nodes(5), |pod, _| {
        Answer::Line(match node_of(pod) {
            0 => blocked(0, []),
            1 => json!({"check": {"findings": [], "culprits": [], "gaps": ["a list changed"]}}),
            2 => json!({"failed": "the agent is not tracing"}),
            3 => json!({"check": {"findings": [], "culprits": [], "gaps": ["\u{1b}[2J"]}}),
            _ => return Answer::Never,
        })
    });

    expect(
        &server.run("check node/node-0", 0),
        "Nothing is stuck or broken on 1 node",
    );
    expect(&server.run("check node-0 -o yaml", 0), "state: ok");
    let text = server.run("check --request-timeout 3", 2);
    expect(&text, "Cannot tell for 4 of 5 nodes");
    assert!(!text.contains('\u{1b}'));
    for (node, words) in [
        (1, "as a list changed"),
        (2, "not tracing"),
        (3, "upgrade this plugin"),
        (4, "raise --request-timeout"),
    ] {
        expect(
            &server.run(&format!("preflight node-{node} --request-timeout 3s"), 2),
            words,
        );
    }
}

#[test]
fn preflight_learns_kubelets_directory_from_a_drivers_pod() {
    let mut objects = cluster::with_nodes(1);
    let with = |path: &str| {
        let containers = [json!({"name": "c", "volumeMounts": [{"name": "v", "mountPath": "/m"}]})];
        json!({"containers": containers, "volumes": [{"name": "v", "hostPath": {"path": path}}]})
    };
    for (name, path) in [
        ("backup", "/data"),
        ("logs", "/var/log"),
        ("registrar", "/data/k0s/plugins_registry/"),
    ] {
        add(
            &mut objects,
            "pods",
            running_pod("ops", name, 0, with(path)),
        );
    }
    let server = Server::start(objects, |_, _| Answer::Line(blocked(0, [])));

    let text = server.run("preflight", 0);

    expect(&text, "2 workloads will copy");
    expect(
        &text,
        "in Pod ops/backup, set mountPropagation: HostToContainer at /m (container c). Edit its manifest",
    );
    server.run("preflight --strict", 1);
}

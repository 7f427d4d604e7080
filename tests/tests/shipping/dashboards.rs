//! Runs every variable and query of the dashboards, as Grafana would.

use std::fs;

use regex_lite::Regex;
use scenarios::{Agent, Volume};
use serde_json::Value;

use crate::{
    filesystems::Filesystems,
    monitoring::{NODE_EXPORTER, Prometheus, Series},
};

const SECONDS: &str = r"\d{1,3}(\.\d+)?";
const DASHBOARDS: [&str; 2] = ["fleet", "node"];

/// The node has one blocked, one leaked and one at-risk device, and `filesystems`. `backup.service`
/// has copies of them all.
pub fn expect_every_query(
    prometheus: &Prometheus,
    blocked: &Volume,
    leaked: &Volume,
    filesystems: &Filesystems,
) {
    for name in DASHBOARDS {
        let (panels, variables) = open(prometheus, name);
        for panel in &panels {
            let title = panel["title"].as_str().unwrap();
            let expected = filesystem_rows(title, filesystems)
                .unwrap_or_else(|| device_rows(title, blocked, leaked));
            expect_rows(prometheus, panel, &variables, &expected);
        }
    }
}

/// `freed` was blocked, and no longer has a series.
pub fn expect_past_incident(prometheus: &Prometheus, freed: &Volume) {
    for name in DASHBOARDS {
        let (panels, variables) = open(prometheus, name);
        let panel = panels.iter().find(|panel| panel["title"] == "Incidents");
        expect_rows(prometheus, panel.unwrap(), &variables, &incident(freed));
    }
}

fn open(prometheus: &Prometheus, name: &str) -> (Vec<Value>, Variables) {
    let text = fs::read_to_string(format!("/checkout/dashboards/{name}.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&text).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().clone();
    (panels, Variables::resolve(prometheus, &dashboard))
}

/// Each line of `expected` is the pattern of a row that the panel must show.
fn expect_rows(prometheus: &Prometheus, panel: &Value, variables: &Variables, expected: &str) {
    let title = &panel["title"];
    let mut rows = Vec::new();
    for target in panel["targets"].as_array().unwrap() {
        let query = variables.fill(target["expr"].as_str().unwrap());
        let found = prometheus.query(&query);
        assert!(!found.is_empty(), "{title}: nothing for {query}");
        rows.extend(found.iter().map(|series| row(panel, target, series)));
    }
    println!("{title}: {rows:?}");
    for expected in expected.lines().map(str::trim) {
        let pattern = Regex::new(&format!("^{expected}$")).unwrap();
        let found = rows.iter().any(|row| pattern.is_match(row));
        assert!(found, "{title}: no {expected:?} in {rows:#?}");
    }
}

fn incident(device: &Volume) -> String {
    let node = Agent::ADDRESS;
    format!(r"\d{{13}} {node} {device} - {SECONDS} backup.service private_copy -")
}

fn filesystem_rows(title: &str, filesystems: &Filesystems) -> Option<String> {
    let (node, pod, user) = (Agent::ADDRESS, Filesystems::POD, Filesystems::USER);
    let (busy, dead) = (&filesystems.busy, &filesystems.dead.filesystem);
    let leaked = &filesystems.leaked.filesystem;
    Some(match title {
        "Blocked unmounts" | "Leaked filesystems" | "Faults now" => "1".to_owned(),
        "Stuck filesystems" => format!(
            r"{node} {busy} ext4 blocked {SECONDS} {user} .* {pod}
              {node} {leaked} fuse\S* leaked {SECONDS} backup.service private_copy pvc-leaked pvc-leaked-handle - - -"
        ),
        "Faults" => format!(r"{node} disconnected - {dead} fuse\S* pvc-dead 1"),
        "Filesystems in trouble, and faults" => "blocked 1\nleaked 1\ndisconnected 1".to_owned(),
        "Failed unmounts per stuck filesystem" => format!("ext4 {busy} 2"),
        _ => return None,
    })
}

fn device_rows(title: &str, blocked: &Volume, leaked: &Volume) -> String {
    let (node, handle, wwid) = (Agent::ADDRESS, blocked.handle(), blocked.wwid());
    let (driver, disk) = (Volume::DRIVER, blocked.sysfs_name());
    let (some, seconds) = (r"0?\.?0*[1-9][0-9.]*", SECONDS);
    match title {
        "Blocked devices" | "Leaked devices" | "Volumes at risk" | "Nodes watched" | "Agent" => {
            "1".to_owned()
        }
        "Nodes not watched" => "0".to_owned(),
        "Stuck now" => format!(
            "{node} {blocked} blocked {seconds} backup.service - private_copy - {handle}
             {node} {leaked} leaked {seconds} backup.service - private_copy - .*"
        ),
        "Workloads to fix first" | "Workloads that put volumes at risk" => {
            "backup.service 2".to_owned()
        }
        "Nodes whose drain would stick" => ["blocked", "leaked", "at_risk", "unmount_blocked"]
            .map(|state| format!("{node} {state} 1"))
            .join("\n"),
        "What to fix" => r"backup.service - \w+ 1".to_owned(),
        "Incidents" => format!("{}\n{}", incident(blocked), incident(leaked)),
        "Devices in trouble" | "Devices" => "blocked 1\nleaked 1\nat_risk 1".to_owned(),
        "Failed removals" => format!("multipath {some}"),
        "Fullest mount namespaces" => format!(r"{node} 0\.00\d+"),
        "Last census" => seconds.to_owned(),
        "Stuck devices" => format!(
            "{blocked} blocked {seconds} - {driver} {handle} {wwid} {node}\n{leaked} leaked .*"
        ),
        "Holders" => format!("{blocked} private_copy backup.service - - sleep 1"),
        "Removals" => format!("all {some}\nfailed: multipath {some}"),
        "Failed removals per stuck device" => format!("{blocked} 1\n{leaked} 0"),
        "Unmounts and new namespaces" => {
            format!("unmounts {some}\nfailed unmounts {some}\nnew namespaces {some}")
        }
        "Throughput of stuck devices" => format!("{blocked} written .+\n{leaked} read .+"),
        "I/O in flight on stuck devices" => format!(r"{blocked} \d+"),
        "Busiest disks" => format!("vda {some}\n{disk} .+"),
        "Mounts in the largest namespace" => format!("mounts {some}\nfs.mount-max 100000"),
        "Events lost" => "lost 0".to_owned(),
        "Census time" => format!("census {some}"),
        "Probes" => "do_umount 1\nflush_command 1".to_owned(),
        _ => panic!("say what the panel {title:?} should show"),
    }
}

/// A series as its panel shows it: a table's cells in order, or a legend and a value.
fn row(panel: &Value, target: &Value, series: &Series) -> String {
    let value = series.value().to_string();
    if let Some(columns) = panel["transformations"][0]["options"]["indexByName"].as_object() {
        let stray = series.labels.keys().find(|key| !columns.contains_key(*key));
        assert_eq!(stray, None, "{} has no column for it", panel["title"]);
        let mut columns: Vec<_> = columns.iter().collect();
        columns.sort_by_key(|(_, position)| position.as_u64());
        let cells = columns.iter().map(|(name, _)| match name.as_str() {
            "Value" => value.as_str(),
            label => series.labels.get(label).map_or("-", String::as_str),
        });
        return cells.collect::<Vec<_>>().join(" ");
    }
    let mut legend = target["legendFormat"].as_str().unwrap_or("").to_owned();
    for (label, text) in &series.labels {
        legend = legend.replace(&format!("{{{{{label}}}}}"), text);
    }
    format!("{legend} {value}").trim_start().to_owned()
}

struct Variables(Vec<(String, String)>);

impl Variables {
    fn resolve(prometheus: &Prometheus, dashboard: &Value) -> Self {
        let built_in = [("__range", "1h"), ("__rate_interval", "10m")];
        let mut variables = Self(built_in.map(|(a, b)| (a.to_owned(), b.to_owned())).into());
        let all = dashboard["templating"]["list"].as_array().unwrap();
        for variable in all.iter().filter(|variable| variable["type"] == "query") {
            let name = variable["name"].as_str().unwrap();
            let expected = match name {
                "node" => Agent::ADDRESS,
                "host" => "127.0.0.1",
                "exporter" => NODE_EXPORTER,
                _ => panic!("say what the variable {name} should offer"),
            };
            assert_eq!(variables.choices(prometheus, variable), [expected]);
            let value = variable["allValue"].as_str().unwrap_or(expected);
            variables.0.push((name.to_owned(), value.to_owned()));
        }
        variables
    }

    fn choices(&self, prometheus: &Prometheus, variable: &Value) -> Vec<String> {
        let query = self.fill(variable["query"].as_str().unwrap());
        let (function, arguments) = query.strip_suffix(')').unwrap().split_once('(').unwrap();
        let texts: Vec<_> = match function {
            "label_values" => {
                let (selector, label) = arguments.rsplit_once(", ").unwrap();
                let found = prometheus.query(selector).into_iter();
                found.map(|series| series.labels[label].clone()).collect()
            }
            "query_result" => {
                let found = prometheus.query(arguments).into_iter();
                let pair = |(label, text)| format!("{label}={text:?},");
                found
                    .map(|series| series.labels.into_iter().map(pair).collect())
                    .collect()
            }
            _ => panic!("unknown function in {query}"),
        };
        let filter = variable["regex"].as_str().unwrap_or("(.*)");
        let filter = Regex::new(filter.trim_matches('/')).unwrap();
        let kept = texts.iter().filter_map(|text| filter.captures(text));
        kept.map(|found| found[1].to_owned()).collect()
    }

    fn fill(&self, query: &str) -> String {
        self.0
            .iter()
            .fold(query.to_owned(), |query, (name, value)| {
                let query = query.replace(&format!("${{{name}}}"), value);
                query.replace(&format!("${name}"), value)
            })
    }
}

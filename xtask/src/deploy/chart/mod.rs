//! The Helm chart, the copies that it carries, and the plain manifest that is made from it.

mod extensions;
mod options;
mod upgrade;

use std::{collections::BTreeMap, fs, process::Command};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::host::{self, Run, checkout, conda, step};

const CHART: &str = "deploy/helm/busymount";

const EVERY_OPTION: &str = "--set=prometheus.podMonitor.enabled=true,prometheus.rule.enabled=true,\
    dashboards.enabled=true,networkPolicy.enabled=true,openshift.enabled=true,\
    release.enabled=true,release.privileged=true,release.automatic=true,kprobes.enabled=true,\
    roles.enabled=true,events.enabled=true,admissionPolicy.enabled=true";

const MADE_FROM: &str = "# Made from deploy/helm/busymount by `cargo xtask manifests`. It needs Kubernetes 1.30 or later.\n";

/// Each plain manifest's name, its first lines, and Helm's options for the rest.
const MANIFESTS: [(&str, &str, &[&str]); 3] = [
    (
        "busymount",
        NAMESPACE,
        &["--set=resourceQuota.enabled=true"],
    ),
    (
        "roles",
        "# For `kubectl busymount`. Put your own users or groups under `subjects`, and the agents' namespace\n\
         # under `namespace`.\n",
        &[
            "--show-only=templates/roles.yaml",
            "--set=roles.viewers[0].kind=Group,roles.viewers[0].name=busymount-viewers",
            "--set=roles.operators[0].kind=Group,roles.operators[0].name=busymount-operators",
        ],
    ),
    (
        "admission-policy",
        "# It warns. To refuse, put Deny in place of Warn.\n",
        &[
            "--show-only=templates/admissionpolicy.yaml",
            "--set=admissionPolicy.enabled=true",
        ],
    ),
];

const NAMESPACE: &str = "\
# No image is published: put the name of the one that you pushed under `image`.
apiVersion: v1
kind: Namespace
metadata:
  name: busymount
  labels:
    pod-security.kubernetes.io/enforce: privileged
";

pub fn generate() -> Result<()> {
    let mut files = generated()?.into_iter();
    files.try_for_each(|(path, text)| host::write(&checkout().join(path), text))
}

pub fn check() -> Result<()> {
    step("Checking the chart, and what is made from it");
    for (path, text) in generated()? {
        ensure!(
            fs::read_to_string(checkout().join(&path)).is_ok_and(|found| found == text),
            "{path} is out of date: run `cargo xtask manifests`"
        );
    }
    for options in [&[][..], &[EVERY_OPTION]] {
        let lint = ["lint", "--strict", CHART];
        helm()?.args(lint).args(options).read()?;
    }
    options::check()?;
    extensions::check()?;
    upgrade::check()
}

/// Each generated file's path, and what it should hold.
fn generated() -> Result<Vec<(String, String)>> {
    let mut files = Vec::new();
    // Helm reads no file outside a chart.
    for name in ["alerts.yaml", "fleet.json", "node.json"] {
        let text = fs::read_to_string(checkout().join("dashboards").join(name))?;
        files.push((format!("{CHART}/files/{name}"), text));
    }
    for (name, head, options) in MANIFESTS {
        let rendered = render(&[&["--kube-version=1.30.0"], options].concat())?;
        let of_helm = [
            "# Source:",
            "helm.sh/chart:",
            "app.kubernetes.io/managed-by:",
        ];
        let lines = rendered.split_inclusive('\n').filter(|line| {
            let line = line.trim();
            !line.is_empty() && !of_helm.iter().any(|start| line.starts_with(start))
        });
        let manifest = [MADE_FROM, head].into_iter().chain(lines).collect();
        files.push((format!("deploy/kubernetes/{name}.yaml"), manifest));
    }
    Ok(files)
}

fn render(options: &[&str]) -> Result<String> {
    helm()?
        .args(["template", "busymount", CHART, "--namespace=busymount"])
        .args(options)
        .read()
}

/// What `chart` makes of `values`, as one object with each manifest under `KIND/NAME`.
fn objects(chart: &str, values: &Value) -> Result<Value> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, values.to_string())?;
    let text = helm()?
        .args(["template", "busymount", chart, "--namespace=busymount"])
        .args(["--kube-version=1.34.0", "--values"])
        .arg(file.path())
        .read()?;
    let name = |object: &Value| {
        let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(Value::as_str);
        format!("{}/{}", kind.unwrap_or_default(), name.unwrap_or_default())
    };
    let all: Vec<Value> = serde_saphyr::from_multiple(&text)?;
    Ok(all.into_iter().map(|it| (name(&it), it)).collect())
}

/// Each scalar by its dotted path. An item of a list goes by its name if it has one.
fn flattened(value: &Value) -> BTreeMap<String, Value> {
    let name = |(index, item): (usize, &Value)| {
        let name = item["name"].as_str().or(item["alert"].as_str());
        name.map_or(index.to_string(), str::to_owned)
    };
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(key, it)| (key.clone(), it)).collect(),
        Value::Array(items) => items.iter().enumerate().map(name).zip(items).collect(),
        scalar => return [(String::new(), scalar.clone())].into(),
    };
    let below = |(key, child): (String, &Value)| {
        let leaves = flattened(child).into_iter();
        leaves.map(move |(path, leaf)| (format!(".{key}{path}"), leaf))
    };
    children.into_iter().flat_map(below).collect()
}

fn helm() -> Result<Command> {
    conda::tool("helm", "kubernetes-helm=4")
}

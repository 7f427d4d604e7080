//! Values that were written for the first release's chart still give what they gave.

use std::{collections::BTreeSet, process::Command};

use anyhow::{Result, ensure};
use regex_lite::Regex;
use serde_json::{Value, json};

use super::{CHART, flattened, objects};
use crate::host::{self, Run, checkout};

const FIRST_RELEASE: &str = "tests/tests/shipping/first-release-chart.tgz";

/// The fields that may differ. docs/upgrading.md tells users of each.
const CHANGES: [&str; 9] = [
    r"labels\.(helm\.sh/chart|app\.kubernetes\.io/version)$",
    // arm64 nodes.
    r"spec\.nodeSelector\.kubernetes\.io/arch$",
    r"spec\.affinity\.nodeAffinity\.required",
    // The state directory.
    r"\.(volumes|volumeMounts)\.state\.",
    r"^\.SecurityContextConstraints/.*\.(volumes\.1|allowHostDirVolumePlugin)$",
    r"\.env\.BUSYMOUNT_REPORTS_PORT\.",
    // Newer alerts, and better rules and panels.
    r"\.rules\.Busymount(UnmountBlocked|FilesystemLeaked|VolumeFault)\.",
    r"\.rules\.\w+\.(expr|keep_firing_for|annotations\.\w+)$",
    r"^\.ConfigMap/.*\.data\.busymount-(fleet|node)\.json$",
];

pub fn check() -> Result<()> {
    // `helm upgrade --reuse-values` gives the new templates the old chart's defaults.
    let scratch = tempfile::tempdir()?;
    let reused = scratch.path().join("busymount");
    host::copy_below(&checkout().join(CHART), &reused)?;
    Command::new("tar")
        .args(["--extract", "busymount/values.yaml", "--file"])
        .arg(checkout().join(FIRST_RELEASE))
        .current_dir(&scratch)
        .run()?;

    let may_change = Regex::new(&CHANGES.join("|"))?;
    for values in [json!({"image": {"tag": "1"}}), every_old_value()] {
        let before = flattened(&objects(FIRST_RELEASE, &values)?);
        for chart in [CHART, &reused.to_string_lossy()] {
            let after = flattened(&objects(chart, &values)?);
            let paths = before.keys().chain(after.keys());
            let changed: BTreeSet<_> = paths
                .filter(|&path| before.get(path) != after.get(path) && !may_change.is_match(path))
                .collect();
            ensure!(
                changed.is_empty(),
                "with {values}, {chart} changes {changed:#?}"
            );
        }
    }
    Ok(())
}

fn every_old_value() -> Value {
    json!({
        "image": {"repository": "storage/busymount", "digest": format!("sha256:{:064}", 0), "pullPolicy": "Always"},
        "imagePullSecrets": [{"name": "pull"}],
        "global": {"imageRegistry": "mirror"},
        "nameOverride": "tracer",
        "fullnameOverride": "mounts",
        "commonLabels": {"team": "storage"},
        "podLabels": {"tier": "node"},
        "podAnnotations": {"note": "a: b"},
        "port": 10119,
        "extraArgs": ["--leak.grace=1m"],
        "release": {"enabled": true},
        "kprobes": {"enabled": true},
        "unlimitedLockedMemory": {"enabled": false},
        "seccompProfile": {"type": "Unconfined"},
        "resources": {"limits": {"memory": "256Mi"}},
        "priorityClassName": "own",
        "nodeSelector": {"disk": "san"},
        "tolerations": [{"key": "storage", "operator": "Exists"}],
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]}},
        "updateStrategy": {"rollingUpdate": {"maxUnavailable": 1}},
        "prometheus": {
            "podMonitor": {
                "enabled": true,
                "additionalLabels": {"release": "stack"},
                "interval": "15s",
                "relabelings": [{"targetLabel": "site", "replacement": "a"}],
            },
            "rule": {
                "enabled": true,
                "additionalLabels": {"release": "stack"},
                "disabled": ["BusymountMountStorm"],
                "alertLabels": {"team": "storage"},
                "runbookBaseUrl": "/runbooks/",
            },
        },
        "dashboards": {"enabled": true, "labels": {"folder": "nodes"}, "annotations": {"folder": "Nodes"}},
        "networkPolicy": {"enabled": true, "from": [{"podSelector": {"matchLabels": {"app": "prometheus"}}}]},
        "openshift": {"enabled": true},
    })
}

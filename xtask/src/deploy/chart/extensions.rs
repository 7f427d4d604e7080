//! The values that most charts take, and `webConfig`: each reaches the field that it is for.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{CHART, flattened, objects};

const POD: &str = ".DaemonSet/busymount.spec.template.spec";
const AGENT: &str = ".DaemonSet/busymount.spec.template.spec.containers.busymount";
const ENDPOINT: &str = ".PodMonitor/busymount.spec.podMetricsEndpoints.0";
const ALERTS: &str = ".PrometheusRule/busymount.spec.groups.busymount.devices.rules";
const SCC: &str = ".SecurityContextConstraints/busymount-busymount";

pub fn check() -> Result<()> {
    the_pod_takes_more()?;
    monitoring_takes_more()?;
    the_probes_get_past_the_web_config()?;
    mistakes_are_refused()
}

/// Takes paths, in two parts, and their values. `null` is for what must be absent.
fn expect(values: &Value, expected: &[(&str, &str, Value)]) -> Result<()> {
    let fields = flattened(&objects(CHART, values)?);
    for (start, end, value) in expected {
        let found = fields
            .get(&format!("{start}.{end}"))
            .unwrap_or(&Value::Null);
        ensure!(
            found == value,
            "with {values}, {start}.{end} should be {value}, and is {found}"
        );
    }
    Ok(())
}

fn the_pod_takes_more() -> Result<()> {
    let from_node = json!({"fieldRef": {"fieldPath": "spec.nodeName"}});
    let as_list = json!([
        {"name": "A", "value": 1_000_000},
        {"name": "B", "value": "a: {{ b }}\n"},
        {"name": "C", "valueFrom": from_node},
        {"name": "D", "value": false},
    ]);
    let as_map =
        json!({"A": 1_000_000, "B": "a: {{ b }}\n", "C": {"valueFrom": from_node}, "D": false});
    for env in [as_list, as_map] {
        expect(
            &json!({"env": env}),
            &[
                (AGENT, "env.A.value", json!("1000000")),
                (AGENT, "env.B.value", json!("a: {{ b }}\n")),
                (
                    AGENT,
                    "env.C.valueFrom.fieldRef.fieldPath",
                    json!("spec.nodeName"),
                ),
                (AGENT, "env.D.value", json!("false")),
                (AGENT, "env.BUSYMOUNT_REPORTS_PORT.value", json!("10117")),
            ],
        )?;
    }
    let values = json!({
        "envFrom": [{"configMapRef": {"name": "settings"}}],
        "extraContainers": [{"name": "proxy", "image": "proxy:1"}],
        "extraInitContainers": [{"name": "first", "image": "first:1"}],
        "extraVolumes": [{"name": "notes", "configMap": {"name": "notes"}}, {"name": "root", "hostPath": {"path": "/"}},
            {"name": "runtime", "hostPath": {"path": "/run/containerd/containerd.sock", "type": "Socket"}}],
        "extraVolumeMounts": [{"name": "root", "mountPath": "/host", "mountPropagation": "HostToContainer"},
            {"name": "runtime", "mountPath": "/runtime"}],
        "serviceAccount": {"create": false, "name": "own"},
        "state": {"enabled": false},
        "openshift": {"enabled": true},
    });
    expect(
        &values,
        &[
            (AGENT, "envFrom.0.configMapRef.name", json!("settings")),
            (AGENT, "volumeMounts.root.mountPath", json!("/host")),
            (POD, "containers.proxy.image", json!("proxy:1")),
            (POD, "initContainers.first.image", json!("first:1")),
            (POD, "volumes.notes.configMap.name", json!("notes")),
            (POD, "serviceAccountName", json!("own")),
            (".ServiceAccount/own", "kind", Value::Null),
            (".ServiceAccount/busymount", "kind", Value::Null),
            (SCC, "users.0", json!("system:serviceaccount:busymount:own")),
            (SCC, "volumes.1", json!("configMap")),
            (SCC, "allowHostDirVolumePlugin", json!(true)),
        ],
    )
}

fn monitoring_takes_more() -> Result<()> {
    let values = json!({
        "dashboards": {"enabled": true, "namespace": "grafana"},
        "prometheus": {
            "podMonitor": {
                "enabled": true,
                "namespace": "monitoring",
                "tlsConfig": {"serverName": "busymount"},
                "basicAuth": {"username": {"name": "scrape", "key": "user"}},
                "metricRelabelings": [{"action": "labeldrop", "regex": "holder_command"}],
            },
            "rule": {
                "enabled": true,
                "namespace": "rules",
                "alertLabels": {"severity": "info"},
                "alerts": {"BusymountFlushBlocked": {"for": "1h30m", "severity": "page"}},
            },
        },
    });
    expect(
        &values,
        &[
            (
                ".ConfigMap/busymount-fleet",
                "metadata.namespace",
                json!("grafana"),
            ),
            (
                ".PrometheusRule/busymount",
                "metadata.namespace",
                json!("rules"),
            ),
            (
                ".PodMonitor/busymount",
                "metadata.namespace",
                json!("monitoring"),
            ),
            (
                ".PodMonitor/busymount",
                "spec.namespaceSelector.matchNames.0",
                json!("busymount"),
            ),
            (ENDPOINT, "scheme", json!("https")),
            (ENDPOINT, "tlsConfig.serverName", json!("busymount")),
            (ENDPOINT, "basicAuth.username.key", json!("user")),
            (ENDPOINT, "metricRelabelings.0.action", json!("labeldrop")),
            (ALERTS, "BusymountFlushBlocked.for", json!("1h30m")),
            (
                ALERTS,
                "BusymountFlushBlocked.labels.severity",
                json!("page"),
            ),
            (ALERTS, "BusymountUnmountBlocked.for", json!("5m")),
            (
                ALERTS,
                "BusymountUnmountBlocked.labels.severity",
                json!("info"),
            ),
        ],
    )
}

fn the_probes_get_past_the_web_config() -> Result<()> {
    for values in [
        json!({"webConfig": {"config": {"basic_auth_users": {"ann": "hash"}}}}),
        json!({"webConfig": {"existingSecret": "own"}}),
        json!({"webConfig": {"healthPort": 10119, "tlsSecret": "own"}}),
        json!({"extraArgs": ["--web.config.file", "/web.yaml"]}),
        json!({"env": {"BUSYMOUNT_WEB_CONFIG_FILE": "/web.yaml"}}),
    ] {
        expect(
            &values,
            &[
                (AGENT, "readinessProbe.httpGet.port", json!("health")),
                (AGENT, "livenessProbe.httpGet.port", json!("health")),
                (AGENT, "ports.health.containerPort", json!(10119)),
            ],
        )?;
    }
    Ok(())
}

fn mistakes_are_refused() -> Result<()> {
    let volumes = json!([{"name": "lib", "hostPath": {"path": "/var/lib/"}}]);
    let mounts = json!([{"name": "lib", "mountPath": "/lib"}]);
    let rule = |alerts| json!({"prometheus": {"rule": {"enabled": true, "alerts": alerts}}});
    for (values, cause) in [
        (
            json!({"extraVolumes": volumes, "extraVolumeMounts": mounts}),
            "HostToContainer",
        ),
        (
            json!({"extraVolumes": volumes, "extraContainers": [{"name": "a", "volumeMounts": mounts}]}),
            "HostToContainer",
        ),
        (json!({"extraVolumes": [{"name": "state"}]}), "another name"),
        (
            json!({"serviceAccount": {"create": false}}),
            "serviceAccount.name",
        ),
        (
            json!({"webConfig": {"tlsSecret": "own"}}),
            "tls_server_config",
        ),
        (
            json!({"webConfig": {"tlsSecret": "own", "config": {"basic_auth_users": {"ann": "hash"}}}}),
            "tls_server_config",
        ),
        (
            json!({"webConfig": {"config": {"tls_server_config": {"cert_file": "/etc/busymount/tls/a"}}}}),
            "tlsSecret",
        ),
        (
            json!({"webConfig": {"existingSecret": "own"}, "extraArgs": ["--web.config.file=/a"]}),
            "not several",
        ),
        (json!({"webConfig": {"healthPort": 10117}}), "healthPort"),
        (
            json!({"webConfig": {"existingSecret": "own", "config": {"http_server_config": {}}}}),
            "not several",
        ),
        (
            rule(json!({"FlushBlocked": {"for": "1m"}})),
            "no alert is called",
        ),
        (
            rule(json!({"BusymountFlushBlocked": {"for": "5 min"}})),
            "5 min",
        ),
    ] {
        let refusal = objects(CHART, &values)
            .err()
            .map(|error| format!("{error:#}"));
        ensure!(
            refusal.as_ref().is_some_and(|text| text.contains(cause)),
            "the refusal of {values} should say {cause:?}: {refusal:?}"
        );
    }
    Ok(())
}

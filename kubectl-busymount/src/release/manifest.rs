//! The Job whose pod applies a release. It has no volume, so it takes no copy of any.
//!
//! The pod only waits, and the release is run in it by `exec`. So nothing happens unless the plugin
//! is still there once the pod is up, and has just asked the cluster again.

use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};
use tracer_model::plan::Goal;

use crate::agents::{Agent, AgentContainer};

pub const CONTAINER: &str = "release";
/// If the plugin is killed, the cluster ends the pod after this many seconds, and then deletes it.
pub const DEADLINE: u32 = 600;
const KEPT_AFTER_END: u32 = 30;
/// The agent's flags that bear on what a release finds.
const SETTINGS: [&str; 4] = [
    "at-risk.paths",
    "device.exclude",
    "node.mount-namespace",
    "socket",
];

/// One for each node, so that two releases cannot run there at once.
pub fn name(node: &str) -> String {
    format!("busymount-release-{:.10x}", Sha256::digest(node))
}

pub fn job(node: &str, agent: &Agent, image: &str, goal: Goal, columns: Option<usize>) -> Value {
    let settings = SETTINGS.iter().filter_map(|flag| {
        let value = agent.container.setting(flag)?;
        Some(json!({"name": AgentContainer::variable_for(flag), "value": value}))
    });
    let columns = columns.map(|it| json!({"name": "COLUMNS", "value": it.to_string()}));
    let template = &agent.template;
    let account = template
        .metadata
        .annotations
        .release_service_account
        .as_ref();
    let labels = json!({"app.kubernetes.io/name": "busymount-release"});
    let mut annotations =
        json!({"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled"});
    let mut security = json!({"runAsUser": 0, "readOnlyRootFilesystem": true});
    // Only a privileged container may open the disk, which a release at risk has no need of.
    if goal == Goal::Free {
        security["privileged"] = json!(true);
    } else {
        let needed = [
            "BPF",
            "PERFMON",
            "SYS_PTRACE",
            "DAC_READ_SEARCH",
            "SYS_RESOURCE",
            "SYS_ADMIN",
            "SYS_CHROOT",
        ];
        security["capabilities"] = json!({"drop": ["ALL"], "add": needed});
        security["seLinuxOptions"] = json!({"type": "spc_t"});
        // The field is new in Kubernetes 1.30, and an older API server drops it.
        security["appArmorProfile"] = json!({"type": "Unconfined"});
        annotations[format!("container.apparmor.security.beta.kubernetes.io/{CONTAINER}")] =
            json!("unconfined");
    }
    let container = json!({
        "name": CONTAINER,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["busymount", "pause"],
        "env": settings.chain(columns).collect::<Value>(),
        // It must fit on a node that is full.
        "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": {"memory": "512Mi"}},
        "securityContext": security,
    });
    let pod = json!({
        "nodeName": node,
        "hostPID": true,
        // It opens no connection. This way it starts even if the pod network is being drained.
        "hostNetwork": true,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 5,
        "tolerations": [{"operator": "Exists"}],
        "serviceAccountName": account.unwrap_or(&template.spec.service_account_name),
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "imagePullSecrets": template.spec.image_pull_secrets,
        "containers": [container],
    });
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name(node), "labels": labels},
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": DEADLINE,
            "ttlSecondsAfterFinished": KEPT_AFTER_END,
            "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod},
        },
    })
}

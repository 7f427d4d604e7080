//! What goes wrong before any node is asked, and what each role may not do.

use scenarios::{sh, try_sh};
use serde_json::Value;

use crate::stage::{AGENTS, Stage};
use crate::{NODE, plugin};

#[test]
fn each_error_names_its_remedy() {
    let _stage = Stage::set();
    for (role, arguments, cause, remedy) in [
        ("nobody", "check", "cannot list resource", "viewer role"),
        (
            "nobody",
            "why pod/db",
            "cannot list resource",
            "roles.viewers",
        ),
        (
            "viewer",
            "why pvc/nope",
            "no pvc nope in the namespace default",
            "-A",
        ),
        ("viewer", "why pv nope", "no pv nope", "kubectl get pv"),
        (
            "viewer",
            "preflight nope",
            "no node nope",
            "kubectl get nodes",
        ),
        (
            "viewer",
            "check --agent-namespace prod",
            "no DaemonSet",
            "helm install",
        ),
        (
            "viewer",
            "check --context nope",
            "nope",
            "kubectl config get-contexts",
        ),
        ("viewer", "check", "it has no agent", "nodeSelector"),
    ] {
        plugin(role, arguments)
            .expect_code(2)
            .expect_text(cause)
            .expect_text(remedy);
    }
    sh("sed s/10.0.2.100/127.0.0.1/ ~/.kube/config >~/.kube/elsewhere");
    plugin("viewer", "check --kubeconfig ~/.kube/elsewhere")
        .expect_code(2)
        .expect_text("cannot reach the cluster at https://127.0.0.1:6443/: Connection refused")
        .expect_text("kubectl cluster-info");
}

#[test]
fn a_viewer_reads_with_no_exec_and_the_pod_network_gets_nothing() {
    let stage = Stage::set();
    let exec = "kubectl auth can-i create pods --subresource exec -n busymount --as viewer";
    try_sh(exec).expect_code(1).expect_text("no");

    plugin("viewer", &format!("why --node {NODE} vda")).expect_text("is in use");
    sh(format!(
        "kubectl-busymount --as viewer snapshot --node {NODE} vda >node.json"
    ));
    try_sh("busymount why vda --from node.json").expect_text("is in use");

    let agent = stage.wait_for("the agent", AGENTS, |_| true);
    assert_eq!(agent["spec"]["automountServiceAccountToken"], false);
    assert_eq!(
        agent["spec"]["containers"][0]["securityContext"]["allowPrivilegeEscalation"],
        false
    );
    let address = agent["status"]["podIP"].as_str().unwrap();
    try_sh(format!("curl -sS {address}:10117")).expect_text("Couldn't connect");
}

#[test]
fn kubectl_completes_its_commands_and_krews_manifest_fits_the_archive() {
    let _stage = Stage::set();
    try_sh("kubectl __complete busymount pre").expect_text("preflight\n");
    try_sh("kubectl __complete busymount release --node loc").expect_text("localhost\n");

    let manifest: Value = serde_json::from_str(&sh("cat /opt/dist/busymount.yaml")).unwrap();
    let platform = &manifest["spec"]["platforms"][0];
    let (_, archive) = platform["uri"].as_str().unwrap().rsplit_once('/').unwrap();
    assert_eq!(
        platform["sha256"],
        sh(format!("sha256sum /opt/dist/{archive}"))[..64]
    );
}

//! The chart and the image, under a real API server and kubelet.

use scenarios::runtimes::{Cluster, IMAGE, Pod};
use scenarios::{Agent, Cleanup, Process, Scratch, Volume, http_get, sh, try_sh};
use serde_json::json;

use crate::{
    STATE_DIRECTORY, VERSION,
    capability::{SYS_ADMIN, SYS_CHROOT, SYS_RESOURCE, TO_WATCH},
    certificates::{Certificates, PASSWORD, password_hash},
    expect_automatic_release, expect_confined, expect_state_saved, expect_tracing, fail_to_unstage,
    incidents,
    monitoring::NODE_EXPORTER,
    scrape_until,
};

/// The API server asks for the quota, as GKE's does.
const CHART: &str = "busymount /opt/dist/busymount-*.tgz --set resourceQuota.enabled=true";
/// It has no quota to offer.
const FIRST_CHART: &str =
    "busymount /checkout/tests/tests/shipping/first-release-chart.tgz --set priorityClassName=";
const STUCK_SINCE: &str = "busymount_device_stuck_since_timestamp_seconds";

/// One scenario, since a node takes long to join.
#[test]
fn the_chart_runs_a_pod_that_holds_nothing_and_names_another_pod() {
    let _state = Cleanup::new(format!("rm -r {STATE_DIRECTORY}"));
    let cluster = Cluster::join(&format!("/opt/dist/busymount-{VERSION}.oci.tar"));
    let [earlier, volume, checked, at_risk] = [(); 4].map(|()| Volume::staged());
    cluster.kubectl("label namespace busymount pod-security.kubernetes.io/enforce=privileged");
    cluster.helm(&format!(
        "install {FIRST_CHART} --set networkPolicy.enabled=true,dashboards.enabled=true"
    ));
    let first = cluster.ready_pod("busymount-");
    cluster.helm("upgrade busymount /opt/dist/busymount-*.tgz --reuse-values");
    cluster.wait_until_gone(&first);
    cluster.get("/apis/networking.k8s.io/v1/namespaces/busymount/networkpolicies/busymount");
    let agent = cluster.ready_pod("busymount-");
    let address = format!("{}:10116", agent.address);
    expect_tracing(&address);
    expect_confined(agent.pid("busymount"), TO_WATCH | SYS_RESOURCE);

    inside(&agent, "doctor").expect_success();
    let user = Process::holding(format!("cd {}", earlier.mount_point()));
    inside(&agent, &format!("why {}", earlier.mount_point()))
        .expect_code(1)
        .expect_text(&format!("kill {}", user.pid()));
    drop(user);
    inside(&agent, &format!("why {}", earlier.mount_point())).expect_success();
    earlier.unmount();
    earlier.flush().expect_success();

    incidents::each_alerts_and_resolves(&cluster, &agent);

    start_tuned(&cluster);
    fail_to_unstage(&volume);

    let holder = [
        ("device", volume.name()),
        ("holder_namespace", "busymount"),
        ("holder_pod", "tuned"),
        ("holder_container", "daemon"),
    ];
    let metrics = scrape_until(&address, "busymount_device_holder_info", &holder);
    assert_eq!(metrics.count("busymount_device_holder_info", &[]), 1);
    inside(&agent, &format!("why {volume}"))
        .expect_code(1)
        .expect_text("blocked")
        .expect_text("pod busymount/tuned")
        .expect_text("HostToContainer")
        .expect_text("release.enabled=true");
    checked.unmount();

    let release = format!("release {volume} --apply");
    let refusal = inside(&agent, &release).expect_failure();
    refusal.expect_text("SYS_ADMIN");
    let agent = enable_release(&cluster, &agent, &volume);
    inside(&agent, &release)
        .expect_success()
        .expect_text("cannot tell")
        .expect_text("release.privileged");
    volume.flush().expect_success();
    expect_automatic_release(&format!("{}:10116", agent.address), &at_risk);

    let agent = upgrade_to_tls(&cluster, &agent, "--set release.privileged=true");
    inside(&agent, &format!("release {checked} --apply"))
        .expect_success()
        .expect_text("shows no sign");
    checked.flush().expect_success();

    cluster.helm("uninstall busymount");
    cluster.kubectl("apply --dry-run=server -f /checkout/deploy/kubernetes/busymount.yaml");
    the_sidecar_values_run(&cluster);
}

/// A pod with `hostPath: /`. Its profile shows that the runtime does enforce AppArmor.
fn start_tuned(cluster: &Cluster) {
    cluster.create(&json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "tuned"},
        "spec": {
            "automountServiceAccountToken": false,
            "hostNetwork": true,
            "containers": [{
                "name": "daemon",
                "image": IMAGE,
                "volumeMounts": [{"name": "host", "mountPath": "/host"}],
            }],
            "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
        },
    }));
    let pid = cluster.ready_pod("tuned").pid("daemon");
    let profile = sh(format!("cat /proc/{pid}/attr/current"));
    assert!(profile.ends_with("(enforce)"), "{profile}");
}

/// Returns the pod that replaces `agent`, which must carry on with the episode of `blocked`.
fn enable_release(cluster: &Cluster, agent: &Pod, blocked: &Volume) -> Pod {
    let device = [("device", blocked.name())];
    let stuck_since = |agent: &Pod| {
        let address = format!("{}:10116", agent.address);
        let metrics = scrape_until(&address, "busymount_device_blocked", &device);
        metrics.value(STUCK_SINCE, &device).to_string()
    };
    let before = stuck_since(agent);

    cluster.helm(&format!(
        "upgrade {CHART} --set release.enabled=true,release.automatic=true"
    ));
    cluster.wait_until_gone(agent);
    let agent = cluster.ready_pod("busymount-");
    let capabilities = TO_WATCH | SYS_RESOURCE | SYS_ADMIN | SYS_CHROOT;
    expect_confined(agent.pid("busymount"), capabilities);
    let address = format!("{}:10116", agent.address);
    let dm_remove = [("probe", "dm_remove")];
    let metrics = scrape_until(&address, "busymount_probe_attached", &dm_remove);
    assert_ne!(metrics.count("busymount_probe_attached", &dm_remove), 0);

    assert!(metrics.has("busymount_device_blocked", &device));
    assert_eq!(stuck_since(&agent), before);
    expect_state_saved(&address);
    agent
}

/// Returns the pod that replaces `agent`. kubelet finds it ready, with no certificate or password.
fn upgrade_to_tls(cluster: &Cluster, agent: &Pod, options: &str) -> Pod {
    let files = Certificates::new();
    files.issue("tls", "DNS:busymount");
    let file = |name| sh(format!("cat {files}/{name}"));
    let secret =
        json!({"tls.crt": file("tls.crt"), "tls.key": file("tls.key"), "ca.crt": file("ca.crt")});
    let secret = json!({"metadata": {"name": "certificate"}, "stringData": secret});
    cluster.post("/api/v1/namespaces/busymount/secrets", &secret);
    let account = json!({"metadata": {"name": "own"}});
    cluster.post("/api/v1/namespaces/busymount/serviceaccounts", &account);
    let tls = json!({
        "cert_file": "/etc/busymount/tls/tls.crt",
        "key_file": "/etc/busymount/tls/tls.key",
        "client_ca_file": "/etc/busymount/tls/ca.crt",
        "client_auth_type": "RequireAndVerifyClientCert",
    });
    let config =
        json!({"tls_server_config": tls, "basic_auth_users": {"prometheus": password_hash()}});
    let values = json!({
        "webConfig": {"tlsSecret": "certificate", "config": config},
        "serviceAccount": {"create": false, "name": "own"},
        "env": {"BUSYMOUNT_WEB_TELEMETRY_PATH": "/moved"},
    });
    let values = Scratch::new().write("values.json", values.to_string());
    cluster.helm(&format!("upgrade {CHART} --values {values} {options}"));
    cluster.wait_until_gone(agent);

    let agent = cluster.ready_pod("busymount-");
    let status = |options: &str| {
        let options = format!("--resolve busymount:10116:{} {options}", agent.address);
        files.status("https://busymount:10116/moved", &options)
    };
    let admitted = format!("{} --user prometheus:{PASSWORD}", files.shown("tls"));
    assert_eq!(
        ["", &files.shown("tls"), &admitted].map(status),
        [0, 401, 200]
    );
    assert_eq!(
        http_get(&format!("{}:10119", agent.address), "/healthz")
            .unwrap()
            .0,
        200
    );
    agent
}

fn the_sidecar_values_run(cluster: &Cluster) {
    for (way, address) in [("textfile", NODE_EXPORTER), ("port", Agent::ADDRESS)] {
        cluster.helm(&format!(
            "install {way} /checkout/tests/tests/shipping/exporter-chart \
             --values /checkout/deploy/node-exporter/{way}.values.yaml"
        ));
        let pod = cluster.ready_pod(way);
        expect_confined(pod.pid("busymount"), TO_WATCH | SYS_RESOURCE);
        scrape_until(address, "busymount_devices", &[]);
        scenarios::eventually("the sidecar to trace", || {
            scrape_until(address, "busymount_up", &[]).count("busymount_up", &[]) == 1
        });
        expect_state_saved(address);
        try_sh("kubectl busymount check -o wide")
            .expect_success()
            .expect_text(&format!("busymount/{}", pod.name));
        // The port is on the node's loopback here, which any user can reach.
        let ask = r#"sh -c '(echo {\"ask\":\"status\"}; sleep 2) | busybox nc 127.0.0.1 10117'"#;
        try_sh(ask).expect_text(r#"{"status":{"stuck":0}}"#);
        assert_eq!(try_sh(format!("setpriv --reuid 65534 {ask}")).stdout, "");
        cluster.helm(&format!("uninstall {way}"));
        cluster.wait_until_gone(&pod);
    }
}

/// Runs busymount as the alert's `command` annotation says to.
fn inside(agent: &Pod, arguments: &str) -> scenarios::Outcome {
    try_sh(format!(
        "kubectl exec -n busymount {} -c busymount -- busymount {arguments}",
        agent.name
    ))
}

//! A drain, with a CSI driver that flushes a volume's map as kubelet has it unstaged.

use scenarios::{Process, Scratch, Signal, Volume, eventually, sh, try_sh};
use serde_json::{Value, json};

use crate::database::{ATTACHMENTS, Database};
use crate::stage::{ServiceAddress, Stage};
use crate::{NODE, OTHER_NODE, advised, plugin};

const JOBS: &str = "/apis/batch/v1/namespaces/busymount/jobs";
const RELEASE_PODS: &str = "/api/v1/pods?labelSelector=app.kubernetes.io/name=busymount-release";
const FAILURES: &str = "busymount_flush_failures_total";

#[test]
fn a_multi_attach_error_is_explained_and_cured_in_two_commands() {
    let stage = Stage::set();
    let volume = Volume::unmounted();
    let database = Database::on_csi(&stage, "orders", &volume);
    let holder = stage.start_holder();

    stage.drain();

    let waiting = database.replacement_on(OTHER_NODE);
    stage.event("FailedAttachVolume", "Pod", &waiting);
    stage.event("HoldsVolume", "Pod", &holder.name);
    stage.event("VolumeStuck", "PersistentVolumeClaim", "orders");
    stage.event("VolumeStuck", "Node", NODE);
    let described = try_sh(format!(
        "kubectl describe -n prod pod/{waiting} pvc/orders node/{NODE}"
    ));
    println!("{described}");
    let cause = "Volume pv-orders is blocked on the node localhost, held by DaemonSet monitoring/log-shipper";
    let described = described
        .expect_text("Multi-Attach error")
        .expect_text("Stuck here: prod/orders");
    assert_eq!(described.stdout.matches(cause).count(), 2);

    let why = try_sh(format!(
        "kubectl busymount why pod/{waiting} -n prod --as viewer"
    ));
    println!("{why}");
    let why = why
        .expect_code(1)
        .expect_text("Node      localhost\nClaim     prod/orders\n")
        .expect_text(&format!(
            "Waiting   pod prod/{waiting}, to start on the node other"
        ))
        .expect_text(&format!(
            "Held by   DaemonSet monitoring/log-shipper (pod {})",
            holder.name
        ))
        .expect_text("kubectl patch daemonset log-shipper -n monitoring");
    let release = advised(&why, "kubectl busymount release", "--apply");
    plugin("viewer", "release pvc/orders -n prod")
        .expect_success()
        .expect_text("Nothing has been changed");
    try_sh(&release).expect_code(2).expect_text("operator role");
    is_refused_once_another_node_gets_it(&stage, &volume);

    let released = try_sh(release.replace("viewer", "operator"));
    println!("{released}");
    released
        .expect_success()
        .expect_text("shows no sign that another node")
        .expect_text("is free");

    assert_eq!(
        (stage.list(JOBS), stage.list(RELEASE_PODS)),
        (vec![], vec![])
    );
    assert_eq!(stage.ready_pod("log-shipper-").uid, holder.uid);
    database.wait_until_attached_to(OTHER_NODE);
    assert!(!volume.exists());
    expect_data_on(&volume);
    plugin("viewer", &format!("history --node {NODE}"))
        .expect_success()
        .expect_text("pv-orders");
    // However often the flush failed, and although the drain replaced their recorder.
    let events = stage.list("/api/v1/events?fieldSelector=source=busymount");
    assert_eq!(
        events
            .iter()
            .filter(|it| it["involvedObject"]["name"] == *waiting)
            .count(),
        1
    );
    database.remove();
    stage.stop_holder();
}

/// That happens while the release's pod starts, so only the last look can see it.
fn is_refused_once_another_node_gets_it(stage: &Stage, volume: &Volume) {
    let output = Scratch::new().write("output", "");
    let mut release = Process::spawn(format!(
        "exec kubectl-busymount --as operator release pvc/orders -n prod --apply >{output} 2>&1"
    ));
    let job = stage.wait_for("the release's Job", JOBS, |_| true);
    release.signal(Signal::STOP);
    assert_eq!(job["spec"]["template"]["spec"]["volumes"], Value::Null);
    let spec = json!({"attacher": Volume::DRIVER, "nodeName": "third", "source": {"persistentVolumeName": "pv-orders"}});
    stage.post(
        ATTACHMENTS,
        &json!({"metadata": {"name": "forced"}, "spec": spec}),
    );
    release.signal(Signal::CONT);

    assert_eq!(release.wait().code(), Some(1));
    let reason = "the node third has a VolumeAttachment";
    try_sh(format!("cat {output}")).expect_text(reason);
    assert_eq!((stage.list(JOBS), volume.open_count()), (vec![], 1));
    let why = plugin("viewer", "why pv/pv-orders")
        .expect_code(1)
        .expect_text(reason);
    assert!(!why.stdout.contains("--apply"));
    stage.remove(&format!("{ATTACHMENTS}/forced"));
}

fn expect_data_on(volume: &Volume) {
    let table = sh(format!(
        "e2fsck -fn {0} >&2; debugfs -R 'cat table' {0}",
        volume.disk()
    ));
    assert_eq!(table, "precious");
}

#[test]
fn after_preflight_and_a_release_at_risk_the_same_drain_does_not_stick() {
    let stage = Stage::set();
    let volume = Volume::unmounted();
    let failures = stage.metrics().count(FAILURES, &[("tool", "multipath")]);
    let holder = stage.start_holder();
    let database = Database::on_csi(&stage, "billing", &volume);
    let preflight = |flags: &str| plugin("viewer", &format!("preflight {NODE} {flags}"));

    let found: Value =
        serde_json::from_str(&preflight("--strict -o json").expect_code(1).stdout).unwrap();
    assert_eq!(found["nodes"][0]["state"], "latent");
    assert_eq!(found["manifests"].as_array().unwrap().len(), 1);

    // Nothing that follows needs the API server from inside the cluster.
    ServiceAddress::cut_off();
    stage.delete(&holder);
    stage.ready_pod("log-shipper-");
    let found = preflight("")
        .expect_code(1)
        .expect_text("A drain can stick")
        .expect_text("prod/billing");
    let why = plugin("viewer", "why pods -l app=billing -n prod")
        .expect_code(2)
        .expect_text("nothing was found stuck")
        .expect_text("The node other did not answer")
        .expect_text("kubectl busymount release pvc/billing -n prod --at-risk");
    assert!(!why.stdout.contains("kubectl delete") && !why.stdout.contains("umount "));
    let release = advised(&found, "kubectl busymount release", "").replace("viewer", "operator");
    let released = try_sh(format!("{release} --apply"));
    println!("{released}");
    released
        .expect_success()
        .expect_text("is no longer at risk");
    preflight("")
        .expect_success()
        .expect_text("when its pods next start");
    expect_in_recorders_log("some Events are not being recorded");
    ServiceAddress::restore();
    expect_in_recorders_log("Events are being recorded again");

    stage.drain();

    database.wait_until_attached_to(OTHER_NODE);
    assert!(!volume.exists());
    assert_eq!(
        stage.metrics().count(FAILURES, &[("tool", "multipath")]),
        failures
    );
    expect_data_on(&volume);

    let holder = stage.ready_pod("log-shipper-");
    sh(advised(&found, "kubectl patch", "'").replace(" --as=viewer", ""));
    stage.wait_until_gone(&holder);
    stage.ready_pod("log-shipper-");
    preflight("--strict").expect_success();
    database.remove();
    stage.stop_holder();
}

fn expect_in_recorders_log(words: &str) {
    eventually(words, || {
        sh("tail -qn 1 /var/log/containers/agent-events-*").contains(words)
    });
}

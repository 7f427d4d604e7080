//! Each runtime's files, laid out as it writes them.

use std::fs;

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::collect::identity::fixtures::{Node, expand, in_time};
use crate::collect::identity::{Bind, Runtime};

const POD: &str = "/kubepods/besteffort/pod$UID/$ID";
const TUNED: &str = "pod node-tuning/tuned-x7k2p, container tuned";
const ONLY_IDS: &str = "pod with uid $UID, container 0123456789ab";
const BUNDLE: &str = "/run/containerd/io.containerd.runtime.v2.task/k8s.io/$ID/config.json";

fn bundle(annotations: &Value) -> String {
    let mounts = json!([
        {"destination": "/proc", "type": "proc", "source": "proc"},
        {"destination": "/host", "type": "bind", "source": "/", "options": ["rbind", "rprivate", "ro"]},
        {"destination": "/csi", "source": "/var/lib/csi", "options": ["rbind", "rshared"]},
    ]);
    json!({"process": {"env": ["KEY=secret"]}, "mounts": mounts, "annotations": annotations})
        .to_string()
}

fn containerd_bundle() -> String {
    bundle(&json!({
        "io.kubernetes.cri.container-name": "tuned",
        "io.kubernetes.cri.container-type": "container",
        "io.kubernetes.cri.sandbox-name": "tuned-x7k2p",
        "io.kubernetes.cri.sandbox-namespace": "node-tuning",
    }))
}

fn labels() -> Value {
    json!({
        "io.kubernetes.container.name": "tuned",
        "io.kubernetes.pod.name": "tuned-x7k2p",
        "io.kubernetes.pod.namespace": "node-tuning",
        "kubectl.kubernetes.io/last-applied-configuration": "KEY=secret",
    })
}

fn docker_record() -> String {
    let mounts = json!({
        "/host": {"Source": "/", "Type": "bind", "Propagation": "rprivate"},
        "/csi": {"Source": "/var/lib/csi", "Type": "bind", "Propagation": "rshared"},
        "/data": {"Source": "", "Type": "volume", "Name": "data"},
    });
    let config = json!({"Env": ["KEY=secret"], "Labels": labels()});
    json!({"Name": "/backup", "Config": config, "MountPoints": mounts}).to_string()
}

#[track_caller]
fn assert_described(node: &Node, cgroup: &str, runtime: Runtime, shown: &str) {
    let workload = node.workload(cgroup);
    assert_eq!(
        (workload.runtime, workload.to_string().as_str()),
        (runtime, shown)
    );
    assert_eq!(workload.binds.len(), 2);
    assert_eq!(
        workload.carrier("/host/mnt"),
        Some(&Bind::new("/", "/host", "rprivate"))
    );
    assert!(workload.carrier("/csi/x").unwrap().shares());
    assert!(!format!("{workload:?}").contains("secret"));
}

#[test]
fn a_pod_is_named_under_each_runtime() {
    let k3s = BUNDLE.replace("/run/", "/run/k3s/");
    let crio = "/run/containers/storage/overlay-containers/$ID/userdata/config.json";
    let docker = "/var/lib/docker/containers/$ID/config.v2.json";
    for (runtime, prefix, path, text) in [
        (
            Runtime::Containerd,
            "cri-containerd",
            BUNDLE,
            containerd_bundle(),
        ),
        (
            Runtime::Containerd,
            "cri-containerd",
            &k3s,
            containerd_bundle(),
        ),
        (Runtime::CriO, "crio", crio, bundle(&labels())),
        (Runtime::Docker, "docker", docker, docker_record()),
    ] {
        let node = Node::new();
        node.write(path, &text);
        let scope = format!("/kubepods.slice/kubepods-pod$U_ID.slice/{prefix}-$ID.scope");
        assert_described(&node, &scope, runtime, TUNED);
        assert_described(&node, POD, runtime, TUNED);
    }
}

#[test]
fn a_docker_container_is_no_pod_whatever_its_labels_say() {
    let node = Node::new();
    node.write("/etc/docker/daemon.json", r#"{"data-root": "/srv/docker"}"#);
    node.write(
        "/srv/docker/containers/$ID/config.v2.json",
        &docker_record(),
    );
    assert_described(
        &node,
        "/docker/$ID",
        Runtime::Docker,
        "Docker container backup",
    );
}

#[test]
fn podman_has_two_lists() {
    for list in ["containers.json", "volatile-containers.json"] {
        let node = Node::new();
        let store = "/var/lib/containers/storage/overlay-containers";
        let listed = r#"[{"id": "ff"}, {"id": "$ID", "names": ["backup"]}]"#;
        node.write(&format!("{store}/{list}"), listed);
        node.write(
            &format!("{store}/$ID/userdata/config.json"),
            &bundle(&json!({})),
        );
        let cgroup = "/machine.slice/libpod-$ID.scope/container";
        assert_described(&node, cgroup, Runtime::Podman, "Podman container backup");
    }
}

#[test]
fn a_user_cannot_pose_as_a_pod() {
    let node = Node::new();
    node.write(BUNDLE, &containerd_bundle());
    let poser = node.workload(&format!("/user.slice/user@1000.service{POD}"));
    assert_eq!(
        poser.to_string(),
        "container 0123456789ab in unit user@1000.service"
    );
}

fn placed(cgroup: &str) -> String {
    let mut config: Value = serde_json::from_str(&containerd_bundle()).unwrap();
    config["linux"] = json!({"cgroupsPath": cgroup});
    config.to_string()
}

/// A node on which every runtime has a container `$ID`.
fn node_with_victims() -> Node {
    let node = Node::new();
    let store = "/var/lib/containers/storage/overlay-containers";
    node.write(BUNDLE, &placed(POD));
    node.write(
        "/var/lib/docker/containers/$ID/config.v2.json",
        &docker_record(),
    );
    node.write(&BUNDLE.replace("k8s.io", "moby"), &placed("/custom/$ID"));
    node.write(
        &format!("{store}/containers.json"),
        r#"[{"id": "$ID", "names": ["db"]}]"#,
    );
    node.write(
        &format!("{store}/$ID/userdata/config.json"),
        &placed("/system.slice/db.service/libpod-payload-$ID"),
    );
    node.write(&format!("/sys/fs/cgroup{POD}/cgroup.type"), "");
    node
}

const FORGERIES: [&str; 9] = [
    POD,
    "/docker-$ID.scope",
    "/docker/$ID",
    "/libpod-payload-$ID",
    "/kubepods.slice/kubepods-pod$U_ID.slice/crio-$ID.scope",
    "/kubepods-pod$U_ID.slice:cri-containerd:$ID",
    "/nomad.slice/share.slice/$UID.web.scope",
    "/system.slice/db.service/libpod-payload-$ID",
    "/system.slice/containerd.service/kubepods-pod$U_ID.slice:cri-containerd:$ID",
];

/// Both when the files have no time to answer and when they have.
#[track_caller]
fn assert_shown(node: &Node, cgroup: &str, expected: Option<&str>) {
    for deadline in [std::time::Instant::now(), in_time()] {
        let workload = node
            .identifier()
            .workload(&[expand(cgroup).into()], deadline);
        assert_eq!(
            workload.map(|it| it.to_string()).as_deref(),
            expected,
            "{cgroup}"
        );
    }
}

#[test]
fn a_workload_cannot_pose_as_another_by_naming_cgroups_below_its_own() {
    let node = node_with_victims();
    let other = "f".repeat(64);
    for (own, expected) in [
        ("/system.slice/evil.service", Some("unit evil.service")),
        ("/system.slice/run-u7.scope", Some("unit run-u7.scope")),
        (
            &format!("/docker/{other}"),
            Some("Docker container ffffffffffff"),
        ),
        (
            "/nomad/$UID.evil",
            Some("Nomad task evil (allocation 1a2b3c4d)"),
        ),
        ("/nomad/$UID.slice", None),
        ("/lxc.payload.evil", None),
    ] {
        for forgery in FORGERIES.iter().chain(&["/system.slice/sshd.service"]) {
            assert_shown(&node, &format!("{own}{forgery}"), expected);
        }
    }
    let user = "/user.slice/user@7.service/$UID.web.scope";
    assert_shown(&node, user, Some("unit user@7.service"));
}

#[test]
fn a_container_in_an_unusual_place_is_named_if_its_runtime_put_it_there() {
    let node = node_with_victims();
    for (cgroup, expected) in [
        (
            "/system.slice/db.service/libpod-payload-$ID",
            "Podman container db in unit db.service",
        ),
        (
            "/system.slice/k3s.service/kubepods-pod$U_ID.slice:cri-containerd:$ID",
            TUNED,
        ),
    ] {
        assert_eq!(node.workload(cgroup).to_string(), expected);
    }
    assert_eq!(
        node.workload("/custom/$ID").to_string(),
        "Docker container backup"
    );
    node.write(BUNDLE, &placed(&format!("/custom{POD}")));
    assert_eq!(node.workload(&format!("/custom{POD}")).to_string(), TUNED);
    node.write(BUNDLE, "{");
    assert!(is_unreadable(&node, &format!("/custom{POD}")));
}

#[test]
fn of_nested_containers_the_outermost_on_the_node_is_the_workload() {
    let outer = format!("/docker/{}", "f".repeat(64));
    let cgroup = format!("{outer}{POD}");
    let node = node_with_victims();
    let record = format!(
        "/var/lib{}/config.v2.json",
        outer.replace("/docker", "/docker/containers")
    );
    node.write(&record, &docker_record());
    assert_eq!(
        node.workload(&cgroup).to_string(),
        "Docker container backup"
    );

    // The node is that container: with no cgroup namespace, and with one under v1.
    let node = node_with_victims();
    node.write("/proc/1/cgroup", &format!("0::{outer}/init.scope"));
    assert_eq!(node.workload(&cgroup).to_string(), TUNED);
    let node = node_with_victims();
    node.write("/sys/fs/cgroup/pids/pids.max", "");
    node.write(&format!("/sys/fs/cgroup/pids{POD}/pids.max"), "");
    assert_eq!(node.workload(&cgroup).to_string(), TUNED);
}

#[test]
fn a_node_that_is_a_container_has_its_own_workloads_and_no_forged_ones() {
    let node = node_with_victims();
    node.write("/sys/fs/cgroup/cgroup.type", "");
    node.write("/sys/fs/cgroup/system.slice/evil.service/cgroup.type", "");
    for root in [
        &format!("/system.slice/docker-{}.scope", "f".repeat(64)),
        "/machine.slice/systemd-nspawn@node.service/payload",
        "/lxc.payload.node",
    ] {
        assert_eq!(node.workload(&format!("{root}{POD}")).to_string(), TUNED);
        for forgery in FORGERIES {
            let poser = node.workload(&format!("{root}/system.slice/evil.service{forgery}"));
            assert_eq!(poser.to_string(), "unit evil.service", "{root} {forgery}");
        }
    }
}

#[test]
fn a_bad_file_leaves_the_ids_or_what_the_logs_say() {
    let spoilers: [fn(&Node); 5] = [
        |_| {},
        |node| node.fifo(BUNDLE),
        |node| node.write(BUNDLE, &containerd_bundle()[..90]),
        |node| node.write(BUNDLE, &(containerd_bundle() + &" ".repeat(5 << 20))),
        |node| node.write(BUNDLE, r#"{"annotations": 2, "mounts": {}}"#),
    ];
    for spoil in spoilers {
        let node = Node::new();
        spoil(&node);
        assert_eq!(node.workload(POD).to_string(), expand(ONLY_IDS));
        node.write("/var/log/pods/node-tuning_tuned-x7k2p_$UID/tuned/0.log", "");
        node.write(
            "/var/log/containers/tuned-x7k2p_node-tuning_tuned-$ID.log",
            "",
        );
        assert_eq!(node.workload(POD).to_string(), TUNED);
    }
}

#[test]
fn mounts_of_a_newer_shape_do_not_cost_the_names() {
    let node = Node::new();
    node.write(
        BUNDLE,
        &containerd_bundle().replace(r#""/host""#, r#"{"path": "/host"}"#),
    );
    assert_eq!(node.workload(POD).to_string(), TUNED);
}

/// Whether the workload's binds are unknown for a bad file, both at first and from the cache.
#[track_caller]
pub(super) fn is_unreadable(node: &Node, cgroup: &str) -> bool {
    let mut identifier = node.identifier();
    let [first, cached] = [in_time(), std::time::Instant::now()].map(|deadline| {
        identifier.workload(&[expand(cgroup).into()], deadline);
        identifier.take_unreadable()
    });
    assert_eq!(first, cached);
    assert!(!identifier.take_unreadable());
    first
}

#[test]
fn a_bad_record_leaves_the_binds_unknown_even_if_the_logs_have_the_names() {
    let spoilers: [fn(&Node, &str); 4] = [
        |node, path| std::os::unix::fs::symlink("elsewhere", node.path(path)).unwrap(),
        |node, path| node.write(path, &containerd_bundle()[..90]),
        |node, path| node.write(path, &" ".repeat(5 << 20)),
        |node, path| node.write(path, r#"{"annotations": {}, "Name": "x", "mounts": 1}"#),
    ];
    let storage = "/run/containers/storage/overlay-containers/$ID/userdata/config.json";
    for (cgroup, path) in [
        (POD, BUNDLE),
        (POD, storage),
        ("/machine.slice/libpod-$ID.scope", storage),
        (
            "/docker/$ID",
            "/var/lib/docker/containers/$ID/config.v2.json",
        ),
    ] {
        for spoil in spoilers {
            let node = Node::new();
            node.write("/var/log/pods/node-tuning_tuned-x7k2p_$UID/tuned/0.log", "");
            assert!(!is_unreadable(&node, cgroup), "{path}");
            spoil(&node, path);
            assert!(is_unreadable(&node, cgroup), "{path}");
        }
    }
}

#[test]
fn a_bad_file_that_costs_no_binds_does_not_count() {
    let node = Node::new();
    node.write("/etc/docker/daemon.json", "{}");
    node.write(
        "/var/lib/containers/storage/overlay-containers/containers.json",
        "[",
    );
    assert!(!is_unreadable(&node, "/docker/$ID"));
    assert!(!is_unreadable(&node, "/machine.slice/libpod-$ID.scope"));

    node.fifo(BUNDLE);
    node.write(
        "/var/lib/docker/containers/$ID/config.v2.json",
        r#"{"Name": "/backup", "MountPoints": null}"#,
    );
    assert!(!is_unreadable(&node, POD));
}

#[test]
fn a_name_outlives_its_file() {
    let node = Node::new();
    node.write(BUNDLE, &containerd_bundle());
    let mut identifier = node.identifier();
    let cgroups = [expand(POD).into()];
    identifier.workload(&cgroups, in_time());
    fs::remove_file(node.path(BUNDLE)).unwrap();
    let no_time = std::time::Instant::now();
    assert_eq!(
        identifier.workload(&cgroups, no_time).unwrap().to_string(),
        TUNED
    );
    assert!(!identifier.take_late());
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_name_becomes_bounded_text(hostile in "(?s).{0,600}") {
        let node = Node::new();
        let quoted = json!(hostile).to_string();
        let text = containerd_bundle().replace(r#""tuned""#, &quoted).replace(r#""/""#, &quoted);
        node.write(BUNDLE, &text);
        let workload = node.workload(POD);
        for text in [workload.to_string().as_str(), workload.binds[0].source.as_str()] {
            prop_assert!(text.len() <= 512 && !text.contains(char::is_control));
        }
    }

    #[test]
    fn damage_never_costs_the_ids(place: prop::sample::Index, noise in "(?s).{0,4}", docker: bool) {
        let node = Node::new();
        let (path, mut text) = if docker {
            ("/var/lib/docker/containers/$ID/config.v2.json", docker_record())
        } else {
            (BUNDLE, containerd_bundle())
        };
        let place = place.index(text.len());
        text.replace_range(place..=place, &noise);
        node.write(path, &text);
        let link = noise.replace(['/', '\0'], "_");
        node.write(&format!("/var/log/containers/{link}_-.log"), "");
        node.write(&format!("/var/log/pods/{link}__"), "");
        let workload = node.workload(POD);
        prop_assert!(workload.pod_uid.is_some() && workload.container_id.is_some());
        let kept = format!("{workload:?}");
        prop_assert!(!kept.contains("secret"));
    }
}

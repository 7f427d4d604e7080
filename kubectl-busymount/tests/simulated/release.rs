//! The release's pod is removed, and changes nothing unless it should.

use std::process::Command;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::cluster::{self, add, add_claim, attach, blocked, running_pod};
use crate::server::{Answer, Controller, Objects, Server};
use crate::{eventually, expect};

const RELEASE: &str = "release --node node-0 --apply";

/// The volumes of these claims are blocked on node 0. `a` and `b` exist, and are attached there.
fn stuck(claims: &'static [&str]) -> Arc<Server> {
    let mut objects = cluster::with_nodes(2);
    for claim in ["a", "b"] {
        add_claim(&mut objects, claim);
        attach(&mut objects, claim, 0);
    }
    Server::start(objects, |_, asked| match asked {
        _ if asked.starts_with("busymount release") => {
            Answer::Exit(0, "Removed 1 copy\n".into(), "")
        }
        _ if asked.contains("status") => Answer::Line(json!({"status": {"stuck": 1, "faults": 0}})),
        _ => Answer::Line(blocked(0, claims.iter().map(|&it| it.to_owned()))),
    })
}

pub fn start_pod(objects: &mut Objects, job: &Value) {
    let mut pod = running_pod("monitoring", "release", 0, json!({}));
    pod["metadata"]["labels"] = json!({"controller-uid": job["metadata"]["uid"]});
    add(objects, "pods", pod);
}

fn with_status(objects: &mut Objects, job: &Value, status: Value) {
    start_pod(objects, job);
    objects.get_mut("pods").unwrap().last_mut().unwrap()["status"] = status;
}

fn has_no_job(server: &Server) -> bool {
    server.objects.lock().unwrap()["jobs"].is_empty()
}

#[test]
fn only_the_volumes_that_no_other_node_has_are_released() {
    let server = stuck(&["a", "b", "unknown"]);
    attach(&mut server.objects.lock().unwrap(), "b", 1);
    *server.controller.lock().unwrap() = start_pod;

    let text = server.run(RELEASE, 1);

    expect(&text, "the node node-1 has a VolumeAttachment");
    expect(&text, "no PersistentVolume is known to be this device");
    let command = "busymount release --apply --ask --agent.container=containerd://0123456789ab -- kubernetes.io/csi/csi.example.com^lun-a";
    assert_eq!(server.logged("busymount"), [command]);
    expect(&server.logged("POST jobs")[0], "busymount:running");
    assert!(has_no_job(&server));

    server.run(&format!("{RELEASE} --yes"), 1);
    let vouched = &server.logged("busymount")[1];
    assert!(
        vouched.contains("lun-unknown") && !vouched.contains("lun-b"),
        "{vouched}"
    );
}

#[test]
fn another_volume_object_for_the_same_storage_counts() {
    let server = stuck(&["a"]);
    {
        let objects = &mut server.objects.lock().unwrap();
        objects.get_mut("persistentvolumes").unwrap()[1]["spec"]["csi"]["volumeHandle"] =
            json!("lun-a");
        attach(objects, "b", 1);
    }
    expect(&server.run(RELEASE, 1), "node-1 has a VolumeAttachment");
    assert_eq!(server.logged(""), [""; 0]);
}

#[test]
fn a_cluster_that_cannot_be_asked_refuses() {
    let server = stuck(&["a"]);
    server.forbidden.lock().unwrap().push("volumeattachments");

    expect(
        &server.run(&format!("{RELEASE} --yes"), 2),
        "cannot tell whether another node has the volume",
    );
    assert_eq!(server.logged(""), [""; 0]);
}

#[test]
fn a_pod_that_does_not_start_is_explained_and_removed() {
    let cases: [(Controller, _); 4] = [
        (
            |objects, job| {
                let (object, metadata) = (
                    json!({"uid": job["metadata"]["uid"]}),
                    json!({"namespace": "monitoring"}),
                );
                add(
                    objects,
                    "events",
                    json!({"metadata": metadata, "involvedObject": object, "reason": "FailedCreate", "message": "violates PodSecurity"}),
                );
            },
            "violates PodSecurity. The namespace monitoring must allow privileged pods",
        ),
        (
            |objects, job| {
                with_status(
                    objects,
                    job,
                    json!({"containerStatuses": [{"state": {"waiting": {"reason": "ErrImagePull", "message": "no such tag"}}}]}),
                );
            },
            "no such tag. --image",
        ),
        (
            |objects, job| with_status(objects, job, json!({"phase": "Failed"})),
            "too old",
        ),
        (
            |objects, job| {
                with_status(
                    objects,
                    job,
                    json!({"phase": "Failed", "message": "OutOfpods"}),
                );
            },
            "OutOfpods",
        ),
    ];
    for (controller, words) in cases {
        let server = stuck(&["a"]);
        *server.controller.lock().unwrap() = controller;

        let text = server.run(RELEASE, 2);

        expect(&text, words);
        expect(&text, "nothing was changed");
        assert!(has_no_job(&server) && server.logged("busymount").is_empty());
    }
}

#[test]
fn a_signal_removes_the_pod_and_a_second_release_leaves_the_firsts_alone() {
    for signal in ["-INT", "-TERM", "-HUP"] {
        let server = stuck(&["a"]);
        let first = server.plugin(RELEASE).spawn().unwrap();
        eventually("the Job", || !has_no_job(&server));

        expect(&server.run(RELEASE, 2), "another release is under way");
        assert!(!has_no_job(&server));
        Command::new("sh")
            .arg("-c")
            .arg(format!("kill {signal} {}", first.id()))
            .status()
            .unwrap();

        let output = first.wait_with_output().unwrap();
        expect(
            &String::from_utf8_lossy(&output.stderr),
            "nothing was changed: interrupted",
        );
        assert!(has_no_job(&server));
    }
}

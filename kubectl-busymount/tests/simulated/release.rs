//! The release's pod is removed, and changes nothing unless it should.

use std::io::{Read as _, Write as _};
use std::process::Command;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::cluster::{self, add, add_claim, attach, blocked, in_use, running_pod};
use crate::server::{Answer, Controller, Objects, Server};
use crate::{eventually, expect};

const RELEASE: &str = "release --node node-0 --apply";

/// The volumes of these claims are blocked on node 0. `a` and `b` exist, and are attached there.
fn stuck(claims: &'static [&str]) -> Arc<Server> {
    stuck_but(claims, |_, _| None)
}

/// `otherwise` takes a pod and what it is asked, and may answer for it.
fn stuck_but(claims: &'static [&str], otherwise: fn(&str, &str) -> Option<Answer>) -> Arc<Server> {
    let mut objects = cluster::with_nodes(2);
    for claim in ["a", "b"] {
        add_claim(&mut objects, claim);
        attach(&mut objects, claim, 0);
    }
    let server = Server::start(objects, move |pod, asked| {
        otherwise(pod, asked).unwrap_or_else(|| match pod {
            "release" => Answer::Exit(0, "Removed 1 copy\n".into(), ""),
            _ if asked.contains("status") => Answer::Line(json!({"status": {"stuck": 1}})),
            _ if asked.contains("volumes") => Answer::Line(in_use([])),
            _ if asked.contains("why") => Answer::Line(json!({"absent": "it"})),
            _ => Answer::Line(blocked(0, claims.iter().map(|&it| it.to_owned()))),
        })
    });
    *server.controller.lock().unwrap() = start_pod;
    server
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
        *server.controller.lock().unwrap() = |_, _| {};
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

#[test]
fn a_node_that_only_its_agent_knows_to_have_the_volume_refuses() {
    let server = stuck_but(&["a"], |pod, _| {
        (pod == "agent-1").then(|| Answer::Line(in_use(["a"])))
    });

    expect(
        &server.run(&format!("{RELEASE} --yes"), 1),
        "the agent on the node node-1 finds it in use",
    );
    assert_eq!(server.logged(""), [""; 0]);
}

#[test]
fn a_volume_whose_object_has_gone_is_still_looked_for_on_other_nodes() {
    let server = stuck(&["gone"]);
    server.objects.lock().unwrap().get_mut("nodes").unwrap()[1]["status"] =
        json!({"volumesAttached": [{"name": "kubernetes.io/csi/csi.example.com^lun-gone"}]});

    expect(
        &server.run(&format!("{RELEASE} --yes"), 1),
        "node-1 lists it",
    );
    assert_eq!(server.logged(""), [""; 0]);
}

#[test]
fn a_disk_does_not_take_along_the_volumes_on_it_that_were_refused() {
    let server = stuck_but(&[], |_, asked| {
        let mut check = blocked(0, ["disk", "a", "b"].map(str::to_owned));
        let disk = &mut check["check"]["findings"][0];
        (disk["volume"], disk["has_devices_above"]) = (Value::Null, json!(true));
        asked.contains("check").then_some(Answer::Line(check))
    });
    attach(&mut server.objects.lock().unwrap(), "b", 1);

    server.run(&format!("{RELEASE} --yes"), 1);
    expect(
        &server.run(&format!("{RELEASE} --yes mpath-disk"), 2),
        "other devices on it",
    );
    server.run(&format!("{RELEASE} mpath-a"), 0);

    let ran = server.logged("busymount");
    assert!(
        ran.len() == 2
            && ran
                .iter()
                .all(|it| it.ends_with(" -- kubernetes.io/csi/csi.example.com^lun-a")),
        "{ran:?}"
    );
}

#[test]
fn a_volume_is_not_taken_for_the_claim_that_has_its_old_claims_name() {
    let server = stuck(&["a"]);
    {
        let objects = &mut server.objects.lock().unwrap();
        objects.get_mut("persistentvolumes").unwrap()[0]["status"] = json!({"phase": "Released"});
        let volumes = [json!({"name": "data", "persistentVolumeClaim": {"claimName": "a"}})];
        add(
            objects,
            "pods",
            running_pod("prod", "db", 1, json!({"volumes": volumes})),
        );
    }
    expect(
        &server.run("check node-0", 1),
        "kubectl busymount why pv/pv-a",
    );
    server.run(RELEASE, 0);
}

#[test]
fn a_volume_that_no_agent_can_name_is_no_all_clear() {
    let server = stuck(&[]);
    for (name, volume) in [
        ("inline", json!({"name": "v", "iscsi": {}})),
        ("raw", json!({"persistentVolumeClaim": {"claimName": "a"}})),
    ] {
        add(
            &mut server.objects.lock().unwrap(),
            "pods",
            running_pod("prod", name, 0, json!({"volumes": [volume]})),
        );
        expect(&server.run(&format!("why pod/{name}"), 2), "No agent knows");
    }
}

#[test]
fn a_doubt_takes_a_yes_at_a_terminal_and_the_clusters_consent_after_it() {
    let server = stuck_but(&["a"], |pod, _| {
        (pod == "release").then_some(Answer::Question("Release it all the same? [y/N] "))
    });
    let answer_yes = |meanwhile: &dyn Fn()| {
        let mut plugin = server.plugin_on_terminal(RELEASE).spawn().unwrap();
        let (mut screen, mut byte) = (Vec::new(), [0]);
        while !screen.ends_with(b"[y/N] ") {
            plugin
                .stdout
                .as_mut()
                .unwrap()
                .read_exact(&mut byte)
                .unwrap();
            screen.extend(byte);
        }
        meanwhile();
        let mut keyboard = plugin.stdin.take().unwrap();
        keyboard.write_all(b"y\n").unwrap();
        plugin.wait_with_output().unwrap();
    };

    expect(&server.run(RELEASE, 1), "add --yes");
    answer_yes(&|| {});
    answer_yes(&|| attach(&mut server.objects.lock().unwrap(), "a", 1));

    assert_eq!(
        server.logged("answer"),
        ["answer \n", "answer y\n", "answer \n"]
    );
    assert!(has_no_job(&server));
}

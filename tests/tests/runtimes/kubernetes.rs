use scenarios::{Agent, Cause, Volume, runtimes::Kubelet};
use serde_json::json;

use crate::names::{expect_workloads, text_report};

#[test]
fn a_pod_with_the_host_root_blocks_the_flush_unless_it_has_host_to_container() {
    let volume = Volume::staged();
    let kubelet = Kubelet::start();
    let careless = kubelet.pod_with_host_root("node-tuning", "tuned", None);
    let careful = kubelet.pod_with_host_root("monitoring", "exporter", Some("HostToContainer"));
    let (holder, bystander) = (careless.pid(), careful.pid());
    let agent = Agent::start();

    volume.unmount();
    volume.flush().expect_busy();

    let report = agent.why(&volume);
    assert_eq!(report.causes(), [Cause::PrivateCopy]);
    assert_eq!(report.pids(), [holder]);
    let pod = json!({
        "runtime": "containerd", "namespace": "node-tuning", "pod": "tuned-node", "container": "tuned",
    });
    expect_workloads(&report, &[pod]);
    text_report(&volume)
        .expect_text("pod node-tuning/tuned-node, container tuned")
        .expect_text(&volume.handle())
        .expect_text("HostToContainer on the volumeMount at /host (hostPath /)");
    let labels = [
        ("device", volume.name()),
        ("holder_namespace", "node-tuning"),
        ("holder_pod", "tuned-node"),
        ("holder_container", "tuned"),
    ];
    agent.metrics_with("busymount_device_holder_info", &labels);

    drop(careless);
    volume.flush().expect_success();
    assert_eq!(careful.pid(), bystander);
}

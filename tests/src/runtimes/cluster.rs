//! This guest as the one node of the control plane that xtask starts on the host.

use std::{fs, thread, time::Duration};

use serde_json::{Value, json};

use super::{IMAGE, IMAGE_ARCHIVE, START_UP};
use crate::{Pid, Scratch, quote, sh, try_sh, within};

const CREDENTIALS: &str = "/share/control-plane";
const PODS: &str = "/api/v1/namespaces/busymount/pods";

/// Helm, and a pod that is created by itself, go to the namespace `busymount`.
pub struct Cluster(());

pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub address: String,
    containers: Value,
}

impl Pod {
    #[track_caller]
    pub fn pid(&self, container: &str) -> Pid {
        let mut containers = self.containers.as_array().into_iter().flatten();
        let status = containers.find(|status| status["name"] == container);
        let id = status.and_then(|status| status["containerID"].as_str()?.split_once("://"));
        let task = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";
        let pid = fs::read_to_string(format!("{task}/{}/init.pid", id.unwrap().1));
        Pid(pid.unwrap().parse().unwrap())
    }
}

impl Cluster {
    pub const API_SERVER: &str = "10.0.2.100:6443";

    /// Starts containerd, with the image in `archive`, and kubelet.
    pub fn join(archive: &str) -> Self {
        let cluster = Self(());
        let files = Scratch::new();
        let network = json!({
            "cniVersion": "0.4.0",
            "name": "pods",
            "type": "ptp",
            "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]},
        });
        files.write("cni/pods.conf", network.to_string());
        let containerd = format!(
            r#"version = 2
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{IMAGE}"
            cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{files}/cni" }}
            containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2""#
        );
        let containerd = files.write("containerd.toml", containerd);
        let kubelet = files.write("kubelet.json", kubelet_configuration().to_string());
        // The control plane reaches this node's port as `localhost`.
        sh(format!(
            "interface=$(ls /sys/bus/virtio/drivers/virtio_net/virtio*/net)
             ip address add 10.0.2.15/24 dev $interface; ip link set $interface up
             mkdir -p ~/.kube; cp {CREDENTIALS}/*.pem ~/.kube; cp {CREDENTIALS}/kubeconfig ~/.kube/config
             cp {containerd} /etc/containerd/config.toml; systemctl start containerd
             ctr -n k8s.io images import {IMAGE_ARCHIVE}
             ctr -n k8s.io images import {archive}
             systemd-run --quiet --unit=kubelet kubelet --config={kubelet} \
                 --kubeconfig=$HOME/.kube/config --hostname-override=localhost --node-ip=10.0.2.15"
        ));
        cluster.post(
            "/api/v1/namespaces",
            &json!({"metadata": {"name": "busymount"}}),
        );
        cluster
    }

    #[track_caller]
    pub fn create(&self, pod: &Value) {
        self.post(PODS, pod);
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.request("", path)).unwrap()
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path)["items"].take()).unwrap()
    }

    /// Waits until the list has an object that is wanted.
    #[track_caller]
    pub fn wait_for(&self, what: &str, path: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        let mut found = None;
        self.wait_until(what, path, |all| {
            found = all.iter().find(|one| is_wanted(one)).cloned();
            found.is_some()
        });
        found.unwrap()
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, path: &str, mut holds: impl FnMut(&[Value]) -> bool) {
        within(START_UP, what, || {
            holds(&self.list(path)) || {
                // Asking more often would starve the kubelet that is being waited for.
                thread::sleep(Duration::from_secs(1));
                false
            }
        });
    }

    #[track_caller]
    pub fn post(&self, path: &str, object: &Value) {
        self.request(&format!("--json {}", quote(&object.to_string())), path);
    }

    #[track_caller]
    pub fn patch(&self, path: &str, change: &Value) {
        let kind = "--request PATCH --header 'Content-Type: application/merge-patch+json'";
        self.request(
            &format!("{kind} --data {}", quote(&change.to_string())),
            path,
        );
    }

    #[track_caller]
    pub fn remove(&self, path: &str) {
        self.request("--request DELETE", path);
    }

    #[track_caller]
    pub fn delete(&self, pod: &Pod) {
        self.ask_to_delete(pod);
        self.wait_until_gone(pod);
    }

    #[track_caller]
    pub fn ask_to_delete(&self, pod: &Pod) {
        self.remove(&format!(
            "/api/v1/namespaces/{}/pods/{}",
            pod.namespace, pod.name
        ));
    }

    pub fn is_terminating(&self, pod: &Pod) -> bool {
        self.list("/api/v1/pods").iter().any(|one| {
            one["metadata"]["uid"] == pod.uid && one["metadata"]["deletionTimestamp"].is_string()
        })
    }

    /// Waits for a ready pod whose name starts with `prefix`.
    #[track_caller]
    pub fn ready_pod(&self, prefix: &str) -> Pod {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let pod = self.wait_for(
            &format!("the pod {prefix} to be ready"),
            "/api/v1/pods",
            |pod| {
                let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
                text(&pod["metadata"]["name"]).starts_with(prefix)
                    && pod["metadata"]["deletionTimestamp"].is_null()
                    && conditions.any(|one| one["type"] == "Ready" && one["status"] == "True")
            },
        );
        let containers = pod["status"]["containerStatuses"].clone();
        let mut all = containers.as_array().into_iter().flatten();
        assert!(all.all(|one| one["restartCount"] == 0), "{containers:#}");
        Pod {
            namespace: text(&pod["metadata"]["namespace"]),
            name: text(&pod["metadata"]["name"]),
            uid: text(&pod["metadata"]["uid"]),
            address: text(&pod["status"]["podIP"]),
            containers,
        }
    }

    #[track_caller]
    pub fn wait_until_gone(&self, pod: &Pod) {
        self.wait_until(
            &format!("the pod {} to go", pod.name),
            "/api/v1/pods",
            |pods| pods.iter().all(|one| one["metadata"]["uid"] != pod.uid),
        );
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) {
        sh(format!("kubectl {arguments}"));
    }

    #[track_caller]
    pub fn helm(&self, arguments: &str) {
        sh(format!("helm --namespace busymount {arguments}"));
    }

    /// Under emulation, curl starts in a fraction of kubectl's time.
    #[track_caller]
    #[expect(clippy::unused_self, reason = "the node must have joined")]
    fn request(&self, arguments: &str, path: &str) -> String {
        sh(format!(
            "cd ~/.kube; curl -sS --fail-with-body --cacert ca.pem --cert cert.pem --key key.pem {arguments} 'https://{}{path}'",
            Self::API_SERVER
        ))
    }

    /// For a scenario that has failed.
    pub fn print_logs(&self) {
        let logs = "journalctl --unit kubelet --output cat | grep -v -e stats_provider -e eviction_manager | tail -n 30 | cut -c -400
            tail -n 30 /var/log/containers/*; kubectl get events,pods --all-namespaces";
        println!("{}", try_sh(format!("set +e; {logs}")));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            return self.print_logs();
        }
        self.remove(PODS);
        self.wait_until("every pod to go", PODS, <[_]>::is_empty);
        sh("systemctl stop kubelet containerd");
    }
}

fn kubelet_configuration() -> Value {
    let port = fs::read_to_string(format!("{CREDENTIALS}/kubelet-port")).unwrap();
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": "10.0.2.15",
        "port": port.parse::<u16>().unwrap(),
        "tlsCertFile": format!("{CREDENTIALS}/cert.pem"),
        "tlsPrivateKeyFile": format!("{CREDENTIALS}/key.pem"),
        "authentication": {"x509": {"clientCAFile": format!("{CREDENTIALS}/ca.pem")}},
        "localStorageCapacityIsolation": false,
        "makeIPTablesUtilChains": false,
        "resolvConf": "",
    })
}

//! This guest as the one node of the control plane that xtask starts on the host.

use std::{fs, thread, time::Duration};

use scenarios::{Pid, Scratch, sh, try_sh, within};
use serde_json::{Value, json};

const CREDENTIALS: &str = "/share/control-plane";
const PODS: &str = "https://10.0.2.100:6443/api/v1/namespaces/busymount/pods";
const PATIENCE: Duration = Duration::from_mins(4);

/// Everything happens in the namespace `busymount`.
pub struct Cluster(());

pub struct Pod {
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
    pub const SLEEPER: &str = "localhost/sleeper:1";

    /// Starts containerd, with the image in `archive`, and kubelet.
    pub fn join(archive: &str) -> Self {
        let cluster = Self(());
        let files = Scratch::new();
        let network = json!({
            "cniVersion": "0.4.0",
            "name": "pods",
            "type": "ptp",
            "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"},
        });
        files.write("cni/pods.conf", network.to_string());
        let containerd = format!(
            r#"version = 2
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{}"
            cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{files}/cni" }}
            containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2""#,
            Self::SLEEPER
        );
        let containerd = files.write("containerd.toml", containerd);
        let kubelet = files.write("kubelet.json", kubelet_configuration().to_string());
        // The control plane reaches this node's port as `localhost`.
        sh(format!(
            "interface=$(ls /sys/bus/virtio/drivers/virtio_net/virtio*/net)
             ip address add 10.0.2.15/24 dev $interface; ip link set $interface up
             mkdir -p ~/.kube; cp {CREDENTIALS}/*.pem ~/.kube; cp {CREDENTIALS}/kubeconfig ~/.kube/config
             cp {containerd} /etc/containerd/config.toml; systemctl start containerd
             ctr -n k8s.io images import /var/lib/images/sleeper.tar
             ctr -n k8s.io images import {archive}
             systemd-run --quiet --unit=kubelet kubelet --config={kubelet} \
                 --kubeconfig=$HOME/.kube/config --hostname-override=localhost --node-ip=10.0.2.15"
        ));
        cluster.kubectl("create namespace busymount");
        cluster
    }

    #[track_caller]
    pub fn create(&self, pod: &Value) {
        let file = Scratch::new().write("pod.json", pod.to_string());
        self.request(&format!("--json @{file} {PODS}"));
    }

    #[track_caller]
    pub fn delete(&self, pod: &Pod) {
        self.ask_to_delete(pod);
        self.wait_until_gone(pod);
    }

    #[track_caller]
    pub fn ask_to_delete(&self, pod: &Pod) {
        self.request(&format!("--request DELETE {PODS}/{}", pod.name));
    }

    pub fn is_terminating(&self, pod: &Pod) -> bool {
        self.pods().iter().any(|one| {
            one["metadata"]["uid"] == pod.uid && one["metadata"]["deletionTimestamp"].is_string()
        })
    }

    /// Waits for a ready pod whose name starts with `prefix`.
    #[track_caller]
    pub fn ready_pod(&self, prefix: &str) -> Pod {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut found = None;
        within(PATIENCE, &format!("the pod {prefix} to be ready"), || {
            found = self.pods().into_iter().find(|pod| {
                let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
                text(&pod["metadata"]["name"]).starts_with(prefix)
                    && conditions.any(|one| one["type"] == "Ready" && one["status"] == "True")
            });
            found.is_some()
        });
        let pod = found.unwrap();
        let containers = pod["status"]["containerStatuses"].clone();
        let mut all = containers.as_array().into_iter().flatten();
        assert!(all.all(|one| one["restartCount"] == 0), "{containers:#}");
        Pod {
            name: text(&pod["metadata"]["name"]),
            uid: text(&pod["metadata"]["uid"]),
            address: text(&pod["status"]["podIP"]),
            containers,
        }
    }

    #[track_caller]
    pub fn wait_until_gone(&self, pod: &Pod) {
        within(PATIENCE, &format!("the pod {} to go", pod.name), || {
            let pods = self.pods();
            pods.iter().all(|one| one["metadata"]["name"] != pod.name)
        });
    }

    fn pods(&self) -> Vec<Value> {
        // Asking more often would starve the kubelet that is being waited for.
        thread::sleep(Duration::from_secs(1));
        let mut list: Value = serde_json::from_str(&self.request(PODS)).unwrap();
        serde_json::from_value(list["items"].take()).unwrap()
    }
}

#[expect(clippy::unused_self, reason = "the node must have joined")]
impl Cluster {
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
    fn request(&self, arguments: &str) -> String {
        sh(format!(
            "cd ~/.kube; curl -sS --fail-with-body --cacert cert.pem --cert cert.pem --key key.pem {arguments}"
        ))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            let logs = "journalctl --unit kubelet --output cat | tail -n 30 | cut -c -400
                tail -n 30 /var/log/containers/*; kubectl get events --namespace busymount";
            println!("{}", try_sh(format!("set +e; {logs}")));
            return;
        }
        self.request(&format!("--request DELETE {PODS}"));
        within(PATIENCE, "every pod to go", || self.pods().is_empty());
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
        "authentication": {"x509": {"clientCAFile": format!("{CREDENTIALS}/cert.pem")}},
        "localStorageCapacityIsolation": false,
        "makeIPTablesUtilChains": false,
        "resolvConf": "",
    })
}
